"""What a stage remembers of the last time that it published a model."""

from typing import NamedTuple

from .chunks import is_count
from .frames import Format

PUBLICATION = Format("the note of a published model", b"CSpb", 1)


class Publication(NamedTuple):
    labels: int = 0  # That the model had learned.
    time_ms: int = 0
    size_bytes: int = 0


def dump_publication(publication: Publication) -> bytes:
    return PUBLICATION.pack(publication._asdict())


def load_publication(data: bytes) -> Publication:
    frame = PUBLICATION.unpack(data)
    publication = Publication(*(frame.field(name, int) for name in Publication._fields))
    frame.require(all(map(is_count, publication)), "a count is out of range")
    return publication
