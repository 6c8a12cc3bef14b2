"""The keys of the devices-state table. A device's name follows its two prefixes."""

ACTIVITY_PREFIX, LEARNED_PREFIX = b"a", b"d"
PARTITION_MODEL_KEY, PROGRESS_KEY = b"c", b"p"
