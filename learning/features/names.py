"""The feature names behind a device's regions, which the kernels know only by their hashes.

A device keeps them for `inspect`, as lines of a key and a JSON pair: the name, and the category or word.
"""

import json
from collections.abc import Container, Iterable

from .hashing import NUMBER, Features, entries, name_hash, token_hash
from .keys import UNBINNED, kind_of, make_key, unbinned

MAX_NAMES_BYTES = 128 << 10
_MAX_REMEMBERED, _SHOWN_CHARACTERS = 50_000, 60
# Lines already worked out. Emptied when full, so invented names cannot fill the memory.
_lines: dict[int, bytes] = {}


def name_key(region: int) -> int:
    """The key under which a region's name is kept. All of a number's regions share one."""
    return unbinned(region) if kind_of(region) == NUMBER else region


def encode_feature_names(regions: Iterable[int], features: Features) -> bytes:
    """The lines that name some of a record's regions."""
    keys = [name_key(region) for region in regions]
    if not all(key in _lines for key in keys):
        if len(_lines) > _MAX_REMEMBERED:
            _lines.clear()
        wanted = set(keys)
        for name, kind, value in entries(features):
            text = value if isinstance(value, str) else ""
            key = make_key(kind, name_hash(name), UNBINNED if kind == NUMBER else token_hash(name, kind, text))
            if key in wanted:
                _lines[key] = b"%d %s\n" % (key, json.dumps([name, text[:_SHOWN_CHARACTERS]]).encode())
    return b"".join([_lines.get(key, b"") for key in keys])


def prune_feature_names(names: bytes, keys: Container[int]) -> bytes:
    """Keep one line for each of these keys, and past the limit the newest."""
    lines = dict.fromkeys(names.splitlines(keepends=True))
    kept = b"".join(line for line in lines if (key := line.partition(b" ")[0]).isdigit() and int(key[:20]) in keys)
    return kept if len(kept) <= MAX_NAMES_BYTES else kept[-MAX_NAMES_BYTES:].partition(b"\n")[2]


def decode_feature_names(names: bytes) -> dict[int, tuple[str, str]]:
    """Each key's feature, and its category or word. Raises ValueError or TypeError on damaged lines."""
    found = {}
    for line in names.splitlines():
        key, _, pair = line.partition(b" ")
        name, text = json.loads(pair)
        found[int(key)] = str(name), str(text)
    return found
