"""Keeps a backlog from outrunning the fleet's models, so that a start from history ends where the backtest does.

Models are shared at checkpoints, and a backlog can put years of labels between two of those. So whenever the labels
have grown by some share, a round shares them early: the devices checkpoint, IUSDS and the trainer follow at once, and
the new models are read. The shares are geometric, so a deployment has a few dozen rounds in its life.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Sequence

from ..errors import CollstreamError
from ..pipeline.devices.model_cache import ModelCache
from ..pipeline.stages.protocol import Output
from ..runtime.broadcast import Follower
from ..runtime.context import WorkerContext
from ..runtime.fetcher import MAX_FETCHED_BYTES
from ..runtime.inputs import Input, MessageBatch, Slice
from ..runtime.merge import Merge
from ..runtime.scheduler import RoundRobin
from ..runtime.tasks import PartitionTasks
from ..topics.groups import GroupProgress

log = logging.getLogger(__name__)

MAX_ROUND_SECONDS = 10
# The labels that the models may lack, over those that they have. Past so many records it grows as their square.
_MIN_LAG, _MAX_LAG, _YOUNG_RECORDS = 0.1, 2.0, 29_000
# Until that is at its most, a slice is about a hundredth of what the deployment has seen.
_MIN_SLICE_BYTES, _SLICE_BYTES_PER_RECORD, _MAX_BATCH_BYTES = 16 << 10, 4, 2 << 20
_LOOK_SECONDS = 0.01
# Live traffic leaves less than this waiting in a partition.
_BACKLOG_PACKETS, _BACKLOG_BYTES = 4, 8 << 10

# On the examples topic, a message with no value asks IUSDS to checkpoint once it has read so far.
_BARRIER = Output("examples", [None], [None], partition=0)


def has_barrier(batch: MessageBatch) -> bool:
    return None in batch.values()


def forest_is_due(trained_offset: int, offset: int) -> bool:
    """Whether the training topic has grown so much that the trainer does not rest, and a round waits for it."""
    return offset > 1.1 * trained_offset


class Pacer:
    """The devices agent's scheduler. While a round is overdue, it serves only the partitions that have no backlog."""

    def __init__(
        self, context: WorkerContext, tasks: PartitionTasks, model_cache: ModelCache, models: Follower
    ) -> None:
        self._context, self._tasks, self._model_cache, self._models = context, tasks, model_cache, models
        self._merge, self._turns = Merge(_MAX_BATCH_BYTES), RoundRobin(_MAX_BATCH_BYTES)
        self._progress = {
            agent: GroupProgress(context.connection, context.deployment.group(agent), context.deployment.topic(kind))
            for agent, kind in (("iusds", "examples"), ("trainer", "training"))
        }
        self._first_input_at = 0.0
        self._round: asyncio.Task[None] | None = None
        self._shared_labels = 0  # This worker's count when the last finished round began.
        self._patient = True  # Not after a round has failed, until one succeeds.

    def next_slice(self, inputs: Sequence[Input]) -> Slice:
        if not inputs:
            return []
        counters, fleet = self._context.counters, self._model_cache.shared.fleet
        share = len(self._tasks.held) / self._context.deployment.partitions
        known = max(self._shared_labels / share, float(fleet.counts.sum()) if fleet else 0)
        # After a restart, only the fleet's count of labels, which fades, tells of the records before.
        records = max(counters["records_total",] / share, 2 * known)
        lag = min(_MIN_LAG * max(records / _YOUNG_RECORDS, 1) ** 2, _MAX_LAG)
        new = (counters["labels_total",] - self._shared_labels) / share
        if not self._round and new > known * min(lag, 1):
            self._round = self._context.tasks.spawn(self._run_round(counters["labels_total",]))
        backlog = [input for input in inputs if _has_backlog(input)]
        live = [input for input in inputs if input not in backlog]
        batches = longest_waiting(self._turns.next_slice(live))
        if not backlog or (self._round and self._patient and new > known * lag):
            return batches
        if lag < _MAX_LAG:
            slice_bytes = max(_SLICE_BYTES_PER_RECORD * records * share, _MIN_SLICE_BYTES)
            counts = self._in_step(backlog, slice_bytes, len(inputs))
        else:
            counts = _in_proportion(backlog)
        return batches + [MessageBatch(input, count) for input, count in counts.items() if count]

    def _in_step(self, backlog: Sequence[Input], slice_bytes: float, ready: int) -> dict[Input, int]:
        """A young deployment's partitions go through a backlog together, in the order in which it was routed."""
        self._first_input_at = self._first_input_at or time.monotonic()
        if ready < len(self._tasks.held) and time.monotonic() < self._first_input_at + MAX_ROUND_SECONDS:
            return {}
        size = slice_bytes * sum(len(i.messages) for i in backlog) / (sum(i.size_bytes for i in backlog) or 1)
        return self._merge.earliest(backlog, max(int(size), len(backlog)))

    async def _run_round(self, labels: int) -> None:
        try:
            async with asyncio.timeout(MAX_ROUND_SECONDS):
                self._patient = await self._share_models()
        except (CollstreamError, TimeoutError):
            if self._patient:
                log.warning("The fleet's models are late, so a backlog goes on without waiting for them")
            self._patient = False
        self._shared_labels, self._round = labels, None

    async def _share_models(self) -> bool:
        """Returns False, at once, if no worker runs IUSDS."""
        admin, deployment = self._context.admin, self._context.deployment

        async def is_running(agent: str) -> bool:
            return await asyncio.to_thread(admin.has_members, deployment.group(agent))

        async def end_of(kind: str) -> int:
            tp = deployment.topic(kind), 0
            return (await asyncio.to_thread(admin.end_offsets, [tp], committed=False))[tp]

        async def wait_until(agent: str, done: Callable[[int], bool]) -> None:
            while not done(await asyncio.to_thread(self._progress[agent].offset)):
                await asyncio.sleep(_LOOK_SECONDS)

        if not await is_running("iusds"):
            return False
        await self._tasks.checkpoint()
        examples_end = await end_of("examples")
        self._context.producer.send([_BARRIER])
        await wait_until("iusds", lambda offset: offset > examples_end)
        if await is_running("trainer"):
            chunks_end = await end_of("training") - 1  # A transaction's marker follows the last chunk.
            await wait_until("trainer", lambda offset: not forest_is_due(offset, chunks_end))
        models_end = await end_of("models")
        while self._models.offset < models_end:
            await asyncio.sleep(_LOOK_SECONDS)
        return True


def is_congested(inputs: Collection[Input]) -> bool:
    """Whether the devices agent has fetched a full batch for each of its partitions, on average."""
    return sum(input.size_bytes for input in inputs) > min(len(inputs) * _MAX_BATCH_BYTES, MAX_FETCHED_BYTES / 2)


def longest_waiting(batches: Slice) -> Slice:
    """The large batches, and the third of the small ones that have waited longest.

    A small batch costs much the same whatever it holds, so it is best cut late, when more has been fetched.
    """
    small = sorted(
        (each for each in batches if each.input.size_bytes < _BACKLOG_BYTES), key=lambda b: b.input.emptied_at
    )
    return [each for each in batches if each.input.size_bytes >= _BACKLOG_BYTES] + small[: math.ceil(len(small) / 3)]


def _in_proportion(backlog: Sequence[Input]) -> dict[Input, int]:
    """Shares by which the backlogs end together, so that the last labels are the whole fleet's. None is starved."""
    left_bytes = {
        input: input.size_bytes / len(input.messages) * (max(input.known_end or 0, input.fetched) - input.cursor)
        for input in backlog
        if input.messages
    }
    most_bytes = max(left_bytes.values(), default=0)
    return {i: i.count_within(int(_MAX_BATCH_BYTES * max(left / most_bytes, 0.25))) for i, left in left_bytes.items()}


def _has_backlog(input: Input) -> bool:
    return input.has_unfetched or (len(input.messages) >= _BACKLOG_PACKETS and input.size_bytes >= _BACKLOG_BYTES)
