"""A record's features as flat arrays. There is no schema: a feature is a stable hash of its name."""

import re
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import RefusedError, quoted

Features = Mapping[str, Any]
NUMBER, CATEGORY, WORD = 0, 1, 2
MOST_FEATURES, MOST_WORDS, MOST_NESTING, MOST_NAME_CHARACTERS = 4096, 10_000, 16, 256

# Everything but space and punctuation. \w would cut Indic and Thai words at their vowel signs.
_WORDS = re.compile(
    r"[^\s!-/:-@\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2000-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]+"
)
_SPACE = re.compile(r"\S\s+\S")
_MOST_MEMOS, _MOST_MEMO_CHARACTERS = 50_000, 64


class Rows(NamedTuple):
    """Row i is the entries from `starts[i]` to `starts[i + 1]`."""

    starts: NDArray[np.int64]
    names: NDArray[np.uint32]  # Hash of the feature's dotted name.
    tokens: NDArray[np.uint32]  # Hash of the name with its category or word; for a number, the name's.
    kinds: NDArray[np.uint8]
    values: NDArray[np.float64]  # Finite; 1 for a category or word.

    @property
    def size(self) -> int:
        return len(self.starts) - 1


def name_hash(name: str) -> int:
    return zlib.crc32(name.encode(errors="replace")) >> 2


def token_hash(name: str, kind: int, text: str = "") -> int:
    return name_hash(name) if kind == NUMBER else zlib.crc32(f"{name}\0{kind}{text}".encode(errors="replace"))


def entries(features: Features) -> Iterator[tuple[str, int, str | float]]:
    """Yield the dotted name, kind and value of each number, category and distinct word."""
    for name, value in features.items():
        yield from _entries(name, value, 1)


def _entries(name: str, value: Any, depth: int) -> Iterator[tuple[str, int, str | float]]:
    if depth > MOST_NESTING:
        raise RefusedError("nesting", f"features are nested more than {MOST_NESTING} deep, at {quoted(name)}")
    if len(name) > MOST_NAME_CHARACTERS:
        raise RefusedError("features", f"the feature name {quoted(name)} is over {MOST_NAME_CHARACTERS} characters")
    if isinstance(value, str):
        yield name, CATEGORY, value
        if _SPACE.search(value):
            yield from ((name, WORD, word) for word in dict.fromkeys(_WORDS.findall(value.casefold())))
    elif isinstance(value, bool):
        yield name, CATEGORY, "true" if value else "false"
    elif isinstance(value, int | float):
        if abs(value) <= sys.float_info.max:
            yield name, NUMBER, float(value)
    elif isinstance(value, Mapping):
        for inner, item in value.items():
            yield from _entries(f"{name}.{inner}", item, depth + 1)
    elif isinstance(value, list | tuple):
        tags = dict.fromkeys(item for item in value if isinstance(item, str))
        yield from ((name, CATEGORY, tag) for tag in tags)
        for place, item in enumerate(value):
            if not isinstance(item, str):
                yield from _entries(f"{name}.{place}", item, depth + 1)
    elif value is not None:
        raise RefusedError("features", f"the feature {quoted(name)} is a {type(value).__name__}")


def _code(name: str, kind: int, text: str = "") -> bytes:
    """As bytes, since a list of those becomes an array several times faster than a list of numbers."""
    return (kind << 62 | name_hash(name) << 32 | token_hash(name, kind, text)).to_bytes(8, "little")


# Codes already worked out. Each is emptied when full, so invented names cannot fill the memory.
_numbers: dict[str, bytes] = {}
_categories: dict[tuple[str, str], bytes] = {}
_words: dict[tuple[str, str], bytes] = {}


def _remembered(memos: dict[Any, bytes], key: Any, name: str, kind: int, text: str = "") -> bytes:
    if (code := memos.get(key)) is None:
        code = _code(name, kind, text)
        if len(text) <= _MOST_MEMO_CHARACTERS and not (kind == CATEGORY and _SPACE.search(text)):
            if len(memos) >= _MOST_MEMOS:
                memos.clear()
            memos[key] = code
    return code


class RowBuilder:
    """Gathers records into `Rows`."""

    def __init__(self) -> None:
        self._starts, self._codes, self._values = [0], list[bytes](), list[float]()

    def add(self, features: Features) -> None:
        """Append one row, or raise RefusedError and append nothing."""
        codes, values, words = self._codes, self._values, 0
        try:
            for name, value in features.items():
                kind = type(value)
                if (kind is float or (kind is int and -1e18 < value < 1e18)) and (code := _numbers.get(name)):
                    codes.append(code)
                    values.append(value)
                elif kind is str and (code := _categories.get((name, value))):
                    codes.append(code)
                    values.append(1.0)
                else:
                    words = self._add_slowly(name, value, words)
            if len(codes) - self._starts[-1] - words > MOST_FEATURES:
                raise _too_many_features()
        except RefusedError:
            del codes[self._starts[-1] :], values[self._starts[-1] :]
            raise
        self._starts.append(len(codes))

    def _add_slowly(self, top: str, whole: Any, words: int) -> int:
        for name, kind, value in _entries(top, whole, 1):
            if isinstance(value, str):
                words += kind == WORD
                self._codes.append(
                    _remembered(_words if kind == WORD else _categories, (name, value), name, kind, value)
                )
                self._values.append(1.0)
            else:
                self._codes.append(_remembered(_numbers, name, name, kind))
                self._values.append(value)
            if words > MOST_WORDS:
                raise RefusedError("words", f"features hold over {MOST_WORDS} distinct words, at {quoted(name)}")
            if len(self._codes) - self._starts[-1] - words > MOST_FEATURES:
                raise _too_many_features()
        return words

    def drop_last(self) -> None:
        self._starts.pop()
        del self._codes[self._starts[-1] :], self._values[self._starts[-1] :]

    def build(self) -> Rows:
        starts, codes = np.array(self._starts, np.int64), np.frombuffer(b"".join(self._codes), "<u8")
        values = np.frombuffer(bytearray(struct.pack(f"{len(codes)}d", *self._values)))
        if not (present := np.isfinite(values)).all():
            starts = np.concatenate(([0], present.cumsum()))[starts]
            codes, values = codes[present], values[present]
        names = (codes >> np.uint64(32)).astype(np.uint32) & np.uint32(2**30 - 1)
        return Rows(starts, names, codes.astype(np.uint32), (codes >> np.uint64(62)).astype(np.uint8), values)


def _too_many_features() -> RefusedError:
    return RefusedError("features", f"features hold over {MOST_FEATURES} numbers and categories")


def encode(records: Iterable[Features]) -> Rows:
    builder = RowBuilder()
    for features in records:
        builder.add(features)
    return builder.build()
