"""Replacing what a stopped deployment has learned, in one Kafka transaction."""

import contextlib
import itertools
import os
import uuid
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...errors import CollstreamError, CorruptError, NewerVersionError
from ...learning.models.registry import FLEET_KEY, USER_PREFIX
from ...pipeline.backtest.storage import Scratch
from ...pipeline.devices.model_cache import owner_of
from ...pipeline.snapshots.announcing import announcements
from ...pipeline.snapshots.restoring import restored
from ...pipeline.snapshots.snapshot import Snapshot
from ...runtime.context import now_ms
from ...runtime.split_keys import count_row
from ...runtime.table import CURSOR_KEY
from ...serializers import snapshots
from ...serializers.bookmarks import Cursor, dump_cursor, load_checkpoint
from ...serializers.packets import Source
from ...serializers.snapshots import Header
from ...topics.admin import Admin, ensure_topics
from ...topics.connection import Connection
from ...topics.deployment import Deployment
from ...topics.parts import part_count
from ...topics.settings import read_stored_settings
from ..stopped import stopped_groups
from .changelogs import RESTORED_KEY, Kafka, copy, cursor_in
from .transaction import Transaction

_OPEN_ALARMS = "open-alarms"


class _Owner(NamedTuple):
    """One partition of an agent with state."""

    agent: str
    partition: int
    input: str
    tables: dict[str, str]  # By the kind of their changelogs.

    @property
    def first_table(self) -> str:
        return next(iter(self.tables.values()))


def _owners(partitions: int) -> list[_Owner]:
    tables = {"devices-state": snapshots.state_table, "devices-waiting": snapshots.waiting_table}
    return [
        *(_Owner("devices", n, "by-device", {kind: of(n) for kind, of in tables.items()}) for n in range(partitions)),
        _Owner("iusds", 0, "examples", {"iusds-state": snapshots.IUSDS}),
        _Owner("trainer", 0, "training", {"trainer-state": snapshots.TRAINER}),
    ]


def restore(
    connection: Connection, deployment: Deployment, snapshot: Snapshot, show: Callable[[float], None]
) -> Snapshot:
    """Returns what the deployment now holds."""
    cluster, owners = ensure_topics(connection, deployment), _owners(deployment.partitions)
    kafka = Kafka(connection, deployment, Admin(connection), cluster.topics)
    ids = [f"{deployment.group(owner.agent)}-{owner.partition}" for owner in owners]
    changelogs = [(kind, owner.partition) for owner in owners for kind in owner.tables]
    with contextlib.closing(Transaction(kafka, cluster.max_message_bytes, ids, changelogs)) as transaction:
        try:
            current = _read_current(kafka, owners)
            new = restored(snapshot, current, now_ms())
        except (CorruptError, NewerVersionError) as error:
            raise type(error)(
                f"{error}. If that is in {deployment.name}'s present state and not in the file, `collstream reset`"
                " clears the way"
            ) from None
        _count_parts(kafka, new, owners, cluster.max_message_bytes)
        new.scratch.table(snapshots.TRAINER).put(RESTORED_KEY, uuid.uuid4().bytes)
        transaction.begin()
        for done, owner in enumerate(owners):
            _write_owner(kafka, transaction, owner, current, new)
            show((done + 1) / len(owners))
        transaction.replace("models", 0, _changes(current.scratch, new.scratch, snapshots.MODELS))
        for kind in snapshots.EXAMPLES, snapshots.TRAINING:
            transaction.append(kind, (value for _, value in new.scratch.table(kind).scan(b"")))
        for output in announcements(new, dict(current.scratch.table(_OPEN_ALARMS).scan(b""))):
            transaction.send(output)
        stopped_groups(kafka.admin, deployment)
        transaction.commit()
    return new


def _read_current(kafka: Kafka, owners: list[_Owner]) -> Snapshot:
    connection, deployment, admin, _ = kafka
    settings = read_stored_settings(admin, connection, deployment).variables or os.environ
    scratch = Scratch()
    for owner in owners:
        for kind, name in owner.tables.items():  # Nothing writes them now, so they need not be read in step.
            copy(kafka, owner.partition, {kind: scratch.table(name)}, committed=False)
    copy(kafka, 0, {"models": scratch.table(snapshots.MODELS)}, committed=False)
    for partition in range(deployment.partitions):
        copy(kafka, partition, {_OPEN_ALARMS: scratch.table(_OPEN_ALARMS)}, committed=False)
    return Snapshot(Header(deployment.partitions, settings, None, admin.cluster_id or ""), scratch)


def _count_parts(kafka: Kafka, new: Snapshot, owners: list[_Owner], max_message_bytes: dict[str, int]) -> None:
    """Tell each owner which of its rows and models travel in parts on this cluster."""
    counted = list[tuple[_Owner, tuple[bytes, bytes | None]]]()

    def large(kind: str, name: str) -> Iterator[tuple[bytes, tuple[bytes, bytes | None]]]:
        topic = kafka.deployment.topic(kind)
        for key, value in new.scratch.table(name).scan(b""):
            if (count := part_count(value, max_message_bytes[topic])) > 1:
                yield key, count_row(topic, key, count)

    for owner in owners:
        counted += [(owner, row) for kind, name in owner.tables.items() for _, row in large(kind, name)]
    *devices, iusds, trainer = owners
    for key, row in large("models", snapshots.MODELS):
        if (partition := owner_of(key)) is not None:
            counted += [(owner, row) for owner in devices[partition : partition + 1]]
        elif not key.startswith(USER_PREFIX.encode()):
            counted.append((iusds if key == FLEET_KEY.encode() else trainer, row))
    for owner, row in counted:
        new.scratch.table(owner.first_table).put(*row)


def _write_owner(kafka: Kafka, transaction: Transaction, owner: _Owner, current: Snapshot, new: Snapshot) -> None:
    """As one more of its checkpoints. The devices read on, and the others skip what the undone state had sent them."""
    table, topic_id = current.scratch.table(owner.first_table), kafka.topics[kafka.deployment.topic(owner.input)].id
    if owner.agent == "devices":
        offset = kafka.start(owner.input, owner.partition, cursor_in(table))
    else:
        offset = kafka.end(owner.input, committed=False)
    rows = (current.scratch.table(name).get(CURSOR_KEY) for name in owner.tables.values())
    cursor = dump_cursor(Cursor(topic_id, offset), 1 + max(map(load_checkpoint, filter(None, rows)), default=0))
    for kind, name in owner.tables.items():
        changes = (change for change in _changes(current.scratch, new.scratch, name) if change[0] != CURSOR_KEY)
        transaction.replace(kind, owner.partition, itertools.chain(changes, [(CURSOR_KEY, None, cursor)]))


def _changes(current: Scratch, new: Scratch, name: str) -> Iterator[tuple[bytes, bytes | None, bytes | None]]:
    """Each key whose value differs, with the value before and after."""
    before, after = current.table(name), new.table(name)
    yield from ((key, value, None) for key, value in before.scan(b"") if after.get(key) is None)
    yield from ((key, old, value) for key, value in after.scan(b"") if (old := before.get(key)) != value)


def skip_what_was_read(admin: Admin, deployment: Deployment, new: Snapshot) -> None:
    """Move the router on to the snapshot's offsets. That only saves time: the devices would skip those messages."""
    offsets = snapshots.load_offsets(new.scratch.table(snapshots.OFFSETS).scan(b""))
    group = deployment.group("router")
    with contextlib.suppress(CollstreamError):
        saved = Deployment.from_environment({**new.header.settings, "COLLSTREAM_COPY_OF": ""})
        names = {*deployment.sources, *saved.record_topics, *saved.label_topics}
        committed = admin.group_offsets(group)
        ahead = {
            (name, n): offset
            for name, topic in admin.describe(names).items()
            for n in range(topic.partitions)
            if (offset := offsets.get(Source(name, n, topic.id, "own").name, 0)) > committed.get((name, n), 0)
        }
        admin.set_group_offsets(group, ahead)
