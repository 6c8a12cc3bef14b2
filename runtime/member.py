"""An agent's place in its consumer group: its partitions, how far it has come in each, and whether it moves."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from faust.types import TP

from ..errors import CollstreamError
from .batches import Input
from .context import now_ms

if TYPE_CHECKING:
    from .app import App

log = logging.getLogger(__name__)
_DENIED = (
    errors.GroupAuthorizationFailedError,
    errors.TopicAuthorizationFailedError,
    errors.InvalidSessionTimeoutError,
)
_REBALANCE_SECONDS, _COMMIT_SECONDS = 30, 3


@ConsumerRebalanceListener.register
class Member:
    kafka: Any  # An AIOKafkaConsumer, of which much is private.

    def __init__(self, app: "App") -> None:
        self._app, self._host = app, app.host
        self.assigned: set[TP] = set()
        self.settled = False  # In the group, with no rebalance under way.
        self.inputs: dict[TP, Input] = {}
        self.disturbed = False
        self._progress_at: dict[TP | None, float] = {None: time.monotonic()}  # None is the membership itself.
        self._committed: dict[TP, OffsetAndMetadata] = {}

    async def start(self) -> None:
        app, connection, session_seconds = self._app, self._host.connection, self._host.options.session_seconds
        self.kafka = AIOKafkaConsumer(
            bootstrap_servers=connection.addresses,  # pyright: ignore[reportArgumentType]
            security_protocol=connection.protocol,
            ssl_context=connection.ssl_context(),
            sasl_mechanism=connection.sasl_mechanism,
            sasl_plain_username=connection.sasl_username,
            sasl_plain_password=connection.sasl_password,
            client_id="collstream",
            group_id=app.conf.id,
            # Faust's assignor leaves partitions where their state is.
            partition_assignment_strategy=[app.assignor if app.tables else RoundRobinPartitionAssignor],
            session_timeout_ms=int(1000 * session_seconds),
            heartbeat_interval_ms=1000,
            rebalance_timeout_ms=1000 * _REBALANCE_SECONDS,
            request_timeout_ms=1000 * (_REBALANCE_SECONDS + 10),
            metadata_max_age_ms=5000,  # How soon added partitions are noticed.
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_bytes=16 << 20,
        )
        try:
            await self.kafka.start()
        except errors.KafkaError as error:
            raise CollstreamError(f"cannot connect to Kafka at {connection.brokers}: {error}") from None
        client = self.kafka._client
        refresh = client.force_metadata_update

        def disturb() -> Any:
            self.disturbed = True
            return refresh()

        client.force_metadata_update = disturb
        self._host.tasks.spawn(self._watch_ends())
        self._host.tasks.spawn(self._keep_committing())

    def join(self, topics: set[str]) -> None:
        self.kafka.subscribe(topics, listener=self)

    async def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.settled = False
        await self._host.tasks.spawn(self._app.let_go())

    async def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        for tp in assigned:  # Given no position, aiokafka would go by the group's offsets.
            self.kafka.seek(tp, 0)
            self.kafka.pause(tp)
        self.assigned, self.settled, self.disturbed = {TP(*tp) for tp in assigned}, True, True
        self._progress_at = {tp: self._progress_at.get(tp, time.monotonic()) for tp in (None, *self.assigned)}
        self._committed.clear()
        await self._host.tasks.spawn(self._app.take_up(self.assigned))

    async def confirm(self) -> None:
        """Wait until the coordinator says that the assignment stands. A worker that was frozen cannot know."""
        coordinator = self.kafka._coordinator
        while not (self.settled and await coordinator._do_heartbeat() and not coordinator._rejoin_needed_fut.done()):
            await asyncio.sleep(0.5)

    def raise_errors(self) -> None:
        """aiokafka parks its coordinator until someone asks, so a worker could live on and consume nothing."""
        coordinator = self.kafka._coordinator
        try:
            coordinator.check_errors()
        except _DENIED as error:
            raise CollstreamError(f"cannot consume in group {coordinator.group_id}: {error}") from None
        except errors.KafkaError as error:
            if coordinator._coordination_task.done():
                raise
            log.warning("Group %s: %s", coordinator.group_id, error)
        if self.kafka._fetcher.error_future.done():
            self.kafka._fetcher.error_future.result()

    async def first_offsets(self, tps: Iterable[TP]) -> dict[TP, int]:
        found = await self.kafka.beginning_offsets([TopicPartition(*tp) for tp in tps])
        return {TP(*tp): offset for tp, offset in found.items()}

    async def group_offsets(self, tps: Iterable[TP]) -> dict[TP, int]:
        """The offsets that the group has committed, less those of topics that have since been made again."""
        found = await self.kafka._coordinator.fetch_committed_offsets([TopicPartition(*tp) for tp in tps])
        topics = self._host.cluster.topics
        return {
            TP(*tp): offset
            for tp, (offset, note) in found.items()
            if not note or note == self._note(topics[tp.topic].id)  # Kafka's own tools leave no note.
        }

    def _note(self, topic_id: str) -> str:
        """An offset holds only while both its topic and the one that it was passed on to are the same."""
        return f"{topic_id} {self._host.cluster.topics[self._host.deployment.topic('by-device')].id}"

    def read_from(self, tp: TP, offset: int, topic_id: str) -> Input:
        self.kafka.seek(TopicPartition(*tp), offset)
        self.kafka.resume(TopicPartition(*tp))
        self.inputs[tp] = Input(tp, topic_id, offset)
        return self.inputs[tp]

    def secure(self, input: Input, offset: int) -> None:
        """Note that what comes before `offset` would now survive a crash."""
        if offset > input.safe >= 0 or (offset >= input.end and input.caught_up_ms):
            self.note_progress(input.tp)
        input.safe = offset

    def note_progress(self, tp: TP | None) -> None:
        if tp in self._progress_at:
            self._progress_at[tp] = time.monotonic()

    @property
    def stalled_seconds(self) -> float:
        return time.monotonic() - min(self._progress_at.values())

    async def commit(self, inputs: Iterable[Input]) -> None:
        """Tell the group of the safe offsets. A failure costs only some repeated reading, or a stale lag figure."""
        safe = {i.tp: OffsetAndMetadata(i.safe, self._note(i.topic_id)) for i in inputs if i.safe >= 0}
        if news := {TopicPartition(*tp): new for tp, new in safe.items() if self._committed.get(tp) != new}:
            with contextlib.suppress(errors.KafkaError, TimeoutError):
                # One try. The public call retries behind a shield, and leaves stray exceptions when it is cut short.
                await asyncio.wait_for(self.kafka._coordinator._do_commit_offsets(None, news), _COMMIT_SECONDS)
                self._committed |= safe

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self.commit(list(self.inputs.values()))

    async def _watch_ends(self) -> None:
        while True:
            await asyncio.sleep(1)
            asked_ms, inputs = now_ms(), {TopicPartition(*tp): input for tp, input in self.inputs.items()}
            with contextlib.suppress(errors.KafkaError):
                for tp, end in (await self.kafka.end_offsets(list(inputs))).items():
                    inputs[tp].note_end(end, asked_ms)
                if self.settled and self.kafka._coordinator.coordinator_id is not None:
                    self.note_progress(None)
