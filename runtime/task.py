"""The task that owns one partition of an agent with state."""

import asyncio
import contextlib
import gc
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from faust.types import TP

from ..errors import CorruptError, NewerVersionError, UnavailableError
from ..pipeline.stages.protocol import Output, Stage
from ..serializers.bookmarks import Cursor, load_checkpoint, load_cursor
from ..topics.trouble import UnreachableError
from .app import App
from .checkpoint import TaskState, checkpoint
from .context import now_ms
from .inputs import Input
from .options import BACKLOG_GAP_PERIODS, MIN_GAP_PERIODS
from .restore import restore
from .split_keys import SplitKeys
from .store import DamagedError, Database
from .table import CLAIM_KEY, CURSOR_KEY
from .transactions import Committer, LostError

log = logging.getLogger(__name__)
_PASSING = (LostError, DamagedError, UnreachableError, UnavailableError)
_LAST_CHECKPOINT_SECONDS, _MAX_BACKOFF_SECONDS = 10, 10
_UPGRADE_CHECKPOINT_BYTES = 8 << 20
# An early checkpoint begins at least this long after the last began, and so many times as long as one takes.
_MIN_REST_SECONDS, _REST_PER_SECOND_SPENT = 0.25, 10
_BACKLOG_BYTES = 512 << 10  # A batch of this size shows a backlog.

MakeStage = Callable[..., Stage]  # Takes the partition's number, and then its tables.


class PartitionTask:
    """Restores, then checkpoints on a timer. A failure drops all that is in memory, and it starts over from Kafka."""

    def __init__(self, app: App, tp: TP, databases: Sequence[Database], make_stage: MakeStage) -> None:
        self._app, self._context, self._tp = app, app.context, tp
        self._databases, self._make_stage = databases, make_stage
        # One thread does all that blocks, so an abandoned step always ends before the next begins.
        self._thread = ThreadPoolExecutor(1, f"{app.agent_name}-{tp.partition}")
        self._state: TaskState | None = None
        self._input: Input | None = None  # Set while it is serving.
        self._task: asyncio.Task[None] | None = None
        self._due = asyncio.Event()
        self._rested_at = self._last_seconds = 0.0  # When an early checkpoint may begin, and how long the last took.
        self._began_at = -math.inf  # Of the last checkpoint.
        self._early: asyncio.TimerHandle | None = None
        self._waiters: list[asyncio.Event] = []  # For the next checkpoint.
        self._ending = self._has_backlog = False
        self._fault: Exception | None = None

    @property
    def stage(self) -> Stage | None:
        return self._state.stage if self._state and self._input and not self._fault else None

    def start(self) -> None:
        self._ending = False
        self._task = self._context.tasks.spawn(self._run())

    async def finish(self) -> None:
        """Checkpoint for the last time, and drop the state."""
        if task := self._task:
            self._app.inputs.pop(self._tp, None)
            self._ending = True
            self._due.set()
            if self._input:
                await asyncio.wait([task], timeout=_LAST_CHECKPOINT_SECONDS)
            task.cancel()
            await asyncio.wait([task])
            self._drop()

    def _drop(self, *, wipe: bool = False) -> None:
        self._app.inputs.pop(self._tp, None)
        doomed, self._state, self._input, self._fault = [self._state], None, None, None
        self._wake(len(self._waiters))
        self._thread.submit(self._discard, doomed, wipe)

    def _wake(self, count: int) -> None:
        for _ in range(count):
            self._waiters.pop(0).set()

    def _discard(self, doomed: list[TaskState | None], wipe: bool) -> None:
        """Off the event loop, since closing a producer can take a while."""
        if doomed.pop():
            gc.collect()  # A stage may be gigabytes in a cycle, and full collections are otherwise rare.
        for database in self._databases:
            database.wipe() if wipe else database.close()

    def hurry(self) -> None:
        """Checkpoint without waiting for the timer."""
        self._due.set()

    def hurry_soon(self) -> None:
        """The same, but seldom enough that asking after every batch costs little."""
        self._early = self._early or self._app.loop.call_later(self._rested_at - time.monotonic(), self.hurry)

    async def checkpoint(self) -> None:
        """Hurry, and wait until that checkpoint has ended, well or not."""
        if self._input:
            self._waiters.append(ended := asyncio.Event())
            self.hurry()
            await ended.wait()

    def process(self, values: Sequence[bytes], max_unsaved_bytes: int) -> list[Output]:
        assert self._state and self._input
        try:
            outputs = self._state.stage.process(values) if values or self._input.behind else []
        except Exception as error:  # Half a batch may have been applied, so this state must never be saved.
            del self._app.inputs[self._tp]
            self._fault = error
            self.hurry()
            return []
        self._input.behind, self._has_backlog = self._state.stage.behind, sum(map(len, values)) >= _BACKLOG_BYTES
        if self._state.unsaved_bytes() > max_unsaved_bytes:
            self._input.held_until = math.inf
            self.hurry()
        return outputs

    async def _run(self) -> None:
        backoff_seconds = 0.25
        while not self._ending:
            began = time.monotonic()
            try:
                await self._serve(await self._acquire())
                return
            except _PASSING as error:
                log.warning("Starting partition %d of %s over: %s", self._tp.partition, self._app.agent_name, error)
                damaged = isinstance(error, DamagedError)
            except (CorruptError, NewerVersionError) as error:
                raise type(error)(f"partition {self._tp.partition} of {self._app.agent_name}: {error}") from None
            self._drop(wipe=damaged)
            brief = time.monotonic() < began + 6 * _MAX_BACKOFF_SECONDS
            backoff_seconds = min(1.5 * backoff_seconds, _MAX_BACKOFF_SECONDS) if brief else 0.25
            await asyncio.sleep(0 if self._ending else backoff_seconds)

    async def _acquire(self) -> TaskState:
        await self._app.member.confirm(self._tp)  # Or a worker that was frozen would fence the rightful owner.
        abandoned = threading.Event()
        try:
            state = await asyncio.get_running_loop().run_in_executor(self._thread, self._restore, abandoned)
        finally:
            abandoned.set()
        self._state = state
        return state

    def _restore(self, abandoned: threading.Event) -> TaskState:
        context, partition, began = self._context, self._tp.partition, time.monotonic()

        def progress() -> None:
            if abandoned.is_set():
                raise LostError("the partition was revoked")
            if time.monotonic() > began + 1:  # Starting over again and again is no progress.
                self._app.loop.call_soon_threadsafe(self._app.note_progress, self._tp)

        progress()
        committer = Committer(context, self._app.conf.id, partition)
        committer.begin({database.changelog: {CLAIM_KEY: b""} for database in self._databases})
        claims = committer.commit()
        tables = [restore(context, database, claims[database.changelog], progress) for database in self._databases]
        row = tables[0].get(CURSOR_KEY)
        cursor, number = (load_cursor(row), load_checkpoint(row)) if row else (None, 0)
        stage = self._make_stage(partition, *tables)
        state = TaskState(committer, tables, SplitKeys(context, tables[0]), stage, cursor, now_ms(), number)
        log.info("Restored partition %d of %s in %.1f s", partition, self._app.agent_name, time.monotonic() - began)
        return state

    async def _serve(self, state: TaskState) -> None:
        context, tp = self._context, self._tp
        topic_id = context.cluster.topics[tp.topic].id
        known = state.cursor if state.cursor and state.cursor.topic_id == topic_id else None
        offset = known.offset if known else (await asyncio.to_thread(context.admin.first_offsets, [tp]))[tp]
        await self._upgrade(state, Cursor(topic_id, offset))
        self._input = input = self._app.fetcher.read_from(tp, offset, topic_id)
        last = False
        while not last:
            input.behind = state.stage.behind
            await self._wait_until_due()
            if self._fault:
                raise self._fault
            self._due.clear()
            last, input.held_until, cursor = self._ending, 0.0, Cursor(topic_id, input.cursor)
            waiting = len(self._waiters)
            await self._checkpoint(state, cursor)
            self._app.note_safe(input, cursor.offset)
            self._wake(waiting)
        for database in self._databases:
            await asyncio.get_running_loop().run_in_executor(self._thread, database.flush)
        self._input = None

    async def _upgrade(self, state: TaskState, cursor: Cursor) -> None:
        """Let the stage move an earlier release's rows before it reads, over as many checkpoints as that takes."""
        while state.stage.upgrading:
            self._context.producer.send(state.stage.process([]))
            if state.unsaved_bytes() > _UPGRADE_CHECKPOINT_BYTES:
                await self._checkpoint(state, cursor)
                self._app.note_progress(self._tp)
            await asyncio.sleep(0)

    async def _wait_until_due(self) -> None:
        """Partitions take turns, so that no one pause is long. A turn that comes too soon after the last is passed."""
        period_seconds = self._context.options.checkpoint_seconds
        turn = self._tp.partition / self._context.deployment.partitions
        while not self._due.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    period_seconds - (time.monotonic() - turn * period_seconds) % period_seconds
                ):
                    await self._due.wait()
            gap_periods = BACKLOG_GAP_PERIODS if self._has_backlog else MIN_GAP_PERIODS
            if time.monotonic() > self._began_at + period_seconds * gap_periods:
                return

    async def _checkpoint(self, state: TaskState, cursor: Cursor) -> None:
        counters, agent, began = self._context.counters, self._app.agent_name, time.monotonic()
        self._began_at = began
        if self._early:
            self._early.cancel()
        self._early, self._rested_at = None, began + max(_MIN_REST_SECONDS, _REST_PER_SECOND_SPENT * self._last_seconds)
        try:
            committed = await checkpoint(state, cursor, self._context.producer, self._thread)
        except _PASSING:
            counters["checkpoints_total", agent, "failed"] += 1
            raise
        counters["checkpoints_total", agent, "ok"] += committed
        self._last_seconds = time.monotonic() - began
        counters["checkpoint_seconds_total", agent] += self._last_seconds  # pyright: ignore[reportArgumentType]
