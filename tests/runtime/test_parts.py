"""Messages that are too large for their topics."""

import hashlib
import random
import shutil

import pytest
from confluent_kafka import Message

from collstream.serializers.packets import Packet, Source, dump_packet
from collstream.topics import parts
from collstream.topics.catalogue import MIN_MESSAGE_LIMIT_BYTES as LIMIT_BYTES
from collstream.topics.catalogue import TOPICS, max_message_bytes, tombstone_ms
from collstream.topics.parts import MARGIN_BYTES, Joiner, MissingPartsError, in_parts
from collstream.topics.reader import Reader
from support.counting import committed
from support.kafka import wait_for
from support.workers import database_of, open_database, restart, stop_cleanly


def messages(key, value):
    keys, values, headers = in_parts([key], [value], MARGIN_BYTES + 10)
    pairs = ([(name, text.encode()) for name, text in each.items()] for each in headers or [{}])
    return [Message(key=k, value=v, headers=h) for k, v, h in zip(keys, values, pairs, strict=True)]


def test_interleaved_and_abandoned_parts_are_joined_in_bounded_memory(monkeypatch):
    rng, joiner, joined = random.Random(0), Joiner(), {}
    sent = {b"%d" % size: rng.randbytes(size) for size in range(45)} | {b"gone": None}
    queues = [messages(b"abandoned", bytes(30))[:-1], *(messages(*each) for each in sent.items())]
    while queues := [queue for queue in queues if queue]:
        if (whole := joiner.add(rng.choice(queues).pop(0))) is not None:
            joined[whole.key()] = whole.value()
    assert joined == sent
    monkeypatch.setattr(parts, "MAX_UNJOINED_BYTES", 25)
    with pytest.raises(MissingPartsError):
        list(map(joiner.add, messages(b"large", bytes(40))))


def test_configs_that_a_cluster_leaves_out_or_sets_to_for_ever_have_safe_values():
    assert [topic.misfit(1, {}, 1) for topic in TOPICS.values()] == [None] * len(TOPICS)
    assert max_message_bytes({}) == 1_000_000
    assert tombstone_ms({"delete.retention.ms": "-1"}) > tombstone_ms({}) == 86_400_000


@pytest.fixture
def small(site):
    """Its topics take 1 MB, and are compacted all the time."""
    site.settings["partitions"] = 1
    site.create_topic("by-device", max_message_bytes=LIMIT_BYTES)
    eager = {"cleanup_policy": "compact", "segment_ms": 1, "min_cleanable_dirty_ratio": 0}
    for kind in "devices-waiting", "models":
        site.create_topic(kind, max_message_bytes=LIMIT_BYTES, **eager)
    return site


def stored_bytes(site, kind):
    """Of the messages that are left as they are stored, in parts."""
    reader = Reader(site.connection, site.deployment, site.topic(kind), [0])
    reader._joined = iter
    with reader:
        return sum(map(len, reader.to_end()))


def test_large_rows_and_models_are_restored_and_compacted_away(small, ledger):
    def resize(**sizes):
        for device, size_bytes in sizes.items():
            ledger.order(b"!size %d" % size_bytes, device)
        ledger.settle()

    def latest(kind):
        rows = {row.key(): row.value() for row in small.read(kind) if row.key() in (b"a", b"b", b"c")}
        return {key: hashlib.sha256(value).digest() for key, value in rows.items() if value}

    worker = ledger.add_worker()
    resize(a=7_000_000, b=3_000_000, c=2_000_000)
    resize(a=2_500_000)
    wanted = latest("devices-waiting")
    assert len(wanted) == 3 and latest("models") == wanted

    stop_cleanly(worker)
    shutil.rmtree(worker.data_dir)
    restart(worker)
    stop_cleanly(worker)
    database = open_database(database_of(worker, "devices-waiting"))
    assert {key: hashlib.sha256(database[key]).digest() for key in wanted} == wanted
    assert len(database[b"a"]) == 2_500_000
    database.close()

    restart(worker)
    resize(a=0, b=10, c=0)
    assert latest("devices-waiting").keys() == latest("models").keys() == {b"b"}
    wait_for(
        "compaction",
        lambda: resize(other=10) or stored_bytes(small, "devices-waiting") + stored_bytes(small, "models") < 100_000,
    )


def test_a_packet_is_read_once_though_a_checkpoint_falls_between_its_parts(small, ledger):
    worker, producer = ledger.add_worker(), small.producer()
    packet = Packet(Source("elsewhere", 0, "", "own"), 1, 1, [0], [1], ["large"], [b"{%s}" % (b" " * 2_500_000)], None)
    *early, last = zip(*in_parts([None], [dump_packet(packet)], LIMIT_BYTES), strict=True)
    for key, value, headers in early:
        producer.produce(small.topic("by-device"), value, key, headers=headers)
    producer.flush()
    ledger.send()
    ledger.settle()
    stop_cleanly(worker)
    producer.produce(small.topic("by-device"), last[1], last[0], headers=last[2])
    producer.flush()
    ledger.order(b" " * 990_000, "routed")
    ledger.sent["large"] = 1
    restart(worker)
    ledger.settle()
    assert committed(small)["large"] == 1
