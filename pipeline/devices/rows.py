"""The keys of the devices-state table. A device's name follows its prefixes."""

ACTIVITY_PREFIX, LEARNED_PREFIX, SENSORS_PREFIX = b"a", b"d", b"s"
PROFILES_KEY = b"I"  # The partition's own. Without it, the devices' habits are learned again.
PARTITION_MODEL_KEY, PROGRESS_KEY, READ_BEFORE_KEY = b"c", b"p", b"q"
WATCH_PREFIX, ALARM_PREFIX, ALARM_RULE_KEY, ALARM_BUDGET_KEY = b"w", b"o", b"R", b"B"
# A device's rows that number no classes, and so move to another partition as they are. Any new kind of row needs a
# place here or in `snapshots/repartition.py`.
PORTABLE_PREFIXES = SENSORS_PREFIX, WATCH_PREFIX, ALARM_PREFIX
