"""The real names behind a device's regions, which the kernels know only by their hashes."""

import json
from collections.abc import Container, Iterable

from ..ensemble.region_table import region_key
from .hashing import NUMBER, Features, entries, name_hash, token_hash
from .quantiles import SLOPE

MAX_GLOSSARY_BYTES = 128 << 10
_MAX_REMEMBERED, _SHOWN_CHARACTERS = 50_000, 60
# Lines already worked out. Emptied when full, so invented names cannot fill the memory.
_lines: dict[int, bytes] = {}


def name_key(region: int) -> int:
    """All of a number's regions share a name."""
    return region | SLOPE if region >> 60 == NUMBER else region


def spell(regions: Iterable[int], features: Features) -> bytes:
    """Lines to add to a glossary, for some regions of a record."""
    keys = [name_key(region) for region in regions]
    if not all(key in _lines for key in keys):
        if len(_lines) > _MAX_REMEMBERED:
            _lines.clear()
        wanted = set(keys)
        for name, kind, value in entries(features):
            text = value if isinstance(value, str) else ""
            key = region_key(kind, name_hash(name), SLOPE if kind == NUMBER else token_hash(name, kind, text))
            if key in wanted:
                _lines[key] = b"%d %s\n" % (key, json.dumps([name, text[:_SHOWN_CHARACTERS]]).encode())
    return b"".join([_lines.get(key, b"") for key in keys])


def tidy(glossary: bytes, keys: Container[int]) -> bytes:
    """Keep one line for each of these keys, and past the limit the newest."""
    lines = dict.fromkeys(glossary.splitlines(keepends=True))
    kept = b"".join(line for line in lines if (key := line.partition(b" ")[0]).isdigit() and int(key[:20]) in keys)
    return kept if len(kept) <= MAX_GLOSSARY_BYTES else kept[-MAX_GLOSSARY_BYTES:].partition(b"\n")[2]


def read(glossary: bytes) -> dict[int, tuple[str, str]]:
    """Each key's feature, and its category or word. Raises ValueError or TypeError on what `spell` did not write."""
    found = {}
    for line in glossary.splitlines():
        key, _, pair = line.partition(b" ")
        name, text = json.loads(pair)
        found[int(key)] = str(name), str(text)
    return found
