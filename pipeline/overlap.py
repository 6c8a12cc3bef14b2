"""Two stages at once: one's compiled kernels run on a second core while the other's Python runs on the first.

The threads take turns by a lock, so stages need not be thread-safe. One gives up its turn only inside `out_of_turn`.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
_turn, _thread = threading.Lock(), threading.local()
_second = ThreadPoolExecutor(1, "overlap")


def run_overlapped(first: Callable[[], T], second: Callable[[], T]) -> list[T]:
    """The results of both jobs. The calling thread runs the first, and does not return before the second has ended."""
    other = _second.submit(_in_turn, second)
    try:
        result = _in_turn(first)
    finally:
        other.exception()
    return [result, other.result()]


def _in_turn(job: Callable[[], T]) -> T:
    with _turn:
        _thread.has_turn = True
        try:
            return job()
        finally:
            _thread.has_turn = False


@contextlib.contextmanager
def out_of_turn() -> Iterator[None]:
    """Let the other job run meanwhile, if there is one. The block must change nothing that partitions share."""
    if not getattr(_thread, "has_turn", False):
        yield
        return
    _turn.release()
    try:
        yield
    finally:
        _turn.acquire()
