"""The messages that bring the two alarm topics in line with a restored state."""

from collections.abc import Iterator, Mapping

import orjson

from ...serializers.alarms import OPEN, Message, load_alarm, load_watches
from ..devices.rows import ALARM_PREFIX, WATCH_PREFIX
from ..partitioning import partition_of
from ..stages.protocol import Output
from .snapshot import Snapshot


def announcements(new: Snapshot, announced: Mapping[bytes, bytes]) -> Iterator[Output]:
    """`announced` is the open-alarms topic as it stands."""
    now = dict(_open_alarms(new))
    for key in sorted(announced.keys() | now.keys()):
        before, after = orjson.loads(announced.get(key, b"null")), now.get(key)
        if before and after and before["alarm"] == after["alarm"]:
            continue
        values = [orjson.dumps(message) for message in (before and _abandoned(before), after) if message]
        yield Output("alarms", [key] * len(values), values)
        yield Output("open-alarms", [key], [values[-1] if after else None])


def _open_alarms(snapshot: Snapshot) -> Iterator[tuple[bytes, Message]]:
    for device, row in snapshot.rows(WATCH_PREFIX):
        if load_watches([row])["phase"][0] == OPEN:
            table = snapshot.state(partition_of(device, snapshot.header.partitions))
            yield device.encode(), load_alarm(table.get(ALARM_PREFIX + device.encode()) or b"")


def _abandoned(opened: Message) -> Message:
    """The close of an alarm whose state was lost, as with a changelog that was deleted."""
    times = dict.fromkeys(("opened", "until"), opened["time"])
    return opened | {"state": "closed", "id": None, **times, "cause": "forgotten"}
