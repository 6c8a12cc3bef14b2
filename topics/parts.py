"""A message that is too large for its topic travels in parts.

Each part has the header `collstream.part`, whose value is "VERSION ID INDEX COUNT". The last has the message's own key,
and the message is at its offset. The others have keys made from that, so that compaction keeps one copy of each.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from confluent_kafka import Message

from ..errors import NewerVersionError

MAX_UNJOINED_BYTES = 64 << 20
_HEADER, _VERSION, _KEY_PREFIX = "collstream.part", 1, b"\0part/"
# For a key, headers, the batch around them, and what compression adds to bytes that it cannot shrink.
MARGIN_BYTES = 16 << 10

Column = Sequence[bytes | None]
Headers = dict[str, str]


def part_count(value: bytes | None, max_message_bytes: int) -> int:
    return max(1, -(-len(value or b"") // (max_message_bytes - MARGIN_BYTES)))


def part_key(key: bytes, index: int) -> bytes:
    return b"%s%d/%s" % (_KEY_PREFIX, index, key)


def all_fit(values: Iterable[bytes | None], max_message_bytes: int) -> bool:
    return part_count(max(filter(None, values), key=len, default=None), max_message_bytes) == 1


def in_parts(keys: Column, values: Column, max_message_bytes: int) -> tuple[Column, Column, Sequence[Headers] | None]:
    """The keys, values and headers to send, in order and to one partition. A message that fits is left as it is."""
    if all_fit(values, max_message_bytes):
        return keys, values, None
    parts = [part for key, value in zip(keys, values, strict=True) for part in _split(key, value, max_message_bytes)]
    keys, values, headers = zip(*parts, strict=True)
    return keys, values, headers


def _split(
    key: bytes | None, value: bytes | None, max_message_bytes: int
) -> Iterator[tuple[bytes | None, bytes | None, Headers]]:
    count, size_bytes = part_count(value, max_message_bytes), max_message_bytes - MARGIN_BYTES
    if value is None or count == 1:
        yield key, value, {}
        return
    name = uuid.uuid4().hex
    for index in range(count):
        own_key = key if key is None or index == count - 1 else part_key(key, index)
        headers = {_HEADER: f"{_VERSION} {name} {index} {count}"}
        yield own_key, value[index * size_bytes : (index + 1) * size_bytes], headers


class MissingPartsError(Exception):
    """A message's last part came, but not all the others."""


class Joiner:
    """Puts messages together again. The parts of several may be interleaved, and some may never be completed."""

    def __init__(self) -> None:
        self._parts: dict[tuple[bytes, int], bytes] = {}
        self._size_bytes = 0

    def add(self, message: Message) -> Message | None:
        """The whole message, if this is one or completes one."""
        if (value := message.value()) is None:
            return None if (message.key() or b"").startswith(_KEY_PREFIX) else message
        headers: Any = message.headers()
        if not headers:
            return message
        match (dict(headers).get(_HEADER) or b"").split():
            case [version, *_] if version.isdigit() and int(version) > _VERSION:
                raise NewerVersionError(f"topic {message.topic()} has a message in parts from a later release")
            case [_, name, index, count] if index.isdigit() and count.isdigit():
                if int(index) < int(count) - 1:
                    return self._keep(name, int(index), value)
                message.set_value(b"".join([*(self._take(name, earlier) for earlier in range(int(index))), value]))
        return message

    def _keep(self, name: bytes, index: int, value: bytes) -> None:
        self._size_bytes += len(value) - len(self._parts.get((name, index), b""))
        self._parts[name, index] = value
        while self._size_bytes > MAX_UNJOINED_BYTES:
            self._take(*next(iter(self._parts)))

    def _take(self, name: bytes, index: int) -> bytes:
        if (value := self._parts.pop((name, index), None)) is None:
            raise MissingPartsError
        self._size_bytes -= len(value)
        return value
