"""The fleet, a line for each device."""

from collections.abc import Iterable, Iterator

from confluent_kafka import Message

from ...pipeline.devices.inspection import activity_in, device_in, summary
from ...serializers.activity import RECENT_LABELS, Activity
from ..display import printable

_MAX_NAME_COLUMNS = 40


def read_fleet(changelog: Iterable[Message]) -> list[tuple[str, Activity]]:
    """Worst first. One wrong answer is not yet the worst, and devices with no label come last."""
    rows: dict[str, bytes | None] = {}
    for message in changelog:
        if (device := device_in(message.key() or b"")) is not None:
            rows[device] = message.value()

    def rank(entry: tuple[str, Activity]) -> tuple[bool, float, str]:
        device, activity = entry
        return (
            not activity.labels,
            (activity.recent.bit_count() + 2) / (min(activity.labels, RECENT_LABELS) + 3),
            device,
        )

    return sorted(((device, activity_in(row)) for device, row in rows.items() if row), key=rank)


def lines(fleet: list[tuple[str, Activity]]) -> Iterator[str]:
    """Laid out by hand, since rich takes minutes over a million rows."""
    width = min(max(len("device"), *(len(device) for device, _ in fleet)), _MAX_NAME_COLUMNS)
    yield f"{'device':{width}}  recent accuracy     records     labels  last record"
    for device, activity in fleet:
        accuracy = "-" if activity.recent_accuracy is None else f"{activity.recent_accuracy:.1%}"
        counts = f"{accuracy:>15} {activity.records:11,} {activity.labels:10,}"
        yield f"{printable(device):{width}}  {counts}  {summary(device, activity)['last_record']}"
