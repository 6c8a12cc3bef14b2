"""A consistent snapshot of a deployment that is running.

Each owner's state is read as of one of its checkpoints, from the last stage back to the first. So no stage holds what
an earlier one has yet to send, and what had been sent but not yet read is saved too, as in Chandy and Lamport's method.
"""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ...errors import CollstreamError, CorruptError
from ...pipeline.backtest.storage import Scratch
from ...pipeline.options import Options
from ...runtime.context import now_ms
from ...runtime.table import FIRST_STAGE_KEY
from ...runtime.transactions import sender_of
from ...serializers import snapshots
from ...serializers.bookmarks import Cursor
from ...serializers.packets import PACKET, Packet, Source, load_packet
from ...serializers.snapshots import Header, Row
from ...settings import shared_variables
from ...topics.admin import Admin
from ...topics.connection import Connection
from ...topics.deployment import ROLES, Deployment
from ...topics.settings import read_stored_settings
from .changelogs import RESTORED_KEY, Kafka, copy, cursor_in

_NEEDED = "devices-state", "devices-waiting", "iusds-state", "trainer-state", "models", "examples", "training"


def save(connection: Connection, deployment: Deployment, path: Path, show: Callable[[float], None]) -> None:
    admin = Admin(connection)
    kafka = Kafka(connection, deployment, admin, admin.describe(deployment.own_topics))
    if any(deployment.topic(kind) not in kafka.topics for kind in (*_NEEDED, "by-device")):
        raise CollstreamError(f"no worker has run as {deployment.name} on this cluster; see --name")
    stored = read_stored_settings(admin, connection, deployment)
    variables = stored.variables or shared_variables(*Options.from_environment(os.environ).groups, deployment)
    settings = {**variables, **stored.changes}
    partitions = kafka.topics[deployment.topic("devices-state")].partitions
    header = Header(partitions, settings, None, admin.cluster_id or "", deployment.name, now_ms())
    with snapshots.replacing(path) as file:
        snapshots.write_snapshot(file, header, _Cut(kafka, partitions).rows(show))


class _Cut:
    """One table or partition at a time is on the temporary disk."""

    def __init__(self, kafka: Kafka, partitions: int) -> None:
        self._kafka, self._partitions = kafka, range(partitions)
        # By the kind of an owner's first changelog, and its partition.
        self._numbers: dict[str, dict[int, int]] = {}
        self._cursors: dict[tuple[str, int], Cursor | None] = {}

    def rows(self, show: Callable[[float], None]) -> Iterator[Row]:
        kafka = self._kafka
        # A worker's open transaction may hide what others have committed since. With no worker it is a restore's.
        groups = (kafka.admin.describe_group(kafka.deployment.group(agent)) for agent in ROLES)
        stopped, began_at = not any(group and group.members for group in groups), kafka.end("trainer-state")
        routed = kafka.admin.group_offsets(kafka.deployment.group("router"))
        packets_end = [kafka.end("by-device", partition) for partition in self._partitions]
        yield from self._owned(0, {"trainer-state": snapshots.TRAINER})
        yield from self._owned(0, {"iusds-state": snapshots.IUSDS})
        yield from self._owned(0, {"models": snapshots.MODELS}, committed=stopped)
        for n in self._partitions:
            tables = {"devices-state": snapshots.state_table(n), "devices-waiting": snapshots.waiting_table(n)}
            yield from self._owned(n, tables)
            show((n + 1) / len(self._partitions))
        yield from self._on_their_way(snapshots.TRAINING, "iusds-state", "trainer-state", stopped)
        yield from self._on_their_way(snapshots.EXAMPLES, "devices-state", "iusds-state", stopped)
        yield from snapshots.offset_rows(self._resume_at(routed, packets_end))
        if any(
            m.key() == RESTORED_KEY for m in kafka.between("trainer-state", 0, began_at, kafka.end("trainer-state"))
        ):
            raise CollstreamError(f"{kafka.deployment.name} was restored while it was being saved, so save it again")

    def _owned(self, partition: int, names: dict[str, str], *, committed: bool = True) -> Iterator[Row]:
        with contextlib.closing(Scratch()) as scratch:
            tables, first = {kind: scratch.table(name) for kind, name in names.items()}, next(iter(names))
            number = copy(self._kafka, partition, {**tables}, committed=committed)
            self._numbers.setdefault(first, {})[partition] = number
            self._cursors[first, partition] = cursor_in(tables[first])
            yield from (row for row in scratch.rows() if row[1] >= FIRST_STAGE_KEY)

    def _on_their_way(self, kind: str, senders: str, receiver: str, stopped: bool) -> Iterator[Row]:
        """The messages that the senders' checkpoints had committed, and the receiver's had not read."""
        kafka, numbers = self._kafka, self._numbers[senders]
        start, end = kafka.start(kind, 0, self._cursors[receiver, 0]), kafka.end(kind, committed=stopped)
        for message in kafka.between(kind, 0, start, end):
            partition, number = sender_of(message)
            if (value := message.value()) and number <= numbers.get(partition, 0):
                yield kind, (message.offset() or 0).to_bytes(8), value

    def _resume_at(self, routed: Mapping[tuple[str, int], int], packets_end: list[int]) -> dict[str, int]:
        """The router's offsets from before the cut, moved back to any message that a partition had not read."""
        kafka = self._kafka
        topics = kafka.admin.describe({topic for topic, _ in routed}) if routed else {}
        offsets = {Source(*tp, topics[tp[0]].id, "own").name: at for tp, at in routed.items() if tp[0] in topics}
        unread = itertools.chain.from_iterable(
            kafka.between("by-device", n, kafka.start("by-device", n, self._cursors["devices-state", n]), end)
            for n, end in enumerate(packets_end)
        )
        for value in (message.value() or b"" for message in unread):
            with contextlib.suppress(CorruptError):
                packet = value.startswith(PACKET.tag) and load_packet(value)
                if isinstance(packet, Packet) and packet.offsets and packet.source.name in offsets:
                    offsets[packet.source.name] = min(offsets[packet.source.name], packet.offsets[0])
        return offsets
