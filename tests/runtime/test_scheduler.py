from confluent_kafka import Message
from faust.types import TP

from collstream.runtime.inputs import Input
from collstream.runtime.scheduler import RoundRobin


def test_an_agent_that_seldom_has_a_turn_keeps_up_with_its_input():
    input, scheduler, sizes = Input(TP("examples", 0), "id", 0), RoundRobin(batch_bytes=32 << 10), []
    for _ in range(50):
        input.add([Message(offset=input.fetched + n, timestamp=(1, 1), value=bytes(100_000)) for n in range(6)])
        [batch] = scheduler.next_slice([input])
        input.remove(batch.size)
        sizes.append(batch.size)
    assert sizes[0] == 3  # A single burst is still taken in steps.
    assert input.fetched - input.cursor <= 6
