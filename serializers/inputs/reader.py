"""Turns each message of a topic or a file into records and labels. All input is read here."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jiter import from_json

from ...errors import RefusedError
from ...learning.features.hashing import embedded_json, pack_record
from ..layout import Layout, getter
from ..messages import (
    MAX_MESSAGE_BYTES,
    REWRITTEN,
    Message,
    Parser,
    device_in_key,
    not_json,
    read_device,
    rewrite,
    too_large,
)
from ..packets import Kind
from .framing import KEY_HEADER, MAGIC_BYTES, VALUE_HEADER, Decoder, Headers, is_framed, no_registry
from .items import items_of
from .mixed import MixedDump
from .schemas import Schemas
from .transform import Transform

# What one message may grow to: decoded to JSON, rewritten as its items, and copied for each of its labels.
MAX_EXPANDED_BYTES = 16 << 20
_FIRST_BYTE = operator.itemgetter(slice(1))


class Decoding(NamedTuple):
    """The schema registry and the transform that a process reads with. Unlike a Layout, they are never stored."""

    schemas: Schemas | None = None
    transform: Transform | None = None


class Received(NamedTuple):
    """A message as it came."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers = ()


class Parsed(NamedTuple):
    """One record or label, with its device."""

    device: str
    message: Message
    item: int = -1  # Its place, if it was one of a list.


class Part(NamedTuple):
    """A row of a packet: one record or label as JSON, with the key and value that its dead letter would have."""

    device: str
    value: bytes | None
    key: bytes | None
    item: int = -1
    original: bytes | None = None  # None where that is `value`.


class Reader:
    """Reads one kind of topic. A message is taken whole, or refused whole with RefusedError.

    The router uses `split`, which leaves to the devices stage what it need not parse. All others use `parse`.
    """

    def __init__(self, layout: Layout, kind: Kind, decoding: Decoding | None = None) -> None:
        schemas, transform = decoding or Decoding()
        self.parser = Parser(layout, kind)
        self._layout, self._decoder = self.parser.layout, Decoder(schemas) if schemas else None
        self._transform = None if kind == "own" else transform
        self._rewrites = bool(self._transform or self._layout.each_field)
        self.has_times = bool(self._transform or self._layout.time_field)
        self.mixed = MixedDump(layout) if kind == "mixed" and not self._transform else None
        own = Layout(time_field="time", ignore=layout.ignore, time_format=layout.time_format, decimal=layout.decimal)
        self._own_parser, self._time = Parser(own, "own"), getter(layout.time_field)

    def leaves_alone(
        self,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        headers: Callable[[], Sequence[Headers]] | None,
    ) -> bool:
        """Whether these are all plain JSON objects, which can go on as they are. It takes no step for each."""
        if self._rewrites or not {b"{"}.issuperset(map(_FIRST_BYTE, filter(None, values))):
            return False
        if not self._layout.device_field and not MAGIC_BYTES.isdisjoint(map(_FIRST_BYTE, filter(None, keys))):
            return False
        return not (self._decoder and headers and any(headers()))

    def split(self, received: Received) -> list[Part]:
        """The packet rows of one message. Plain JSON is passed on as it is, for the devices stage to parse."""
        _, key, original, _ = received
        value = self._decoded(received)
        if received.headers and self._decoder:  # A packet has no headers, so a schema's id moves to the front.
            key = key and (_header(received.headers, KEY_HEADER) or b"") + key
            if original is not None and (header := _header(received.headers, VALUE_HEADER)):
                original = header + original
        if value is None or (value[:1] == b"{" and len(value) <= MAX_MESSAGE_BYTES and not self._rewrites):
            device = self.parser.device_of(None, value) if self._layout.device_field else self.keyed_device(received)
            return [Part(device, value, key, -1, None if value is original else original)]
        parsed, parts, size_bytes = self._parse(received, value), [], 0
        # A label may be dead-lettered long after this. Each has a copy of its message, unless that would be too much.
        labels = sum(message.features is None for _, message, _ in parsed)
        copies = labels * (len(original or b"") + len(key or b"")) <= MAX_EXPANDED_BYTES
        for device, message, item in parsed:
            if len(value := rewrite(device, message)) > MAX_MESSAGE_BYTES:
                raise too_large(len(value))
            if (size_bytes := size_bytes + len(value)) > MAX_EXPANDED_BYTES:
                raise _too_much()
            if len(parsed) == 1 or (copies and message.features is None):
                parts.append(Part(device, value, key, item, original if message.features is None else None))
            else:
                parts.append(Part(device, value, device.encode(), item))
        return parts

    def parse(self, received: Received) -> list[Parsed]:
        """The records and labels in one message. A tombstone is refused: see `forgets`."""
        return self._parse(received, self._decoded(received) or b"")

    def forgets(self, received: Received) -> str:
        """The device that a tombstone names."""
        return self.split(received)[0].device

    def body_of(self, received: Received) -> Any:
        """The message as a transform would be given it."""
        return self._body(self._decoded(received) or b"", text=True)

    def _decoded(self, received: Received) -> bytes | None:
        """The value without its schema's encoding."""
        _, key, value, headers = received
        if (size_bytes := max(len(key or b""), len(value or b""))) > MAX_MESSAGE_BYTES:
            raise too_large(size_bytes)
        if value is None:
            if self._transform:  # The key need not be the device that the transform would name.
                raise RefusedError("json", "the message is empty, and a tombstone is not given to a transform")
            return None
        header = _header(headers, VALUE_HEADER)
        if not (header or is_framed(value)):
            return value
        if self._decoder:
            if len(value := self._decoder.decode(value, header)) > MAX_EXPANDED_BYTES:
                raise _too_much()
        elif not (self._transform or value[:1] == b"{"):
            raise no_registry("message")
        return value

    def keyed_device(self, received: Received) -> str:
        """The device that the key names."""
        key, header = received.key or b"", _header(received.headers, KEY_HEADER)
        is_encoded = key and (header or is_framed(key))
        if is_encoded and self._decoder:
            return self._decoder.device_in(key, header)
        try:
            return device_in_key(key)  # If it reads as text, it may long have been a device's name.
        except RefusedError as refusal:
            raise no_registry("key") if is_encoded else refusal from None

    def _key(self, received: Received) -> Any:
        key, header = received.key, _header(received.headers, KEY_HEADER)
        return self._decoder.key_in(key, header) if self._decoder and key and (header or is_framed(key)) else key

    def _body(self, value: bytes, text: bool) -> Any:
        """Parse the JSON. With `text`, what is not JSON is a string or, failing that, its bytes."""
        try:
            body = from_json(value, cache_mode="keys")
        except ValueError as error:
            if not text:
                raise not_json(error) if value else RefusedError("json", "the message is empty") from None
            try:
                return value.decode()
            except UnicodeDecodeError:
                return value
        if type(body) is str and (inner := embedded_json(body)) is not None:  # Serialised twice.
            return inner
        return body

    def _parse(self, received: Received, value: bytes) -> list[Parsed]:
        body = self._body(value, text=bool(self._transform))
        if type(body) is dict and REWRITTEN in body:
            bodies, is_list, read = [body], False, self._read_item
        elif self._transform:
            bodies, is_list = self._transform.apply(body, received.topic, self._key(received), received.headers)
            read = self._read_output
        else:
            (bodies, is_list), read = items_of(body, self._layout), self._read_item
        parsed, size_bytes = [], 0
        for place, each in enumerate(bodies):
            try:
                device, message = read(each, body, received)
                if message.features is not None:
                    pack_record(message.features)  # For its limits.
            except RefusedError as refusal:
                if self._transform or is_list:
                    where = ("the transform's " * bool(self._transform)) + (f"item {place}" if is_list else "output")
                    raise RefusedError(refusal.code, f"{where}: {refusal}") from None
                raise
            if (size_bytes := size_bytes + len(message.stored)) > MAX_EXPANDED_BYTES:
                raise _too_much()
            parsed.append(Parsed(device, message, place if is_list else -1))
        return parsed

    def _read_item(self, item: Any, _: Any, received: Received) -> tuple[str, Message]:
        if type(item) is not dict:
            raise RefusedError("shape", "the message is not a JSON object")
        if self.mixed:
            return self.mixed.read(item)
        has_device = self._layout.device_field or REWRITTEN in item
        return self.parser.device_in(item) if has_device else self.keyed_device(received), self.parser.read(item)

    def _read_output(self, output: Any, body: Any, received: Received) -> tuple[str, Message]:
        if type(output) is not dict:
            raise RefusedError("shape", "it is not a dict")
        if self._layout.time_field and "time" not in output:
            output["time"] = self._time(output)
        if "device" in output or (self._layout.device_field and type(body) is not dict):
            device = read_device(output.get("device"))
        else:
            device = self.parser.device_in(body) if self._layout.device_field else self.keyed_device(received)
        message = self._own_parser.read(output)
        message.partial = message.features is not None and output.get("partial") is True
        return device, message


def _header(headers: Headers, name: str) -> bytes | None:
    return dict(headers).get(name) if headers else None


def _too_much() -> RefusedError:
    return RefusedError("size", f"the message expands to over {MAX_EXPANDED_BYTES:,} bytes of JSON")
