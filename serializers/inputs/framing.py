"""Messages that name their schema in a registry, as Confluent's serializers write them.

The name is a zero byte and a 4-byte id, or a one and a 16-byte GUID. It comes before the payload, or in a header.
"""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from ...errors import RefusedError, quoted
from ..messages import read_device
from ..values import plain
from .schemas import MAX_SCHEMAS, Schema, Schemas

Headers = Sequence[tuple[str, Any]] | None
SCHEMA_HEADERS = KEY_HEADER, VALUE_HEADER = "__key_schema_id", "__value_schema_id"
MAGIC_BYTES = frozenset((b"\0", b"\1"))
_MAX_KNOWN_KEYS, _MAX_KNOWN_KEY_BYTES = 100_000, 300
_NAME_BYTES = (5, 17)


def is_framed(data: bytes) -> bool:
    """Whether the bytes start with a schema's id or GUID.

    No schema has the id 0, which is how a key that Java wrote as a long begins.
    """
    return data[:1] in MAGIC_BYTES and len(data) >= _NAME_BYTES[data[0]] and data[1:5] != b"\0\0\0\0"


def no_registry(what: str) -> RefusedError:
    return RefusedError("schema", f"the {what} is framed for a schema registry; set COLLSTREAM_SCHEMA_REGISTRY_URL")


class Decoder:
    """Turns framed bytes into JSON. Each message is read with the schema that wrote it, so schemas may evolve."""

    def __init__(self, schemas: Schemas) -> None:
        self._schemas = schemas
        self._readers: dict[bytes, Callable[[bytes], Any]] = {}
        self._known_device = functools.lru_cache(maxsize=_MAX_KNOWN_KEYS)(self._device)

    def decode(self, data: bytes, header: bytes | None) -> bytes:
        if header and not is_framed(header):
            raise RefusedError("schema", "the header that names the schema holds no id")
        framed = header + data if header else data
        name = framed[: _NAME_BYTES[framed[0]]]
        read = self._readers.get(name) or self._add_reader(name)
        try:
            body = read(framed[len(name) :])
            return body if read is bytes else orjson.dumps(body, _unusual, orjson.OPT_NON_STR_KEYS)
        except Exception as error:  # The libraries raise whatever the bytes lead them to.
            cause = f"{type(error).__name__} {quoted(str(error))}"
            raise RefusedError("schema", f"the bytes do not fit the schema {_shown(name)}: {cause}") from None

    def key_in(self, key: bytes, header: bytes | None) -> Any:
        try:
            return orjson.loads(self.decode(key, header))
        except orjson.JSONDecodeError:
            raise RefusedError("device", "the key has a JSON Schema, but is not JSON") from None

    def device_in(self, key: bytes, header: bytes | None) -> str:
        is_small = len(key) + len(header or b"") <= _MAX_KNOWN_KEY_BYTES
        return (self._known_device if is_small else self._device)(key, header)

    def _device(self, key: bytes, header: bytes | None) -> str:
        """The device that a framed key names: its one field, or its fields' values joined by slashes."""
        parts = [self.key_in(key, header)]
        while type(parts[0]) is dict and len(parts) == 1 and parts[0]:
            parts = list(parts[0].values())
        name = "the key, which names the device,"
        return read_device("/".join(read_device(part, name) for part in parts), name)

    def _add_reader(self, name: bytes) -> Callable[[bytes], Any]:
        schema = self._schemas.get(_shown(name))
        try:
            read = _reader(schema)
        except Exception as error:  # As above, and remembered, since a schema never changes.
            read = functools.partial(_unreadable, f"it cannot be used: {error}")
        if len(self._readers) >= MAX_SCHEMAS:
            self._readers.clear()
        self._readers[name] = read
        return read


def _reader(schema: Schema) -> Callable[[bytes], Any]:
    """The function that decodes a schema's payloads. A format's library is loaded when the format is first met."""
    if schema.format == "AVRO":
        from .avro import avro_reader

        return avro_reader(schema)
    if schema.format == "PROTOBUF":
        from .protobuf import ProtobufReader

        return ProtobufReader(schema).read
    if schema.format == "JSON":
        return bytes
    raise ValueError(f"its type is {schema.format}")


def _unreadable(reason: str, _: bytes) -> Any:
    raise ValueError(reason)


def _unusual(value: Any) -> Any:
    return plain(value, dates=True)


def _shown(name: bytes) -> int | str:
    return str(uuid.UUID(bytes=name[1:])) if name[0] else int.from_bytes(name[1:])
