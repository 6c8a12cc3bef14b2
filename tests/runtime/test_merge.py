import random

import pytest
from confluent_kafka import Message
from faust.types import TP

from collstream.runtime import merge
from collstream.runtime.inputs import Input
from collstream.runtime.merge import MIN_SLICE_MESSAGES, TimeOrder

START_MS = 1_700_000_000_000


class Partition:
    """A log of these times, which is fetched a piece at a time."""

    def __init__(self, times_ms, piece=700):
        self.input, self.piece, self.log = Input(TP("topic", 0), "id", 0), piece, []
        self.append(times_ms)

    def append(self, times_ms):
        self.log += [Message(offset=len(self.log) + n, timestamp=(1, t), value=b"{}") for n, t in enumerate(times_ms)]

    def fetch(self):
        input = self.input
        if not input.messages and (piece := self.log[input.fetched : input.fetched + self.piece]):
            input.add(piece)
        input.known_end = len(self.log)


def take(order, partitions):
    """The next slice, as (partition, time) for each message."""
    taken = []
    for batch in order.next_slice([partition.input for partition in partitions]):
        number = [partition.input for partition in partitions].index(batch.input)
        taken += [(number, time_ms) for time_ms in batch.times_ms()]
        batch.input.remove(batch.size)
    return taken


def drain(*partitions):
    order, slices = TimeOrder(1 << 20, lambda: False), []
    while any(partition.input.cursor < len(partition.log) for partition in partitions):
        for partition in partitions:
            partition.fetch()
        slices.append(take(order, partitions))
        assert slices[-1]
    return slices


def seconds(*steps):
    return [START_MS + 1000 * second for second in range(*steps)]


def test_backlogs_of_any_density_are_merged_by_time_in_slices_that_grow():
    slices = drain(Partition(seconds(60_000)), Partition(seconds(0, 60_000, 10)), Partition(seconds(30_000, 40_000)))
    latest_ms = 0
    for taken in slices:
        assert min(time_ms for _, time_ms in taken) > latest_ms - 50_000  # The median blurs the ends of a piece.
        latest_ms = max(latest_ms, *(time_ms for _, time_ms in taken))
    assert max(map(len, slices[:50])) < 1.1 * MIN_SLICE_MESSAGES
    assert max(map(len, slices)) > 500


def test_slices_are_small_while_the_next_agent_is_congested():
    partition, congested = Partition(seconds(30_000), piece=30_000), [True]
    partition.input.first = -1_000_000  # It is no longer young.
    partition.fetch()
    order = TimeOrder(8 << 20, lambda: congested[0])
    assert len(take(order, [partition])) == merge.CONGESTED_SLICE_MESSAGES
    congested[0] = False
    assert len(take(order, [partition])) == 30_000 - merge.CONGESTED_SLICE_MESSAGES


@pytest.mark.parametrize("wild_ms", [-1, 0, 5, 10**15, START_MS + 10**9])
def test_wild_timestamps_neither_stall_a_partition_nor_rush_it(wild_ms):
    rng = random.Random(0)
    times_ms = [wild_ms if n == 0 or rng.random() < 0.05 else t for n, t in enumerate(seconds(5000))]
    counts = [0, 0]
    for taken in drain(Partition(times_ms), Partition(seconds(5000))):
        for number, _ in taken:
            counts[number] += 1
        assert abs(counts[0] - counts[1]) <= 20


def test_partitions_with_equal_times_take_turns():
    first = drain(Partition([START_MS] * 1000), Partition([START_MS] * 1000))[0]
    assert [number for number, _ in first] == [0] * 50 + [1] * 50


def test_only_a_partition_with_more_to_fetch_is_waited_for_and_not_for_ever(monkeypatch):
    order, partitions = (
        TimeOrder(1 << 20, lambda: False),
        [Partition(seconds(1000)), Partition([]), Partition(seconds(1000))],
    )
    for partition in partitions[:2]:
        partition.fetch()
    assert not take(order, partitions)
    assert take(order, partitions[:2])
    monkeypatch.setattr(merge, "MAX_FETCH_WAIT_SECONDS", 0)
    assert take(order, partitions)


def test_a_partition_that_was_read_to_its_end_does_not_wait_behind_a_backlog():
    order, partitions = TimeOrder(1 << 20, lambda: False), [Partition(seconds(5000)), live := Partition([])]
    for times_ms, served in ([], 0), (seconds(9000, 9003), 3), (seconds(9003, 9500), 0):
        live.append(times_ms)
        for partition in partitions:
            partition.fetch()
        assert sum(number for number, _ in take(order, partitions)) == served


def test_a_partition_that_waits_its_turn_tells_how_far_it_has_come():
    order, partitions = TimeOrder(1 << 20, lambda: False), [Partition(seconds(5000)), Partition(seconds(3000, 3003))]
    for partition in partitions:
        partition.fetch()
    take(order, partitions)
    assert list(order.pop_reached_ms().values()) == [START_MS, START_MS + 3_000_000]
    assert not order.pop_reached_ms()
