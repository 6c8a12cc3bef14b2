"""The envelope of every binary format: a tag, a version, a checksum and, inside it, JSON and arrays."""

import math
import struct
import zlib
from dataclasses import dataclass
from typing import Any

import cramjam
import numpy as np
import orjson
from numpy.typing import DTypeLike, NDArray

from ..errors import CorruptError, NewerVersionError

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
            self.require(math.isfinite(low + high) and least <= low and high <= most, f"{name} is out of range")
        return array


@dataclass(frozen=True)
class Format:
    """One stored format. To change it, raise `version` and keep a reader for each released one."""

    name: str
    tag: bytes
    version: int
    compressed: bool = False
    most_bytes: int = 64 << 20  # When open, so that a small message cannot unpack into a huge one.

    def seal(self, payload: bytes) -> bytes:
        stored = bytes(_zstd.compress(payload, level=1)) if self.compressed else payload
        return _ENVELOPE.pack(self.tag, self.version, len(payload), zlib.crc32(stored)) + stored

    def open(self, data: bytes) -> bytes:
        if len(data) < _ENVELOPE.size or not data.startswith(self.tag):
            raise CorruptError(f"{self.name} is corrupt: it does not start with {self.tag!r}")
        _, version, size, checksum = _ENVELOPE.unpack_from(data)
        if version > self.version:
            raise NewerVersionError(f"{self.name} has version {version}, and this release reads up to {self.version}")
        payload = data[_ENVELOPE.size :]
        if zlib.crc32(payload) != checksum or size > self.most_bytes:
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
        layout = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
        header = orjson.dumps((fields, layout))
        return self.seal(b"".join((_LENGTH.pack(len(header)), header, *(a.tobytes() for a in arrays.values()))))

    def unpack(self, data: bytes) -> Frame:
        payload, arrays = self.open(data), {}
        try:
            at = _LENGTH.size + _LENGTH.unpack_from(payload)[0]
            fields, layout = orjson.loads(payload[_LENGTH.size : at])
            for name, (dtype, shape) in layout.items():
                if dtype not in _DTYPES or not all(type(n) is int and n >= 0 for n in shape):
                    raise ValueError(f"{name} has no valid type or shape")
                arrays[name] = np.frombuffer(payload, dtype, math.prod(shape), at).reshape(shape)
                at += arrays[name].nbytes
            return Frame(self.name, {**fields}, arrays)
        except (AttributeError, OverflowError, TypeError, ValueError, struct.error) as error:
            raise CorruptError(f"{self.name} is corrupt: {error}") from None


_DTYPES = frozenset(np.dtype(code).str for code in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"))
