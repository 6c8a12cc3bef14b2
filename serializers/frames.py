"""The envelope of every binary format: a tag, a version, a checksum and, inside it, JSON and arrays."""

import math
import struct
from dataclasses import dataclass
from typing import Any

import cramjam
import numpy as np
import orjson
from numpy.typing import DTypeLike, NDArray
from zlib_ng.zlib_ng import crc32

from ..errors import CorruptError, MissingMigrationError, NewerVersionError

_ENVELOPE = struct.Struct("<4sHII")  # Tag, version, size of the payload when open, CRC-32 of it as stored.
_LENGTH = struct.Struct("<I")
_zstd: Any = vars(cramjam)["zstd"]  # Its stubs declare no submodules.


@dataclass(frozen=True)
class Frame:
    """An opened frame. Nothing leaves it unchecked, since kernels check no bounds."""

    name: str
    fields: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    def require(self, holds: object, what: str) -> None:
        if not holds:
            raise CorruptError(f"{self.name} is corrupt: {what}")

    def field(self, name: str, kind: type) -> Any:
        self.require(type(self.fields.get(name)) is kind, f"{name} is not of type {kind.__name__}")
        return self.fields[name]

    def texts(self, name: str) -> list[str]:
        texts = self.field(name, list)
        self.require({*map(type, texts)} <= {str}, f"{name} is not all text")
        return texts

    def array(
        self, name: str, dtype: DTypeLike, *shape: int | None, least: float = -math.inf, most: float = math.inf
    ) -> NDArray[Any]:
        """A writable copy with this type and shape (None is any length), its values finite and within bounds."""
        self.require(name in self.arrays, f"{name} is missing")
        array = self.arrays[name]
        fits = len(shape) == array.ndim and all(n in (None, found) for n, found in zip(shape, array.shape, strict=True))
        self.require(fits and array.dtype == dtype, f"{name} has the wrong type or shape")
        array = array.copy()
        if array.size and (array.dtype.kind == "f" or least > -math.inf or most < math.inf):
            low, high = array.min().item(), array.max().item()
            finite = math.isfinite(low) and math.isfinite(high)
            self.require(finite and least <= low and high <= most, f"{name} is out of range")
        return array


@dataclass(frozen=True)
class Format:
    """One version of one stored format. To change it, raise `version` and make it a `RevisedFormat`."""

    name: str
    tag: bytes
    version: int
    compressed: bool = False
    most_bytes: int = 64 << 20  # When open, so that a small message cannot unpack into a huge one.

    def seal(self, payload: bytes) -> bytes:
        stored = bytes(_zstd.compress(payload, level=1)) if self.compressed else payload
        return _ENVELOPE.pack(self.tag, self.version, len(payload), crc32(stored)) + stored

    def version_of(self, data: bytes) -> int:
        """The version that sealed these bytes, which is this one or an earlier one."""
        return self._read_envelope(data)[0]

    def open(self, data: bytes) -> bytes:
        """The payload."""
        version, size, checksum = self._read_envelope(data)
        if version < self.version:
            raise MissingMigrationError(f"{self.name} has version {version}, and is not declared as a RevisedFormat")
        payload = data[_ENVELOPE.size :]
        if crc32(payload) != checksum or size > self.most_bytes:
            raise CorruptError(f"{self.name} is corrupt: its checksum or size is wrong")
        if self.compressed:
            opened = bytearray(size)
            try:
                payload = bytes(memoryview(opened)[: _zstd.decompress_into(payload, opened)])
            except vars(cramjam)["DecompressionError"] as error:
                raise CorruptError(f"{self.name} is corrupt: {error}") from None
        if len(payload) != size:
            raise CorruptError(f"{self.name} is corrupt: its size is wrong")
        return payload

    def pack(self, fields: dict[str, Any], **arrays: NDArray[Any]) -> bytes:
        return self.seal(write_frame(fields, **arrays))

    def unpack(self, data: bytes) -> Frame:
        return read_frame(self.name, self.open(data))

    def _read_envelope(self, data: bytes) -> tuple[int, int, int]:
        if len(data) < _ENVELOPE.size or not data.startswith(self.tag):
            raise CorruptError(f"{self.name} is corrupt: it does not start with {self.tag!r}")
        _, version, size, checksum = _ENVELOPE.unpack_from(data)
        if version > self.version:
            raise NewerVersionError(f"{self.name} has version {version}, and this release reads up to {self.version}")
        if version == 0:
            raise CorruptError(f"{self.name} is corrupt: it has no version")
        return version, size, checksum


def write_frame(fields: dict[str, Any], /, **arrays: NDArray[Any]) -> bytes:
    """A payload of JSON fields and named arrays."""
    layout = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    header = orjson.dumps((fields, layout))
    return b"".join((_LENGTH.pack(len(header)), header, *(array.tobytes() for array in arrays.values())))


def read_frame(name: str, payload: bytes) -> Frame:
    """The inverse of `write_frame`. `name` is what errors call the payload."""
    arrays = {}
    try:
        at = _LENGTH.size + _LENGTH.unpack_from(payload)[0]
        fields, layout = orjson.loads(payload[_LENGTH.size : at])
        for key, (dtype, shape) in layout.items():
            if dtype not in _DTYPES or not all(type(n) is int and n >= 0 for n in shape):
                raise ValueError(f"{key} has no valid type or shape")
            arrays[key] = np.frombuffer(payload, dtype, math.prod(shape), at).reshape(shape)
            at += arrays[key].nbytes
        return Frame(name, {**fields}, arrays)
    except (AttributeError, OverflowError, TypeError, ValueError, struct.error) as error:
        raise CorruptError(f"{name} is corrupt: {error}") from None


_DTYPES = frozenset(np.dtype(code).str for code in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"))
