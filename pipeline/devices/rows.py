"""The keys of the devices-state table. A device's name follows its prefixes."""

ACTIVITY_PREFIX, LEARNED_PREFIX, SENSORS_PREFIX = b"a", b"d", b"s"
PARTITION_MODEL_KEY, PROGRESS_KEY = b"c", b"p"
