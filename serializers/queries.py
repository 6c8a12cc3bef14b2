"""Questions for a partition of the devices stage, which travel on the by-device topic, and its replies."""

from typing import Any, NamedTuple

from .frames import Format

QUERY = Format("a query", b"CSqy", 1, most_bytes=64 << 10)
REPLY = Format("a reply", b"CSre", 1, compressed=True)
# A search's devices. The records that a chart may span, those of them that it shows, and its features.
MAX_MATCHES, MAX_CHARTED_RECORDS, MAX_POINTS, MAX_CHARTED_FEATURES = 20, 100_000, 240, 12
MAX_QUEUED_RECORDS = 10


class Query(NamedTuple):
    id: str  # The key of its replies.
    expires_ms: int  # Nobody waits for a reply after this.
    kind: str
    text: str = ""  # A device, or the start of one's id.
    numbers: tuple[int, ...] = ()
    names: tuple[str, ...] = ()


class Reply(NamedTuple):
    partition: int
    busy: bool  # The worker has spent enough time on queries for now. Ask again.
    answer: Any  # JSON.


def dump_query(query: Query) -> bytes:
    return QUERY.pack(query._asdict())


def load_query(data: bytes) -> Query:
    frame = QUERY.unpack(data)
    numbers = frame.field("numbers", list)
    frame.require(all(type(number) is int and abs(number) < 2**62 for number in numbers), "its numbers are wrong")
    head = frame.field("id", str), frame.field("expires_ms", int), frame.field("kind", str), frame.field("text", str)
    return Query(*head, tuple(numbers), tuple(frame.texts("names")))


def dump_reply(reply: Reply) -> bytes:
    return REPLY.pack(reply._asdict())


def load_reply(data: bytes) -> Reply:
    frame = REPLY.unpack(data)
    return Reply(frame.field("partition", int), frame.field("busy", bool), frame.fields.get("answer"))
