"""Labels inside the join: those that wait for a record, open spans, and what each record has been labelled."""

import operator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import orjson

from ..errors import CorruptError
from .frames import Format
from .packets import MAX_TIME_MS
from .waiting import BLOCK_ENTRIES

LABEL = Format("a waiting label", b"CSwl", 1)
SPAN = Format("an open span", b"CSws", 1)
MARKS = Format("the labels of a block of records", b"CSwm", 1)
JOIN = Format("the join's state", b"CSwj", 1)
DEFERRED = Format("a label that waits for learning to resume", b"CSwd", 1)


class Origin(NamedTuple):
    """A message as it was received, for its dead letter."""

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None


@dataclass(slots=True)
class Label:
    """A label for an id or, with `first_ms` and `last_ms`, for a span of time. A `text` of None withdraws one."""

    device: str
    id: str | None
    text: str | None
    first_ms: int | None
    last_ms: int | None
    source: int  # These four are as in a record's `Entry`.
    offset: int
    item: int
    time_ms: int
    said_ms: int | None  # Its own time field.
    until_ms: int  # It waits for records until the early-label wait after this.
    # Of two labels, the one with the greater pair wins: a time that never goes back within a source, and a count.
    order_ms: int
    serial: int
    origin: Origin | None = None  # None where it can no longer be dead-lettered.


@dataclass(slots=True)
class Span:
    """A span label that is still open."""

    label: Label
    cursor: int  # It has yet to go through the records that waited from this place up to `end`.
    end: int
    records: int = 0  # That it has covered.


@dataclass(slots=True)
class Mark:
    """The label that a waiting record has now."""

    text: str | None  # None once it has been withdrawn.
    order_ms: int
    serial: int
    said_ms: int | None = None
    carried: str | None = None  # The label in the record's own message, which a repeat of that message brings again.
    windowed: bool = True  # Whether it enters the device's window.
    learned: int = 0  # Its number among the device's labels, from 1. 0 while it is held.


class DeferredLabel(NamedTuple):
    place: int  # Of its record, which may have stopped waiting.
    mark: Mark
    previous: Mark | None  # The label that it corrects.
    body: bytes  # Of its record.


class JoinState(NamedTuple):
    serial: int = 0  # Of the latest label.
    latest_event_ms: int = 0
    ids_reused: bool = False
    held_from: int = -1  # No earlier block has a label that is held. -1 if none has.


_TEXT, _NUMBER, _OPTIONAL = {str, type(None)}, {int}, {int, type(None)}
_LABEL_TYPES = [{str}, _TEXT, _TEXT, _OPTIONAL, _OPTIONAL, *[_NUMBER] * 4, _OPTIONAL, *[_NUMBER] * 3]
_MARK_TYPES = [_TEXT, _NUMBER, _NUMBER, _OPTIONAL, _TEXT, {bool}, _NUMBER]
_label_fields = operator.attrgetter(*[field.name for field in fields(Label)][:-1])
_mark_fields = operator.attrgetter(*[field.name for field in fields(Mark)])


def dump_label(label: Label) -> bytes:
    """A line of JSON, and then the bytes of its origin."""
    if (origin := label.origin) is None:
        return LABEL.seal(orjson.dumps((_label_fields(label), None)))
    sizes = [-1 if part is None else len(part) for part in (origin.key, origin.value)]
    head = orjson.dumps((_label_fields(label), (*origin[:3], *sizes)))
    return LABEL.seal(b"".join((head, b"\n", origin.key or b"", origin.value or b"")))


def load_label(data: bytes) -> Label:
    line, _, data = LABEL.open(data).partition(b"\n")
    own, origin = _checked(LABEL, _parsed(LABEL, line), [{list}, {list, type(None)}])
    label = Label(*_checked(LABEL, own, _LABEL_TYPES))
    times_ms = label.first_ms or 0, label.last_ms or 0, label.time_ms, label.until_ms
    if (label.first_ms is None) != (label.last_ms is None) or max(map(abs, times_ms)) > 2 * MAX_TIME_MS:
        raise CorruptError(f"{LABEL.name} is corrupt: its times are out of range")
    if origin is not None:
        topic, partition, offset, key_bytes, value_bytes = _checked(LABEL, origin, [{str}, *[_NUMBER] * 4])
        key, value = data[: max(key_bytes, 0)], data[max(key_bytes, 0) :]
        label.origin = Origin(
            topic, partition, offset, None if key_bytes < 0 else key, None if value_bytes < 0 else value
        )
    return label


def dump_span(span: Span) -> bytes:
    """How far it has come. Its label is a row of its own, written once."""
    return SPAN.seal(orjson.dumps((span.cursor, span.end, span.records)))


def load_span(data: bytes, label: Label) -> Span:
    numbers = _checked(SPAN, _parsed(SPAN, SPAN.open(data)), [_NUMBER] * 3)
    if label.first_ms is None or not 0 <= min(numbers) <= max(numbers) < 2**63:
        raise CorruptError(f"{SPAN.name} is corrupt: it is out of range")
    return Span(label, *numbers)


class BlockMarks:
    """The marks of one block. Each is decoded and checked only when it is asked for."""

    __slots__ = ("_marks",)

    def __init__(self, row: bytes | None) -> None:
        self._marks: dict[str, Any] = _parsed(MARKS, MARKS.open(row)) if row else {}
        if type(self._marks) is not dict or not self._marks.keys() <= _NAME_SET:
            raise CorruptError(f"{MARKS.name} are corrupt: they name no record")

    def __len__(self) -> int:
        return len(self._marks)

    def get(self, at: int) -> Mark | None:
        mark = self._marks.get(_NAMES[at])
        if mark is not None and type(mark) is not Mark:
            mark = self._marks[_NAMES[at]] = Mark(*_checked(MARKS, mark, _MARK_TYPES))
        return mark

    def put(self, at: int, mark: Mark | None) -> None:
        if mark is None:
            self._marks.pop(_NAMES[at], None)
        else:
            self._marks[_NAMES[at]] = mark

    def dump(self) -> bytes | None:
        if not self._marks:
            return None
        return MARKS.seal(orjson.dumps(self._marks, _mark_fields, orjson.OPT_PASSTHROUGH_DATACLASS))


_NAMES = [str(at) for at in range(BLOCK_ENTRIES)]
_NAME_SET = frozenset(_NAMES)


def dump_deferred(label: DeferredLabel) -> bytes:
    """A line of JSON, and then the record."""
    head = orjson.dumps(label[:3], _mark_fields, orjson.OPT_PASSTHROUGH_DATACLASS)
    return DEFERRED.seal(b"".join((head, b"\n", label.body)))


def load_deferred(data: bytes) -> DeferredLabel:
    line, _, body = DEFERRED.open(data).partition(b"\n")
    place, mark, previous = _checked(DEFERRED, _parsed(DEFERRED, line), [_NUMBER, {list}, {list, type(None)}])
    if not 0 <= place < 2**62:
        raise CorruptError(f"{DEFERRED.name} is corrupt: its place is out of range")
    previous = None if previous is None else Mark(*_checked(DEFERRED, previous, _MARK_TYPES))
    return DeferredLabel(place, Mark(*_checked(DEFERRED, mark, _MARK_TYPES)), previous, body)


def dump_join(state: JoinState) -> bytes:
    return JOIN.seal(orjson.dumps(tuple(state)))


def load_join(data: bytes) -> JoinState:
    return JoinState(*_checked(JOIN, _parsed(JOIN, JOIN.open(data)), [_NUMBER, _NUMBER, {bool}, _NUMBER]))


def _parsed(format_: Format, text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except ValueError as error:
        raise CorruptError(f"{format_.name} is corrupt: {error}") from None


def _checked(format_: Format, values: Any, types: list[Any]) -> list[Any]:
    if (
        type(values) is not list
        or len(values) != len(types)
        or not all(map(set.__contains__, types, map(type, values)))
    ):
        raise CorruptError(f"{format_.name} is corrupt: a field is of the wrong type")
    return values
