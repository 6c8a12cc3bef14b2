"""A table's rows and a file's lines, on their way to being messages."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jiter import from_json

from ...errors import RefusedError
from ...learning.features.hashing import as_category
from ...serializers.messages import dump_features
from .lines import FileError, Lines
from .table import Table

ONLY_DEVICE = "device"
MAX_REFUSALS_SHOWN = 10
MAX_DOCUMENT_CHARACTERS = 256 << 20
_DOCUMENT_START = re.compile(r"\s*(\[|\{\s*$)")


class Record(NamedTuple):
    line: int
    key: bytes | None
    id: str | None
    features: dict[str, Any]
    label: str | None
    time_ms: int | None


def read_records(table: Table, names: Sequence[str]) -> Iterator[Record]:
    """Each row as a record. `names` has one for each of the table's features."""
    features = list(zip(names, table.features, strict=True))
    codes = [name for name, place in features if table.columns[place].codes]
    for line, _, cells, _ in table.rows():
        roles: list[Any] = [
            None if at is None else cells[at] for at in (table.device, table.id, table.label, table.time)
        ]
        device, id_, label, time = roles
        try:
            time_ms = None if table.time is None else table.read_time_ms(time or "", "the time")
        except RefusedError as refusal:
            raise FileError(table.path, line, str(refusal)) from None
        key = (ONLY_DEVICE if table.device is None else device or "").encode(errors="replace") or None
        present: dict[str, Any] = {name: cell for name, place in features if (cell := cells[place]) is not None}
        present |= {name: as_category(cell) for name in codes if type(cell := present.get(name)) is str}
        yield Record(line, key, id_, present, label, time_ms)


def read_json_lines(lines: Lines) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, unjudged: a bad one is refused alone, as a bad message would be.

    A file that is one JSON array gives its items instead, numbered from 1.
    """
    texts = ((lines.number, text) for line in lines if (text := line.strip()))
    head = list(itertools.islice(texts, 2))
    if head and _DOCUMENT_START.match(first := head[0][1]) and (len(head) == 1 or not _is_json(first)):
        yield from _document(lines, (text for _, text in itertools.chain(head, texts)))
        return
    for number, text in itertools.chain(head, texts):
        yield number, _encoded(text)


def _document(lines: Lines, texts: Iterator[str]) -> Iterator[tuple[int, bytes]]:
    parts, size = [], 0
    for text in texts:
        parts.append(text)
        if (size := size + len(text)) > MAX_DOCUMENT_CHARACTERS:
            raise lines.error(f"a JSON document is over {MAX_DOCUMENT_CHARACTERS:,} characters; write JSON Lines")
    try:
        document = from_json(_encoded("\n".join(parts)))
    except ValueError as error:
        raise FileError(lines.path, None, f"neither a message on each line nor one JSON document: {error}") from None
    for number, message in enumerate(document if type(document) is list else [document], 1):
        yield number, dump_features(message)


def _is_json(text: str) -> bool:
    try:
        from_json(_encoded(text))
    except ValueError:
        return False
    return True


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
