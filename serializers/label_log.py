"""The fleet learner's log of labels, in pages, so that a checkpoint writes only the newest."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..learning.fleet.label_log import MAX_LOGGED, LabelLog
from .frames import Format

LOG_PAGE = Format("a page of the fleet learner's log", b"CSlg", 1)
PAGE_ENTRIES = 1024


def dump_log_pages(log: LabelLog, since: int) -> Iterator[tuple[bytes, bytes]]:
    """The pages that hold the entries from a serial on. Keys wrap around with the log, so none is ever deleted."""
    for start in range(max(since, log.start) // PAGE_ENTRIES * PAGE_ENTRIES, log.end, PAGE_ENTRIES):
        # The newest page overwrites the oldest, whose later entries are still in the log.
        entries = log.read(start, start + PAGE_ENTRIES)
        if log.end < MAX_LOGGED:
            entries = entries[: log.end - start]
        place = start % MAX_LOGGED
        yield b"%04d" % (place // PAGE_ENTRIES), LOG_PAGE.pack({"place": place}, entries=entries)


def load_log_pages(log: LabelLog, pages: Iterable[bytes]) -> None:
    for frame in map(LOG_PAGE.unpack, pages):
        place, entries = frame.field("place", int), frame.array("entries", np.uint64, None)
        frame.require(0 <= place < MAX_LOGGED and len(entries) <= PAGE_ENTRIES, "it is out of place")
        log.write(place, entries)
