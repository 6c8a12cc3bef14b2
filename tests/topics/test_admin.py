import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from collstream.cli.local.broker import HOST, free_port
from collstream.errors import CollstreamError
from collstream.topics.admin import Admin, ensure_input
from collstream.topics.catalogue import MAX_MESSAGE_BYTES, TOPICS
from collstream.topics.connection import Connection
from collstream.topics.trouble import UnreachableError
from support.kafka import Site, running, three_nodes, wait_for


def test_workers_that_start_together_agree_on_the_topics(site):
    with ThreadPoolExecutor() as pool:
        first, *others = pool.map(lambda _: site.ensure_topics(), range(3))
    assert others == [first, first]
    sharded = {"records", "predictions", "alarms", "open-alarms", "by-device", "devices-state", "devices-waiting"}
    assert {name: topic.partitions for name, topic in first.topics.items()} == {
        site.topic(kind): 2 if kind in sharded else 1 for kind in TOPICS
    }
    compacted = {name for name, configs in first.configs.items() if configs["cleanup.policy"] == "compact"}
    kinds = "models", "settings", "open-alarms", "devices-state", "devices-waiting", "iusds-state", "trainer-state"
    assert compacted == set(map(site.topic, kinds))
    assert len({topic.id for topic in first.topics.values()}) == len(TOPICS)


@pytest.mark.parametrize(("wish", "granted"), [("60000", "60000"), ("0", "3600000")])
def test_the_models_topic_has_short_segments_unless_the_cluster_refuses_them(site, monkeypatch, wish, granted):
    monkeypatch.setitem(TOPICS["models"].wishes, "segment.ms", wish)
    assert site.ensure_topics().configs[site.topic("models")]["segment.ms"] == granted


def test_internal_topics_take_large_messages(site):
    site.ensure_topics()
    value = os.urandom(MAX_MESSAGE_BYTES - 1000)
    for kind in TOPICS.keys() - {"records", "predictions", "alarms", "open-alarms", "settings"}:
        site.send([("key", value)], kind)
        assert [message.value() == value for message in site.read(kind)] == [True]


def test_topics_that_the_user_made_are_left_as_they_are(site):
    records = site.create_topic("records", 5, retention_ms=123_456_789)
    predictions = site.create_topic("predictions", 3, cleanup_policy="compact")
    site.settings["record_topics"] = readings = site.create_topic("readings", 7)
    cluster = site.ensure_topics()
    assert [cluster.topics[name].partitions for name in (records, predictions, readings)] == [5, 3, 7]
    assert cluster.configs[records]["retention.ms"] == "123456789"


@pytest.mark.parametrize(
    ("kind", "partitions", "configs", "reason"),
    [
        ("by-device", 3, {}, "count is 3, for life, but COLLSTREAM_PARTITIONS is 2"),
        ("examples", 2, {}, "must have one"),
        ("devices-state", 2, {"cleanup_policy": "compact,delete"}, "would delete state"),
        ("records", 1, {"cleanup_policy": "compact"}, "would drop unread messages"),
        ("dead-letters", 4, {"max_message_bytes": 500_000}, "max.message.bytes"),
    ],
)
def test_a_topic_that_does_not_fit_is_refused_before_anything_is_made(site, kind, partitions, configs, reason):
    topic = site.create_topic(kind, partitions, **configs)
    with pytest.raises(CollstreamError, match=f"{topic} does not fit: .*{reason}"):
        site.ensure_topics()
    assert list(Admin(site.connection).describe(site.deployment.own_topics)) == [topic]


def test_a_missing_topic_of_the_users_is_not_created(site):
    site.settings["label_topics"] = topic = site.topic("findings")
    with pytest.raises(CollstreamError, match=f"{topic} does not exist"):
        site.ensure_topics()
    assert not Admin(site.connection).describe([topic])


def test_feeding_first_does_not_fix_the_partition_count(site):
    ensure_input(site.connection, site.deployment)
    site.send([("d", "early")])
    site.settings["partitions"] = 3
    assert site.ensure_topics().topics[site.topic("by-device")].partitions == 3


def test_more_copies_than_brokers_is_refused(site):
    site.settings["replication"] = 3
    with pytest.raises(CollstreamError, match=r"cannot create topic .* replication factor"):
        site.ensure_topics()


def test_no_broker_is_one_line():
    address = f"{HOST}:{free_port()}"
    with pytest.raises(UnreachableError, match=f"^cannot reach Kafka at {address} .*Connection refused$"):
        Admin(Connection(brokers=address))


@pytest.mark.faults
def test_topics_get_three_copies_even_while_a_broker_is_down(tmp_path):
    nodes = three_nodes(tmp_path)
    with running(*nodes), Site(nodes[0].address, tmp_path) as site:
        nodes[2].stop()
        wait_for("a broker to be missed", lambda: len(Admin(site.connection).broker_ids) == 2)
        cluster, admin = site.ensure_topics(), Admin(site.connection)
        topics = admin.client.list_topics(timeout=30).topics
        assert {len(part.replicas) for name in cluster.topics for part in topics[name].partitions.values()} == {3}
        assert {configs["min.insync.replicas"] for configs in cluster.configs.values()} == {"2"}


COLLECTED_IN_A_CALLBACK = """
import gc, sys, threading
from collstream.topics.admin import Admin
from collstream.topics.connection import Connection

gc.disable()
admin, collected = Admin(Connection(brokers=sys.argv[1])), threading.Event()
[slow] = admin.client.describe_consumer_groups(["absent"]).values()
slow.add_done_callback(lambda _: (gc.collect(), collected.set()))
admin.cycle = admin
del admin
assert collected.wait(60)
"""


def test_an_admin_may_be_collected_on_its_clients_own_thread(broker):
    done = subprocess.run([sys.executable, "-P", "-c", COLLECTED_IN_A_CALLBACK, broker.address], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
