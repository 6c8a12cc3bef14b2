import pytest
from confluent_kafka import Consumer, TopicPartition

from collstream.cli.local.broker import HOST, free_port
from collstream.topics import groups
from collstream.topics.admin import Admin
from collstream.topics.connection import Connection
from collstream.topics.groups import GroupProgress
from collstream.topics.trouble import UnreachableError
from support.kafka import wait_for


def test_a_group_is_watched_without_being_joined(site):
    topic, group, admin = site.create_topic("examples"), site.topic("iusds"), Admin(site.connection)
    admin.describe_group(group)  # Waits for a new cluster's coordinator.
    progress = GroupProgress(site.connection, group, topic)
    assert (progress.offset(), admin.has_members(group)) == (0, False)

    member = Consumer(site.connection.confluent() | {"group.id": group, "enable.auto.commit": False})
    member.subscribe([topic])
    wait_for("its partition", lambda: member.poll(0.1) or member.assignment())
    member.commit(offsets=[TopicPartition(topic, 0, 7)], asynchronous=False)
    assert (progress.offset(), admin.has_members(group)) == (7, True)

    member.close()
    wait_for("an empty group", lambda: not admin.has_members(group))
    assert progress.offset() == 7


def test_a_coordinator_that_is_away_is_an_error_that_may_pass(monkeypatch):
    monkeypatch.setattr(groups, "_REQUEST_SECONDS", 0.2)
    with pytest.raises(UnreachableError, match="cannot read the offsets of group fleet"):
        GroupProgress(Connection(brokers=f"{HOST}:{free_port()}"), "fleet", "examples").offset()
