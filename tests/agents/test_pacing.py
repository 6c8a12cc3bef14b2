"""Which partitions the devices agent serves next."""

from confluent_kafka import Message
from faust.types import TP

from collstream.agents.pacing import is_congested, longest_waiting
from collstream.runtime.inputs import Input
from collstream.runtime.scheduler import RoundRobin


def serve(inputs):
    batches = longest_waiting(RoundRobin(1 << 20).next_slice(inputs))
    for batch in batches:
        batch.input.remove(batch.size)
    return [batch.input.tp.partition for batch in batches]


def add(input, size_bytes):
    input.add([Message(offset=input.fetched, timestamp=(1, 1), value=bytes(size_bytes))])


def test_busy_partitions_take_turns_and_a_large_batch_never_waits():
    inputs, served = [Input(TP("by-device", partition), "id", 0) for partition in range(7)], []
    for _ in range(6):
        for input in inputs:
            add(input, 100 if input.tp.partition else 100_000)
        served.append(serve(inputs))
    assert served == [[0, 1, 2], [0, 3, 4], [0, 5, 6]] * 2


def test_a_partition_with_work_of_its_own_starves_no_other():
    inputs = [Input(TP("by-device", partition), "id", 0, behind=not partition) for partition in range(2)]
    add(inputs[1], 100)
    assert [serve(inputs) for _ in range(3)] == [[0], [1], [0]]


def test_one_busy_partition_does_not_hold_up_the_router():
    inputs = [Input(TP("by-device", partition), "id", 0) for partition in range(4)]
    add(inputs[0], 4 << 20)
    assert not is_congested([])
    assert not is_congested(inputs)
    for input in inputs[1:]:
        add(input, 2 << 20)
    assert is_congested(inputs)
