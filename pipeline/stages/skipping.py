"""Reading an internal topic, on which a bad message has no sender to be returned to."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ...errors import CorruptError, NewerVersionError
from .protocol import MAX_ROW_BYTES, Counters

T = TypeVar("T")
_log = logging.getLogger(__name__)


def readable(values: Iterable[bytes], load: Callable[[bytes], T], agent: str, counters: Counters) -> Iterator[T]:
    """What each message holds. One that cannot be read is counted and skipped."""
    for value in values:
        try:
            if len(value) > MAX_ROW_BYTES:
                raise CorruptError(f"it is over {MAX_ROW_BYTES:,} bytes")
            loaded = load(value)
        except (CorruptError, NewerVersionError) as error:
            counters["messages_skipped_total", agent] += 1
            if counters["messages_skipped_total", agent].bit_count() == 1:  # Ever more seldom, so a flood fills no log.
                _log.warning("The %s agent skipped a message: %r", agent, str(error))
        else:
            yield loaded
