"""What the agents of one worker process share."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from typing import Any

from ..errors import CollstreamError
from ..pipeline.stages.protocol import Counters
from ..topics.admin import Admin, Cluster
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from .options import WorkerOptions
from .producer import OutputProducer

log = logging.getLogger(__name__)
SURVEY_SECONDS = 2.0
_STALL_SECONDS = 0.25


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Tasks:
    """Background work whose first exception ends the worker. Nothing is restarted: that is how batches count twice."""

    def __init__(self) -> None:
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._running: set[asyncio.Task[None]] = set()

    def fail(self, error: BaseException) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)


class WorkerContext:
    """The settings, the producer, and the topics as they are now."""

    def __init__(
        self,
        connection: Connection,
        deployment: Deployment,
        options: WorkerOptions,
        cluster: Cluster,
        counters: Counters,
        tasks: Tasks,
    ) -> None:
        self.connection, self.deployment, self.options = connection, deployment, options
        self.cluster, self.counters, self.tasks = cluster, counters, tasks
        self.outbox = OutputProducer(connection, deployment)
        self.surveyed_at = time.monotonic()
        self._admin = Admin(connection)
        self._missing: set[str] = set()
        self.tasks.spawn(self.outbox.pump())
        self.tasks.spawn(self._keep_surveying())
        self._ticked_at = self._stalled_at = time.monotonic()
        self.tasks.spawn(self._notice_stalls())

    async def survey(self) -> bool:
        """Bring `cluster.topics` up to date, if Kafka answers."""
        asked_at, known = time.monotonic(), self.cluster.topics
        try:
            found = await asyncio.to_thread(self._admin.describe, list(known))
        except CollstreamError as error:
            log.warning("Waiting for Kafka: %s", error)
            return False
        if asked_at < self.surveyed_at:  # A later survey has answered sooner.
            return True
        for topic in known.keys() - found.keys() - self._missing:
            log.warning("Topic %s no longer exists", topic)
        outward = {
            *self.deployment.sources,
            self.deployment.topic("predictions"),
            self.deployment.topic("dead-letters"),
        }
        for topic in found.keys() - outward:
            if found[topic].id != known[topic].id:
                raise CollstreamError(
                    f"topic {topic} was deleted and made again under a running worker; start it again"
                )
        self._missing, self.surveyed_at = known.keys() - found.keys(), asked_at
        known.update(found)
        return True

    @property
    def may_have_missed_a_change(self) -> bool:
        """A running worker's fetches fail while a topic is gone. One that stood still meanwhile sees no such error."""
        now = time.monotonic()
        stalled = now > self._ticked_at + _STALL_SECONDS or self.surveyed_at < self._stalled_at
        return stalled or now > self.surveyed_at + 2 * SURVEY_SECONDS

    async def _notice_stalls(self) -> None:
        while True:
            await asyncio.sleep(_STALL_SECONDS / 4)
            before, self._ticked_at = self._ticked_at, time.monotonic()
            if self._ticked_at > before + _STALL_SECONDS:
                self._stalled_at = self._ticked_at

    async def _keep_surveying(self) -> None:
        while True:
            await asyncio.sleep(SURVEY_SECONDS)
            await self.survey()
