"""A scheduler that takes messages in the order of their timestamps, as Kafka Streams does."""

import bisect
import time
import weakref
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .context import now_ms
from .inputs import Input, MessageBatch, Slice

# A slice is a hundredth of all that has been read, so a young deployment sees its history in fine steps. Past
# so many messages that share grows too, since large batches cost less.
MIN_SLICE_MESSAGES, MAX_SLICE_MESSAGES, _SLICE_SHARE, _YOUNG_MESSAGES = 100, 50_000, 0.01, 50_000
# While the next agent has more than it can take, the processor is better spent there, where it brings answers.
CONGESTED_SLICE_MESSAGES = 4000
# A backlog waits this long for an input that has messages to fetch, and then goes on without it.
MAX_FETCH_WAIT_SECONDS = 5
_MEDIAN_MESSAGES = 9

Times = NDArray[np.int64]


class TimeOrder:
    """Merges the inputs that have a backlog. One that was read to its end is served at once, and never waited for."""

    def __init__(self, batch_bytes: int, is_congested: Callable[[], bool]) -> None:
        self._batch_bytes, self._is_congested = batch_bytes, is_congested
        self._live = weakref.WeakSet[Input]()
        self._merge = Merge(batch_bytes)
        self._reached_ms: dict[Input, int] = {}

    def next_slice(self, inputs: Sequence[Input]) -> Slice:
        counts, backlog = {}, []
        for input in inputs:
            if not input.messages and not input.has_unfetched:
                self._live.add(input)
            elif input in self._live and max(input.known_end or 0, input.fetched) - input.cursor <= MIN_SLICE_MESSAGES:
                counts[input] = input.count_within(self._batch_bytes)
            else:
                self._live.discard(input)
                backlog.append(input)
        if backlog:
            read = sum(input.cursor - input.first for input in inputs)
            share = _SLICE_SHARE * max(1, read / _YOUNG_MESSAGES) ** 2
            most = CONGESTED_SLICE_MESSAGES if self._is_congested() else MAX_SLICE_MESSAGES
            size = int(min(max(read * share, MIN_SLICE_MESSAGES, 4 * len(backlog)), most))
            if earliest := self._merge.earliest(backlog, size):
                counts |= earliest
                self._reached_ms = {input: time_ms for input in backlog if (time_ms := _next_time_ms(input))}
        return [MessageBatch(input, count) for input, count in counts.items() if count]

    def is_live(self, input: Input) -> bool:
        """Whether it had no backlog when the last slice was cut."""
        return input in self._live

    def pop_reached_ms(self) -> dict[Input, int]:
        """Once for each merged slice: the times that the inputs had reached, those that it took nothing from too."""
        reached_ms, self._reached_ms = self._reached_ms, {}
        return reached_ms


class Merge:
    """Finds the earliest of the messages that some inputs have fetched."""

    def __init__(self, batch_bytes: int) -> None:
        self._batch_bytes = batch_bytes
        self._times = weakref.WeakKeyDictionary[Input, tuple[Times, int]]()  # With the offset that they end at.

    def earliest(self, inputs: Sequence[Input], size: int) -> dict[Input, int]:
        """How many messages of each are among about the `size` earliest. None are, while one has yet to fetch any."""
        awaited = any(not i.messages and time.monotonic() < i.emptied_at + MAX_FETCH_WAIT_SECONDS for i in inputs)
        if awaited or not (inputs := [input for input in inputs if input.messages]):
            return {}
        heads = [self._ordered_times(i)[: min(size, i.count_within(self._batch_bytes))] for i in inputs]
        merged = np.concatenate(heads)
        last = min(size, len(merged)) - 1
        until_ms = np.partition(merged, last)[last]
        for input, head in zip(inputs, heads, strict=True):
            if input.has_unfetched or len(head) < len(input.messages):  # Its next message may be just as early.
                until_ms = min(until_ms, head[-1])
        before = [int(head.searchsorted(until_ms)) for head in heads]
        tied = [int(head.searchsorted(until_ms, "right")) - count for head, count in zip(heads, before, strict=True)]
        most_tied = max(1, (size - sum(before)) // sum(map(bool, tied)))
        return {input: count + min(ties, most_tied) for input, count, ties in zip(inputs, before, tied, strict=True)}

    def _ordered_times(self, input: Input) -> Times:
        """A time for each fetched message that is no later than any after it, so a wild one blocks nothing."""
        times, end = self._times.get(input, (np.empty(0, np.int64), 0))
        known = bisect.bisect_left(input.messages.offsets, end)
        times = times[len(times) - known :]
        if known < len(input.messages):
            fresh = _without_outliers(input.messages.times_ms[known:])
            times = np.minimum.accumulate(np.concatenate([times, fresh])[::-1])[::-1].copy()
        self._times[input] = times, input.fetched
        return times


def _next_time_ms(input: Input) -> int:
    """The earliest time among its next few messages, or 0 if too few have been fetched to tell."""
    times_ms = input.messages.times_ms[:_MEDIAN_MESSAGES]
    if not times_ms or (len(times_ms) < _MEDIAN_MESSAGES and input.has_unfetched):
        return 0
    return max(0, min(*times_ms, now_ms()))


def _without_outliers(times_ms: list[int]) -> Times:
    """A running median. A time that is missing, or yet to come, counts as the present."""
    times, half = np.array(times_ms, np.int64), _MEDIAN_MESSAGES // 2
    times = np.where(times > 0, np.minimum(times, present_ms := now_ms()), present_ms)
    windows = sliding_window_view(np.pad(times, half, "reflect"), _MEDIAN_MESSAGES)
    return np.sort(windows)[:, half]
