"""Topics and groups change under a deployment."""

import asyncio
import contextlib
import signal
import struct

import aiokafka
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from collstream.topics.admin import Admin
from support.counting import committed
from support.kafka import wait_for
from support.workers import last_words, metric, restart, stop_cleanly


def recreate(site, kind, partitions=2, **configs):
    admin, topic = Admin(site.connection), site.topic(kind)
    admin.client.delete_topics([topic])[topic].result()
    wait_for("the topic to go", lambda: not admin.describe([topic]), every=0.01)
    site.create_topic(kind, partitions, **configs)


@pytest.mark.parametrize("meanwhile", ["running", "frozen", pytest.param("stopped", marks=pytest.mark.faults)])
def test_a_recreated_input_is_read_from_its_start(site, ledger, meanwhile):
    worker = ledger.add_worker(session_seconds=60)
    ledger.send(40)
    ledger.settle()
    if meanwhile == "frozen":
        worker.process.send_signal(signal.SIGSTOP)
    elif meanwhile == "stopped":
        stop_cleanly(worker)
    recreate(site, "records", partitions=1 if meanwhile == "running" else 2)
    ledger.send(400)  # More than before, so the old offsets are valid in the new topic too.
    worker.process.send_signal(signal.SIGCONT)
    if meanwhile == "stopped":
        restart(worker)
    ledger.settle()


def test_a_recreated_internal_topic_stops_the_worker_and_loses_nothing(site, ledger):
    worker = ledger.add_worker()
    ledger.send()
    ledger.settle()
    recreate(site, "by-device", max_message_bytes=8 << 20)
    ledger.send()
    assert site.topic("by-device") in last_words(worker)
    restart(worker)
    ledger.settle()


def test_partitions_added_to_the_input_are_read(site, ledger):
    ledger.add_worker()
    ledger.send()
    admin, topic = Admin(site.connection), site.topic("records")
    admin.client.create_partitions([NewPartitions(topic, 5)])[topic].result()
    wait_for("the new partitions", lambda: (found := admin.describe([topic])[topic]).led and found.partitions == 5)
    ledger.send()
    assert any(message.partition() >= 2 for message in site.read("records"))
    ledger.settle()


def test_records_that_retention_deleted_unread_are_reported(site, ledger):
    worker = ledger.add_worker()
    ledger.send()
    ledger.settle()
    stop_cleanly(worker)
    site.send([("doomed", "{}")] * 37)
    admin = Admin(site.connection)
    ends = [TopicPartition(site.topic("records"), partition, -1) for partition in range(2)]
    for deleted in admin.client.delete_records(ends).values():
        deleted.result()
    ledger.send()
    restart(worker)
    ledger.settle()
    assert metric(worker, "records_lost_total") == 37
    assert "Retention deleted 37 messages" in worker.log.read_text()


def test_forgotten_groups_repeat_nothing(site, ledger):
    worker = ledger.add_worker()
    ledger.send()
    ledger.settle()
    stop_cleanly(worker)
    admin = Admin(site.connection)
    for deleted in admin.client.delete_consumer_groups([site.topic("router"), site.topic("devices")]).values():
        deleted.result()
    restart(worker)
    ledger.settle()
    assert len(site.read("predictions")) == ledger.sent.total()


@pytest.mark.parametrize("noted", [True, False], ids=["by release 0.1.0", "by Kafka's tools"])
def test_offsets_that_another_client_committed_are_kept_to(site, ledger, noted):
    site.settings["partitions"] = 8
    topics, records = site.ensure_topics().topics, site.topic("records")
    site.send([(f"old-{number}", "{}") for number in range(200)])
    ends = Admin(site.connection).end_offsets([aiokafka.TopicPartition(records, number) for number in range(8)])
    note = f"{topics[records].id} {topics[site.topic('by-device')].id}" if noted else ""

    async def commit():
        client = aiokafka.AIOKafkaConsumer(bootstrap_servers=site.settings["brokers"], group_id=site.topic("router"))
        async with client:
            client.assign(list(ends))
            await client.commit({tp: (end, note) for tp, end in ends.items()})

    asyncio.run(commit())
    ledger.add_worker()
    ledger.send()
    ledger.settle()


def test_only_committed_records_are_read_in_any_codec(site, ledger):
    worker = ledger.add_worker()
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        producer = site.producer(**{"transactional.id": site.topic("upstream"), "compression.type": codec})
        producer.init_transactions(60)
        for commit in (True, False):
            producer.begin_transaction()
            for key, value in ledger.messages(30) if commit else [("aborted", "{}")] * 30:
                producer.produce(site.topic("records"), value + " " * 500, key)
            producer.flush()
            producer.commit_transaction(60) if commit else producer.abort_transaction(60)
    # The input now ends in markers, which must count neither as lag nor as a stall.
    wait_for("no lag", lambda: metric(worker, "lag_messages", agent="router") == 0)
    ledger.settle()


def has_empty_control_batch(partition_folder) -> bool:
    for segment in partition_folder.glob("*.log"):
        with contextlib.suppress(FileNotFoundError, struct.error):  # The broker is at work on them.
            data, start = segment.read_bytes(), 0
            while True:
                length, attributes, records = struct.unpack_from(">8xi9xh34xi", data, start)
                if attributes & 0x20 and not records:
                    return True
                start += 12 + length
    return False


def test_a_control_batch_that_compaction_has_emptied_is_passed(broker, site, ledger):
    eager = {"segment_ms": 1, "delete_retention_ms": 1, "min_cleanable_dirty_ratio": 0}
    topic = site.create_topic("readings", cleanup_policy="compact", **eager)
    producer = site.producer(**(upstream := {"transactional.id": site.topic("upstream")}))
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, "{}", "aborted")
    producer.flush()
    site.producer(**upstream).init_transactions(60)  # Its marker is then all that Kafka keeps of the producer's epoch.

    def emptied():
        site.send([("replaced", "{}")], "readings")
        return has_empty_control_batch(broker.log.parent / "data" / f"{topic}-0")

    wait_for("the cleaner", emptied, every=0.5)
    site.send([("after", "{}")], "readings")
    ledger.add_worker(record_topics=topic)
    wait_for("the message after it", lambda: committed(site)["after"])


def test_a_users_topics_are_read_and_left_as_they_are(site, ledger):
    topics = [site.create_topic("readings", 3, retention_ms=86_400_001), site.create_topic("verdicts", 1)]
    admin = Admin(site.connection)
    before = admin.describe(topics), admin.configs(topics)
    ledger.add_worker(record_topics=topics[0], label_topics=topics[1])
    ledger.send(50, "readings")
    ledger.send(30, "verdicts")
    ledger.settle()
    assert (admin.describe(topics), admin.configs(topics)) == before
    assert (len(site.read("readings")), len(site.read("verdicts"))) == (50, 30)
