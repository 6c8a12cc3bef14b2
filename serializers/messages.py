"""Users' records and labels."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson
from jiter import from_json

from ..errors import CorruptError, RefusedError
from .layout import Layout, Pruner, getter
from .times import read_time_ms

MAX_MESSAGE_BYTES, MAX_TEXT_CHARACTERS = 1_000_000, 256

# How a topic is read: in our own format, or by the Layout. "mixed" is a dump of record and label topics together.
Kind = Literal["own", "records", "labels", "mixed"]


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


class Parser:
    """Reads the messages of one kind of topic, and raises RefusedError on what is wrong."""

    def __init__(self, layout: Layout, kind: Kind) -> None:
        if kind == "own":
            layout = Layout(time_field=layout.time_field, ignore=layout.ignore)
        self.layout, self._only_labels = layout, kind == "labels"
        self._whole = layout.features_field == "."
        named = [layout.device_field, layout.id_field, layout.label_field, layout.time_field]
        root = "" if self._whole else f"{layout.features_field}."
        prunes = self._whole or layout.ignore or any(path.startswith(root) for path in named)
        self._pruner = Pruner(filter(None, named), layout.ignore, root) if prunes else None
        self._device, self._id, self._label, self._time = map(getter, named)
        self._features = getter(layout.features_field)
        self._plain = layout.features_field == "features" and not prunes
        self._usual = self._plain and layout.id_field == "id" and kind != "labels" and not layout.time_field

    def device_of(self, key: bytes | None, value: bytes | None) -> str:
        if path := self.layout.device_field:
            return _text(self._device(read_object(value)), path, "device")
        try:
            return _text((key or b"").decode() or None, "the key, which names the device,", "device")
        except UnicodeDecodeError:
            raise RefusedError("device", "the key is not UTF-8") from None

    def parse(self, value: bytes | None) -> Message:
        body, layout = read_object(value), self.layout
        if self._usual and len(body) == 2 and type(features := body.get("features")) is dict:
            id_ = body.get("id")  # The commonest message of all skips the rest.
            if 0 < len(id_) <= MAX_TEXT_CHARACTERS if type(id_) is str else type(id_) is int and 0 <= id_ < 2**63:
                return Message(id_, features, None, None, None, value or b"")
        id_, features, label = self._id(body), body if self._whole else self._features(body), self._label(body)
        id_ = _read_id(id_, layout.id_field)
        if label is not None:
            label = read_label(label, layout.label_field)
        if features is None or self._only_labels:
            return self._label_message(body, id_, label)
        if type(features) is not dict:
            raise RefusedError("features", f"{layout.features_field} must be an object")
        if self._pruner:
            features = self._pruner.prune(features)
            labelled = label is not None or body.get("withdraw") is True
            if self._whole and labelled and features.keys() <= {"from", "to", "withdraw"}:
                return self._label_message(body, id_, label)
        time = self._time(body) if layout.time_field else None
        time_ms = None if time is None else read_time_ms(time, layout.time_field)
        # Most messages hold nothing that is not wanted, and can wait as they are.
        plain = self._plain and len(body) == 1 + (id_ is not None) + (label is not None)
        return Message(id_, features, label, time_ms, None, value if plain and value else dump_record(features))

    def _label_message(self, body: dict[str, Any], id_: str | int | None, label: str | None) -> Message:
        layout = self.layout
        if body.get("withdraw") is True:
            label = None
        elif label is None:
            missing = "" if self._only_labels else f"{layout.features_field} and no "
            raise RefusedError("shape", f"the message has no {missing}{layout.label_field}")
        span = time_ms = None
        try:
            span = self._span(body)
        except RefusedError:
            if id_ is None:  # Beside an id, they may be something else, such as two accounts.
                raise
        if id_ is None and span is None:
            raise RefusedError("id", f"a label without features needs {layout.id_field}, or both from and to")
        if layout.time_field and (time := self._time(body)) is not None:
            with contextlib.suppress(RefusedError):
                time_ms = read_time_ms(time, layout.time_field)
        return Message(id_, None, label, time_ms, span)

    def _span(self, body: dict[str, Any]) -> tuple[int, int] | None:
        if body.get("from") is None or body.get("to") is None:
            return None
        span = read_time_ms(body["from"], "from"), read_time_ms(body["to"], "to", end_of_day=True)
        if span[0] > span[1]:
            raise RefusedError("time", "from is later than to")
        return span


def read_object(value: bytes | None) -> dict[str, Any]:
    """jiter, unlike orjson, takes the NaN and Infinity that Python's producers write."""
    if not value:
        raise RefusedError("json", "the message is empty")
    if len(value) > MAX_MESSAGE_BYTES:
        raise too_large(len(value))
    try:
        body = from_json(value, cache_mode="keys")
    except ValueError as error:
        if "recursion" in str(error):
            raise RefusedError("nesting", "the message is nested more than 200 deep") from None
        raise RefusedError("json", f"the message is not JSON: {error}") from None
    if type(body) is not dict:
        raise RefusedError("shape", "the message is not a JSON object")
    return body


def too_large(size_bytes: int) -> RefusedError:
    return RefusedError("size", f"the message has {size_bytes:,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}")


def read_label(value: Any, name: str = "label") -> str | None:
    if value != value:  # NaN, which is what pandas writes for a missing label.
        return None
    return str(value).lower() if type(value) is bool else _text(value, name, "label")


def _read_id(value: Any, name: str) -> str | int | None:
    if value is None or value != value:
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
    except TypeError:  # An integer past 64 bits. Numbers are learned as floats anyway.
        return orjson.dumps(json.loads(json.dumps(features), parse_int=float))


def dump_record(features: Mapping[str, Any]) -> bytes:
    """To be kept. Formatting also copies it out of orjson's buffer, which takes kilobytes however little it holds."""
    return b'{"features":%b}' % dump_features(features)


def load_record(stored: bytes) -> dict[str, Any]:
    try:
        return {**from_json(stored, cache_mode="keys")["features"]}
    except (KeyError, TypeError, ValueError):
        raise CorruptError("a waiting record is corrupt") from None
