"""The newest messages of a topic, read as the workers would read them."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from confluent_kafka import Message

from ...errors import RefusedError
from ...serializers.inputs.reader import Parsed, Reader, Received
from ...serializers.packets import Kind

MAX_SAMPLE_BYTES, MAX_SAMPLE_RECORDS = 32 << 20, 1_000_000


class Fetched(NamedTuple):
    received: Received
    partition: int
    offset: int
    time_ms: int


class Topic(NamedTuple):
    name: str
    kind: Kind
    messages: list[Fetched]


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
    """One topic's sampled messages, as records, labels and refusals."""

    topic: str
    kind: Kind
    messages: int = 0
    tombstones: int = 0
    records: list[Record] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    refused: Counter[str] = field(default_factory=Counter)  # By code.
    reasons: dict[str, str] = field(default_factory=dict)  # The first refusal of each code, with its place.


def fetch(topic: str, messages: Iterable[Message], most_messages: int) -> list[Fetched]:
    fetched, size_bytes = [], 0
    for message in messages:
        received = Received(topic, message.key(), message.value(), message.headers())  # type: ignore[arg-type]
        fetched.append(Fetched(received, message.partition() or 0, message.offset() or 0, message.timestamp()[1]))
        size_bytes += len(message)
        if len(fetched) >= most_messages or size_bytes >= MAX_SAMPLE_BYTES:  # A busy topic has no end.
            break
    return fetched


def take_sample(topic: Topic, reader: Reader, spelling: Callable[[str], str]) -> Sample:
    """Parse a topic's fetched messages. `spelling` gives the name by which a label's class goes."""
    sample, size_bytes = Sample(topic.name, topic.kind), 0
    for message in topic.messages:
        sample.messages += 1
        try:
            if message.received.value is None and topic.kind != "labels":
                reader.forgets(message.received)
                sample.tombstones += 1
                continue
            for parsed in reader.parse(message.received):
                _add(sample, message, parsed, spelling)
                size_bytes += len(parsed.message.stored)
        except RefusedError as refusal:
            sample.refused[refusal.code] += 1
            sample.reasons.setdefault(
                refusal.code, f"{refusal} (partition {message.partition}, offset {message.offset})"
            )
        if len(sample.records) + len(sample.labels) >= MAX_SAMPLE_RECORDS or size_bytes > 4 * MAX_SAMPLE_BYTES:
            break
    return sample


def _add(sample: Sample, fetched: Fetched, parsed: Parsed, spelling: Callable[[str], str]) -> None:
    device, message, _ = parsed
    id_, label = None if message.id is None else str(message.id), message.label and spelling(message.label)
    if message.features is not None:
        time_ms = fetched.time_ms if message.time_ms is None else message.time_ms
        sample.records.append(Record(device, fetched.partition, id_, time_ms, message.features, label))
    elif label is not None:
        sample.labels.append(Label(device, id_, message.span, label))


def joined(records: Iterable[Record], labels: Iterable[Label]) -> list[str | None]:
    """Each record's label: its own, or one sent for its id or for a span of time around it."""
    by_id, spans = {}, {}
    for label in labels:
        if label.span:
            spans.setdefault(label.device, []).append((*label.span, label.label))
        if label.id is not None:
            by_id[label.device, label.id] = label.label
    return [
        record.label
        or by_id.get((record.device, record.id))
        or next((label for start, end, label in spans.get(record.device, ()) if start <= record.time_ms <= end), None)
        for record in records
    ]
