"""Users' records and labels."""

import contextlib
import functools
import itertools
import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
from jiter import from_json

from ..errors import CorruptError, RefusedError
from ..learning.features.hashing import MAX_NESTING, embedded_json
from ..learning.features.numbers import settled
from .flat_records import read_flat
from .layout import Layout, Pruner, getter
from .packets import Kind
from .times import read_time_ms

MAX_MESSAGE_BYTES, MAX_TEXT_CHARACTERS = 1_000_000, 256
# The field of a message that has been read once and written again, so that no layout applies to it.
REWRITTEN = "$collstream"
_MAX_TIME_MS = 10**15
_MIN_ROWS = 16  # Fewer messages do not repay looking for their common fields.
_parse_json = functools.partial(from_json, cache_mode="keys")


@dataclass(slots=True)
class Message:
    """A record if it has features. Otherwise a label, for an id or a span of time; with both, the join decides.

    A label message whose `label` is None withdraws a label.
    """

    id: str | int | None
    features: dict[str, Any] | None
    label: str | None
    time_ms: int | None = None  # From the time field, which a label may have too.
    span: tuple[int, int] | None = None
    stored: bytes = field(default=b"", compare=False)  # A record as it waits: JSON with a field `features`.
    partial: bool = False  # The features are some of a device's sensors, to be merged with its latest of the others.


class Messages(NamedTuple):
    """Many messages, with the fields of their records as columns."""

    ids: list[str | int | None]
    features: list[Any]  # None for what is no record. Otherwise dicts or, where there are `names`, rows of values.
    times_ms: list[int | None]
    stored: list[bytes]
    others: dict[int, Message | RefusedError]  # By place, in order: all that may be more than an unlabelled record.
    names: tuple[str, ...] = ()


class Parser:
    """Reads the JSON of one record or label from one kind of topic, and raises RefusedError on what is wrong."""

    def __init__(self, layout: Layout, kind: Kind) -> None:
        self.layout = layout = layout.of(kind)
        self._only_labels, self._whole = kind == "labels", layout.features_field == "." and not layout.sensor_field
        named = [layout.device_field, layout.id_field, layout.label_field, layout.time_field]
        root = "" if self._whole or layout.sensor_field else f"{layout.features_field}."
        prunes = self._whole or layout.ignore or (root and any(path.startswith(root) for path in named))
        self._pruner = (
            Pruner(() if layout.sensor_field else filter(None, named), layout.ignore, root) if prunes else None
        )
        self._device, self._id, self._label, self._time = map(getter, named)
        self._from, self._to = getter(layout.from_field), getter(layout.to_field)
        self._features = self._sensor if layout.sensor_field else getter(layout.features_field)
        self._sensor_name, self._sensor_value = getter(layout.sensor_field), getter(layout.value_field)
        self._span_pruner = Pruner([layout.from_field, layout.to_field, "withdraw"], (), "")
        self._read_time_ms = functools.partial(read_time_ms, time_format=layout.time_format)
        as_written = not (prunes or layout.sensor_field) and layout.decimal == "auto"
        self._plain = layout.features_field == "features" and as_written
        fields = {layout.features_field, layout.id_field, layout.time_field} - {""}
        is_flat = len(fields) == 2 + bool(layout.time_field) and "." not in "".join(fields)
        is_plain = self._plain and is_flat and kind != "labels" and fields.isdisjoint((layout.label_field, REWRITTEN))
        self._plain_fields = frozenset(fields if is_plain else ())

    def device_of(self, key: bytes | None, value: bytes | None) -> str:
        return self.device_in(read_object(value)) if self.layout.device_field else device_in_key(key)

    def device_in(self, body: dict[str, Any]) -> str:
        """Where the layout has a device field."""
        if type(head := body.get(REWRITTEN)) is dict:
            return read_device(head.get("device"))
        return read_device(self._device(body), self.layout.device_field)

    def parse(self, value: bytes | None) -> Message:
        return self.read(read_object(value), value)

    def parse_many(self, values: Sequence[bytes | None]) -> Messages:
        """As `parse` would read each, but for the order of a record's features, which may be that of its neighbours.

        The records that can wait as they are take no step of their own.
        """
        messages, plain = self._plain_records(values)
        ids, features, times_ms, stored, others, names = messages
        for place in itertools.compress(range(len(values)), map(operator.not_, plain)):
            try:
                others[place] = message = self.parse(values[place])
            except RefusedError as refusal:
                others[place], features[place] = refusal.to_keep(), None
            else:
                ids[place], times_ms[place], stored[place] = message.id, message.time_ms, message.stored
                features[place] = features[place] if names else message.features
        return messages

    def _plain_records(self, values: Sequence[Any]) -> tuple[Messages, list[bool]]:
        """Each value's id, features and time, and whether those are all that it has and need no more reading."""
        time_field, count = self.layout.time_field, len(values)
        if self._plain_fields and all(values) and max(map(len, values), default=0) <= MAX_MESSAGE_BYTES:
            for read in (self._as_rows, self._as_dicts) if count >= _MIN_ROWS else (self._as_dicts,):
                with contextlib.suppress(TypeError, ValueError):
                    messages, plain = read(values)
                    if time_field:
                        times = messages.times_ms
                        times[:] = [None if time is None else self._read_time_ms(time, time_field) for time in times]
                    if _are_plain_ids(list(itertools.compress(messages.ids, plain))):
                        return messages, plain
        return Messages([None] * count, [None] * count, [None] * count, list(values), {}), [False] * count

    def _as_rows(self, values: Sequence[bytes]) -> tuple[Messages, list[bool]]:
        """Where no record has a feature that the first lacks.

        The last is looked at first: where fields vary, making a decoder takes longer than parsing a small slice.
        """
        names = self._first_names(values[:_MIN_ROWS])
        if not {*names}.issuperset(self._first_names(reversed(values[-_MIN_ROWS:]))):
            raise ValueError("these records have different features")
        ids, rows, times, labels = read_flat(values, self.layout, names)
        plain = list(map(operator.and_, map(bool, rows), map(operator.is_, labels, itertools.repeat(None))))
        return Messages(ids, rows, times, list(values), {}, names), plain

    def _first_names(self, values: Iterable[bytes]) -> tuple[str, ...]:
        """The features of the first of these that has any."""
        found = map(dict.get, map(_parse_json, values), itertools.repeat(self.layout.features_field))
        return tuple(dict.keys(next(filter(None, found), {})))

    def _as_dicts(self, values: Sequence[bytes]) -> tuple[Messages, list[bool]]:
        layout, bodies = self.layout, list(map(_parse_json, values))
        ids, features, times = (
            list[Any](map(dict.get, bodies, itertools.repeat(field)) if field else [None] * len(values))
            for field in (layout.id_field, layout.features_field, layout.time_field)
        )
        has_features = map(isinstance, features, itertools.repeat(dict))
        plain = list(map(operator.and_, has_features, map(self._plain_fields.issuperset, bodies)))
        return Messages(ids, features, times, list(values), {}), plain

    def read(self, body: dict[str, Any], value: bytes | None = None) -> Message:
        """`value` is the JSON that `body` came from, where there is one."""
        if REWRITTEN in body:
            return _read_rewritten(body)
        layout = self.layout
        id_, label = _read_id(self._id(body), layout.id_field), self._label(body)
        if label is not None:
            label = read_label(label, layout.label_field)
        if self._only_labels or (features := body if self._whole else self._features(body)) is None:
            return self._label_message(body, id_, label)
        plain = self._plain and len(body) == 1 + (id_ is not None) + (label is not None)
        if type(features) is not dict:
            features, plain = embedded_json(features) if type(features) is str else None, False
            if type(features) is not dict:
                raise RefusedError("features", f"{layout.features_field} must be an object")
        if self._pruner:
            features = self._pruner.prune(features)
            if self._whole and self._is_only_a_label(body, features, label):
                return self._label_message(body, id_, label)
        if layout.decimal != "auto":
            features = _with_decimal_mark(features, layout.decimal, 0)
        time = self._time(body) if layout.time_field else None
        time_ms = None if time is None or time == "" else self._read_time_ms(time, layout.time_field)
        # Most messages hold nothing that is not wanted, and can wait as they are.
        stored = value if plain and value else dump_record(features)
        return Message(id_, features, label, time_ms, None, stored, bool(layout.sensor_field))

    def _is_only_a_label(self, body: dict[str, Any], features: dict[str, Any], label: str | None) -> bool:
        """Where the features are all other fields, a label is known by having none but those of a span."""
        if label is None and body.get("withdraw") is not True:
            return False
        return len(features) <= 3 and not self._span_pruner.prune(features)

    def _sensor(self, body: dict[str, Any]) -> dict[str, Any] | None:
        if (name := self._sensor_name(body)) is None:
            return None
        return {_text(name, self.layout.sensor_field, "features"): self._sensor_value(body)}

    def _label_message(self, body: dict[str, Any], id_: str | int | None, label: str | None) -> Message:
        layout = self.layout
        if body.get("withdraw") is True:
            label = None
        elif label is None:
            missing = "" if self._only_labels else f"{layout.sensor_field or layout.features_field} and no "
            raise RefusedError("shape", f"the message has no {missing}{layout.label_field}")
        span = time_ms = None
        try:
            span = self._span(body)
        except RefusedError:
            if id_ is None:  # Beside an id, they may be something else, such as two accounts.
                raise
        if id_ is None and span is None:
            needs = f"{layout.id_field}, or both {layout.from_field} and {layout.to_field}"
            raise RefusedError("id", f"a label without features needs {needs}")
        if layout.time_field and (time := self._time(body)) is not None:
            with contextlib.suppress(RefusedError):
                time_ms = self._read_time_ms(time, layout.time_field)
        return Message(id_, None, label, time_ms, span)

    def _span(self, body: dict[str, Any]) -> tuple[int, int] | None:
        layout, start, end = self.layout, self._from(body), self._to(body)
        if start is None or end is None:
            return None
        span = self._read_time_ms(start, layout.from_field), self._read_time_ms(end, layout.to_field, end_of_day=True)
        if span[0] > span[1]:
            raise RefusedError("time", f"{layout.from_field} is later than {layout.to_field}")
        return span


def rewrite(device: str, message: Message) -> bytes:
    """JSON that every Parser reads as this message."""
    head = {"device": device, "id": message.id, "label": message.label, "time": message.time_ms, "span": message.span}
    body = {REWRITTEN: {name: value for name, value in head.items() if value is not None}}
    if message.partial:
        body[REWRITTEN]["partial"] = True
    return dump_features(body if message.features is None else body | {"features": message.features})


def _read_rewritten(body: dict[str, Any]) -> Message:
    """A dead letter may be sent again, so this is checked like any other message."""
    head, features = body[REWRITTEN], body.get("features")
    if type(head) is dict and (features is None or type(features) is dict):
        id_, label = _read_id(head.get("id"), "id"), read_label(head.get("label"))
        match head.get("time"), head.get("span"):
            case int() | None as time_ms, None if features is not None and abs(time_ms or 0) < _MAX_TIME_MS:
                return Message(id_, features, label, time_ms, None, dump_record(features), "partial" in head)
            case int() | None as time_ms, None if id_ is not None and abs(time_ms or 0) < _MAX_TIME_MS:
                return Message(id_, None, label, time_ms)
            case int() | None as time_ms, [int(start), int(end)] if (
                -_MAX_TIME_MS < start <= end < _MAX_TIME_MS and abs(time_ms or 0) < _MAX_TIME_MS
            ):
                return Message(id_, None, label, time_ms, (start, end))
    raise RefusedError("shape", f"{REWRITTEN} is not as collstream writes it")


def _with_decimal_mark(value: Any, mark: str, depth: int) -> Any:
    """With each number that the other mark would read differently written so that it cannot be."""
    if type(value) is str:
        value = embedded_json(value) or settled(value, mark)
    if depth > MAX_NESTING:
        return value
    if type(value) is dict:
        return {name: _with_decimal_mark(inner, mark, depth + 1) for name, inner in value.items()}
    return [_with_decimal_mark(item, mark, depth + 1) for item in value] if type(value) is list else value


def read_object(value: bytes | None) -> dict[str, Any]:
    """jiter, unlike orjson, takes the NaN and Infinity that Python's producers write."""
    if not value:
        raise RefusedError("json", "the message is empty")
    if len(value) > MAX_MESSAGE_BYTES:
        raise too_large(len(value))
    try:
        body = _parse_json(value)
    except ValueError as error:
        raise not_json(error) from None
    if type(body) is not dict:
        raise RefusedError("shape", "the message is not a JSON object")
    return body


def not_json(error: ValueError) -> RefusedError:
    if "recursion" in str(error):
        return RefusedError("nesting", "the message is nested more than 200 deep")
    return RefusedError("json", f"the message is not JSON: {error}")


def too_large(size_bytes: int) -> RefusedError:
    return RefusedError("size", f"the message has {size_bytes:,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")


def device_in_key(key: bytes | None) -> str:
    try:
        return read_device((key or b"").decode() or None, "the key, which names the device,")
    except UnicodeDecodeError:
        raise RefusedError("device", "the key is not UTF-8") from None


def read_device(value: Any, name: str = "device") -> str:
    return _text(value, name, "device")


def read_label(value: Any, name: str = "label") -> str | None:
    """None for no label: null, an empty string, or the NaN that pandas writes."""
    if value is None or value != value or (type(value) is str and not value.strip()):
        return None
    return str(value).lower() if type(value) is bool else _text(value, name, "label")


def _are_plain_ids(ids: list[Any]) -> bool:
    """Whether `_read_id` would leave them all as they are."""
    kinds = set(map(type, ids))
    if kinds == {str}:
        return all(ids) and max(map(len, ids)) <= MAX_TEXT_CHARACTERS
    return max(map(abs, ids)) < 2**63 if kinds == {int} else kinds <= {type(None)}


def _read_id(value: Any, name: str) -> str | int | None:
    if value is None or value != value or value == "":
        return None
    text = _text(value, name, "id")
    return int(text) if type(value) is not str and abs(value) < 2**63 else text


def _text(value: Any, name: str, code: str) -> str:
    if type(value) is int or (type(value) is float and value.is_integer()):
        value = str(int(value))
    if value is None or value == "":
        raise RefusedError(code, f"{name} is missing or empty")
    if type(value) is not str:
        raise RefusedError(code, f"{name} must be a string or a whole number")
    if len(value) > MAX_TEXT_CHARACTERS:
        raise RefusedError(code, f"{name} is longer than {MAX_TEXT_CHARACTERS} characters")
    return value


def dump_features(features: Mapping[str, Any]) -> bytes:
    try:
        return orjson.dumps(features)
    except TypeError:
        pass
    try:  # An integer past 64 bits. Numbers are learned as floats anyway.
        return orjson.dumps(json.loads(json.dumps(features), parse_int=_int_or_float))
    except (TypeError, ValueError, RecursionError) as error:
        raise RefusedError("features", f"the features cannot be written as JSON: {error}") from None


def _int_or_float(digits: str) -> int | float:
    return int(digits) if len(digits) <= 20 and abs(int(digits)) < 2**63 else float(digits)


def dump_record(features: Mapping[str, Any]) -> bytes:
    """To be kept. Formatting also copies it out of orjson's buffer, which takes kilobytes however little it holds."""
    return b'{"features":%b}' % dump_features(features)


def load_record(stored: bytes) -> dict[str, Any]:
    try:
        return {**_parse_json(stored)["features"]}
    except (KeyError, TypeError, ValueError):
        raise CorruptError("a waiting record is corrupt") from None
