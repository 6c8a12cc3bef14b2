"""A device's latest value of each sensor."""

from .frames import Format

SENSORS = Format("a device's latest readings", b"CSsn", 1)
# The payload is the JSON of a waiting record.
dump_sensors, load_sensors = SENSORS.seal, SENSORS.open
