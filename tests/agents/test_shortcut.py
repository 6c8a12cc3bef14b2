"""Reading packets from memory must lose none and keep their order, whatever is on its way through Kafka."""

import random
from collections import Counter, deque

import pytest
from confluent_kafka import Message
from faust.types import TP

from collstream.agents.shortcut import MAX_UNREAD_BYTES, Shortcut
from collstream.pipeline.stages.protocol import Output
from collstream.runtime.inputs import Input, MessageBatch
from support.kafka import wait_for
from support.workers import metric

PARTITION = TP("by-device", 0)


class Loop:
    """A worker's router, the topic's one partition, and the worker's devices agent."""

    def __init__(self):
        self.inputs, self.flying, self.log = {PARTITION: Input(PARTITION, "id", 0)}, deque(), []
        self.shortcut = Shortcut("by-device", self.inputs)

    def route(self, value, is_live=True):
        output = self.shortcut.offer(Output("by-device", [None], [value], partition=0), is_live)
        self.flying += zip(output.keys, output.values, strict=True)

    def deliver(self, count=None):
        self.log += [self.flying.popleft() for _ in list(self.flying)[:count]]

    def read(self, count=None):
        input = self.inputs[PARTITION]
        for key, value in self.log[input.fetched :][:count]:
            input.add([Message(offset=input.fetched, timestamp=(1, 1), key=key, value=value)])
        values = self.shortcut.read(batch := MessageBatch(input, len(input.messages)))
        input.remove(batch.size)
        return values


def test_packets_are_read_at_once_from_when_the_first_has_come_back():
    loop = Loop()
    loop.route(b"1")
    loop.route(b"2")
    assert (loop.inputs[PARTITION].behind, loop.read()) == (False, [])
    loop.deliver(1)
    assert loop.read() == [b"1", b"2"]
    loop.route(b"3")
    assert (loop.inputs[PARTITION].behind, loop.read()) == (True, [b"3"])
    loop.deliver()
    assert loop.read() == []


@pytest.mark.parametrize(("value", "is_live"), [(b"2", False), (bytes(MAX_UNREAD_BYTES + 1), True)], ids=["old", "big"])
def test_a_backlog_waits_for_kafka_and_so_does_what_follows_it(value, is_live):
    loop = Loop()
    loop.route(b"1")
    loop.deliver()
    assert loop.read() == [b"1"]
    loop.route(value, is_live)
    loop.route(b"3")
    assert loop.read() == []
    loop.deliver()
    assert loop.read() == [value, b"3"]


def test_what_is_not_for_this_worker_is_left_as_it_is():
    shortcut = Loop().shortcut
    for output in Output("by-device", [None], [b"1"], partition=1), Output("dead-letters", [b"pump"], [b"1"]):
        assert shortcut.offer(output, True) is output


@pytest.mark.parametrize("seed", range(20))
def test_nothing_overtakes_an_earlier_packet_of_its_source(seed):
    rng, loop, routed, places, saved = random.Random(seed), Loop(), Counter(), Counter(), (0, Counter())

    def next_packet():
        routed[source := rng.choice("ab")] += 1
        return f"packet {source} {routed[source]}".encode()

    def read(count):
        for kind, source, number in (value.decode().split() for value in loop.read(count)):
            assert int(number) <= places[source] + (kind == "packet")
            places[source] = max(places[source], int(number))

    for _ in range(2000):
        match rng.choices(["route", "heartbeat", "deliver", "read", "move", "save", "fail"], [30, 5, 25, 25, 1, 2, 1]):
            case ["route"]:
                loop.route(next_packet(), is_live=rng.random() < 0.95)
            case ["heartbeat"]:
                loop.flying.append((None, b"heartbeat a %d" % routed["a"]))
            case ["deliver"]:
                loop.deliver(rng.randrange(4))
            case ["read"]:
                read(rng.randrange(5))
            case ["move"]:  # Another worker routes the sources for a while, and gives them back.
                loop.deliver()
                loop.log += [(None, next_packet()) for _ in range(3)]
                loop.shortcut.end_runs()
            case ["save"]:
                saved = loop.inputs[PARTITION].cursor, places.copy()
            case ["fail"]:
                loop.inputs[PARTITION], places = Input(PARTITION, "id", saved[0]), saved[1].copy()
    loop.deliver()
    read(None)
    assert places == routed


def test_a_worker_reads_its_own_live_packets_from_memory(site):
    """A run ends once too much of it is unread. So one that carries more than that has been read from memory."""
    site.settings["partitions"] = 1
    worker, sent = site.add_worker("devices"), 0

    def longest_run_bytes():
        nonlocal sent
        site.send([("pump", {"id": sent, "features": {"note": "x" * (MAX_UNREAD_BYTES // 4)}})])
        sent += 1
        wait_for("its answer", lambda: metric(worker, "records_total") >= sent)
        runs = Counter()
        for packet in site.read("by-device"):
            runs[packet.key()] += len(packet.value()) if packet.key() else 0
        return max(runs.values())

    wait_for("a long run", lambda: longest_run_bytes() > 2 * MAX_UNREAD_BYTES)
    assert metric(worker, "records_total") == sent
