"""The newest messages of a topic, read as the workers would read them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from confluent_kafka import Message

from ...errors import RefusedError
from ...learning.features.hashing import RowBuilder
from ...serializers.messages import Parser

MAX_SAMPLE_BYTES = 32 << 20


class Record(NamedTuple):
    device: str
    partition: int
    id: str | None
    time_ms: int
    features: dict[str, Any]
    label: str | None


class Label(NamedTuple):
    device: str
    id: str | None
    span: tuple[int, int] | None
    label: str


@dataclass
class Sample:
    topic: str
    messages: int = 0
    tombstones: int = 0
    records: list[Record] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)  # By code.
    reasons: dict[str, str] = field(default_factory=dict)  # The first refusal of each code, with its place.


def take_sample(topic: str, parser: Parser, messages: Iterable[Message], most_messages: int) -> Sample:
    sample, size_bytes = Sample(topic), 0
    for message in messages:
        sample.messages += 1
        try:
            _add(sample, parser, message)
        except RefusedError as refusal:
            sample.refused[refusal.code] += 1
            place = f"partition {message.partition()}, offset {message.offset()}"
            sample.reasons.setdefault(refusal.code, f"{refusal} ({place})")
        size_bytes += len(message)
        if sample.messages >= most_messages or size_bytes >= MAX_SAMPLE_BYTES:  # A busy topic has no end.
            break
    return sample


def _add(sample: Sample, parser: Parser, message: Message) -> None:
    device = parser.device_of(message.key(), message.value())
    if message.value() is None:
        sample.tombstones += 1
        return
    parsed = parser.parse(message.value())
    id_ = None if parsed.id is None else str(parsed.id)
    if parsed.features is not None:
        RowBuilder().add(parsed.features)  # For its limits.
        time_ms = message.timestamp()[1] if parsed.time_ms is None else parsed.time_ms
        sample.records.append(Record(device, message.partition() or 0, id_, time_ms, parsed.features, parsed.label))
    elif parsed.label is not None:
        sample.labels.append(Label(device, id_, parsed.span, parsed.label))


def joined(records: Iterable[Record], labels: Iterable[Label]) -> list[str | None]:
    """Each record's label: its own, or one sent for its id or for a span of time around it."""
    by_id, spans = {}, {}
    for label in labels:
        if label.span:
            spans.setdefault(label.device, []).append((*label.span, label.label))
        else:
            by_id[label.device, label.id] = label.label
    return [
        record.label
        or by_id.get((record.device, record.id))
        or next((label for start, end, label in spans.get(record.device, ()) if start <= record.time_ms <= end), None)
        for record in records
    ]
