"""Two stages at once: one's compiled kernels run on a second core while the other's Python runs on the first.

The threads take turns by a lock, so stages need not be thread-safe. One gives up its turn only inside `out_of_turn`.
"""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
_turn, _thread = threading.Lock(), threading.local()
_second = ThreadPoolExecutor(1, "overlap")


def run_overlapped(function: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Call it on each item, on this thread and one more. This neither returns nor raises before both have ended."""
    remaining = iter(items)

    def work() -> None:
        with _turn:
            _thread.has_turn = True
            try:
                for item in remaining:
                    function(item)
            finally:
                _thread.has_turn = False

    other = _second.submit(work)
    try:
        work()
    finally:
        other.exception()
    other.result()


@contextlib.contextmanager
def out_of_turn() -> Iterator[None]:
    """Let the other thread run meanwhile, if there is one. The block must change nothing that partitions share."""
    if not getattr(_thread, "has_turn", False):
        yield
        return
    _turn.release()
    try:
        yield
    finally:
        _turn.acquire()
