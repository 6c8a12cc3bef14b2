"""The keys of the devices-state table. A device's name follows its prefixes."""

ACTIVITY_PREFIX, LEARNED_PREFIX, SENSORS_PREFIX = b"a", b"d", b"s"
PARTITION_MODEL_KEY, PROGRESS_KEY = b"c", b"p"
PROFILES_KEY = b"I"  # The partition's own. Without it, the devices' habits are learned again.
WATCH_PREFIX, ALARM_PREFIX, ALARM_RULE_KEY, ALARM_BUDGET_KEY = b"w", b"o", b"R", b"B"
