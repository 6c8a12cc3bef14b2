"""Protobuf, with no generated code: message classes are built from the registry's schema."""

import base64
import binascii
import importlib
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory

from .schemas import Schema

MAX_COMPILE_SECONDS = 30
_MAIN_FILE = "collstream-schema.proto"
_IMPORT = re.compile(r"""(?:^|;)\s*import\s+(?:public\s+|weak\s+)?["']([^"'\n]+)["']""", re.MULTILINE)
# What registries take as given, and so do not list among a schema's references.
_BUILT_IN = {
    "google/protobuf/": "google.protobuf.",
    "google/type/": "google.type.",
    "confluent/type/": "confluent_kafka.schema_registry.confluent.type.",
    "confluent/types/": "confluent_kafka.schema_registry.confluent.types.",
    "confluent/": "confluent_kafka.schema_registry.confluent.",
}
_WRAPPERS = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Callable[[Any], Any]] = {
    **{f"google.protobuf.{name}Value": lambda wrapper: wrapper.value for name in _WRAPPERS},
    **{f"google.protobuf.{name}": json_format.MessageToDict for name in ("Struct", "Value", "ListValue")},
    "google.protobuf.Timestamp": lambda time: time.ToJsonString(),
    "google.protobuf.Duration": lambda span: span.seconds + span.nanos / 1e9,
    "google.type.Date": lambda date: f"{date.year:04}-{date.month:02}-{date.day:02}",
    "confluent.type.Decimal": lambda number: int.from_bytes(number.value, signed=True) * 10.0**-number.scale,
}


class ProtobufReader:
    """Decodes the payloads of one schema.

    Fields have the names of the .proto file, and an enum is its name. A field left at its default has it.
    """

    def __init__(self, schema: Schema) -> None:
        self._pool, self._files = descriptor_pool.DescriptorPool(), dict[str, Any]()
        for name, text in (*schema.references, (_MAIN_FILE, schema.text)):
            self._add(name, self._parsed(text))
        self._types = self._files[_MAIN_FILE]

    def read(self, payload: bytes) -> Any:
        """Decode one message.

        The payload starts with the places of its type among the file's, as zigzag varints after their count.
        """
        count, at = _varint(payload, 0)
        types, names = self._types.message_type, [self._types.package]
        for _ in range(max(count, 1)):
            place, at = _varint(payload, at) if count else (0, at)
            names.append(types[place].name)
            types = types[place].nested_type
        descriptor = self._pool.FindMessageTypeByName(".".join(filter(None, names)))
        return _plain(message_factory.GetMessageClass(descriptor).FromString(payload[at:]))

    def _add(self, name: str, file: Any) -> None:
        for dependency in file.dependency:
            self._add_built_in(dependency)
        file.name = name
        self._pool.Add(file)
        self._files[name] = file

    def _add_built_in(self, name: str) -> None:
        if name in self._files:
            return
        folder, _, stem = name.removesuffix(".proto").rpartition("/")
        if f"{folder}/" not in _BUILT_IN or not stem.isidentifier():
            raise ValueError(f"it imports {name}, which is not among its references")
        module = importlib.import_module(f"{_BUILT_IN[folder + '/']}{stem}_pb2")
        self._add(name, descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb))

    def _parsed(self, text: str) -> Any:
        """The file descriptor of a schema.

        A registry holds its source or, from Python's serializer, a compiled descriptor in base64.
        """
        try:
            return descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
        except binascii.Error:
            return self._compiled(text)

    def _compiled(self, source: str) -> Any:
        for name in _IMPORT.findall(source):
            self._add_built_in(name)
        with tempfile.TemporaryDirectory() as folder:
            known, compiled = Path(folder, "known"), Path(folder, "compiled")
            known.write_bytes(descriptor_pb2.FileDescriptorSet(file=self._files.values()).SerializeToString())
            Path(folder, _MAIN_FILE).write_text(source, encoding="utf-8")
            # In a process of its own, since protoc writes its errors straight to standard error.
            flags = f"--descriptor_set_in={known}", f"--descriptor_set_out={compiled}", f"--proto_path={folder}"
            command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *flags, _MAIN_FILE]
            done = subprocess.run(command, capture_output=True, timeout=MAX_COMPILE_SECONDS)
            if done.returncode:
                raise ValueError(done.stderr.decode(errors="replace").strip().removeprefix(f"{_MAIN_FILE}:"))
            return descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file[0]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Read a zigzag varint that must not be negative. Returns it, and where it ends."""
    number = 0
    for size, byte in enumerate(data[at : at + 5], 1):
        number |= (byte & 0x7F) << 7 * (size - 1)
        if byte < 0x80 and not number & 1:
            return number >> 1, at + size
        if byte < 0x80:
            break
    raise ValueError("the message's type is not named")


def _plain(message: Any) -> Any:
    if convert := _WELL_KNOWN.get(message.DESCRIPTOR.full_name):
        return convert(message)
    fields = {}
    for field in message.DESCRIPTOR.fields:
        if field.has_presence and not message.HasField(field.name):
            continue
        value = getattr(message, field.name)
        if not field.is_repeated:
            fields[field.name] = _value(field, value)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            inner = field.message_type.fields_by_name["value"]
            fields[field.name] = {key: _value(inner, value[key]) for key in sorted(value)}
        else:
            fields[field.name] = [_value(field, item) for item in value]
    return fields


def _value(field: Any, value: Any) -> Any:
    if field.message_type:
        return _plain(value)
    if field.enum_type:
        return known.name if (known := field.enum_type.values_by_number.get(value)) else str(value)
    return value
