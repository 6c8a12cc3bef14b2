"""What the agents of one worker process share."""

import asyncio
import logging
import time
from collections.abc import Collection, Coroutine
from typing import Any

from ..errors import CollstreamError
from ..pipeline.stages.protocol import Counters
from ..topics.admin import Admin, Cluster, TopicInfo
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from .options import WorkerOptions
from .producer import OutputProducer

log = logging.getLogger(__name__)
_SURVEY_SECONDS = 2.0


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Tasks:
    """Background work whose first exception ends the worker. Nothing is restarted: that is how batches count twice."""

    def __init__(self) -> None:
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self.stopping = False  # A signal has come.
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
        self.producer = OutputProducer(connection, deployment, cluster.max_message_bytes)
        self.admin = Admin(connection)
        self._surveyed_at = dict.fromkeys(cluster.topics, time.monotonic())
        self._missing: set[str] = set()
        # The others may be made again under a running worker.
        outward = {*deployment.sources, *map(deployment.topic, ("predictions", "alarms", "dead-letters"))}
        self._internal = cluster.topics.keys() - outward
        self.reaches_kafka = True
        self.tasks.spawn(self.producer.pump())
        self.tasks.spawn(self._keep_surveying())

    async def survey(self, topics: Collection[str] = ()) -> bool:
        """Bring `cluster.topics` up to date, or these of them, if Kafka answers."""
        asked_at, known = time.monotonic(), self.cluster.topics
        try:
            found = await asyncio.to_thread(self.admin.describe, topics := list(topics or known))
        except CollstreamError as error:
            log.warning("Waiting for Kafka: %s", error)
            self.reaches_kafka = False
            return False
        for topic in topics:
            if asked_at >= self._surveyed_at[topic]:  # Or a later survey has answered sooner.
                self._note_topic(topic, found.get(topic))
                self._surveyed_at[topic] = asked_at
        self.reaches_kafka = True
        return True

    def _note_topic(self, topic: str, found: TopicInfo | None) -> None:
        if found is None:
            if topic not in self._missing:
                log.warning("Topic %s no longer exists", topic)
            self._missing.add(topic)
        elif topic in self._internal and found.id != self.cluster.topics[topic].id:
            error = CollstreamError(f"topic {topic} was deleted and made again under a running worker; start it again")
            self.tasks.fail(error)
            raise error
        else:
            self._missing.discard(topic)
            self.cluster.topics[topic] = found

    async def check_topic_ids(self, topics: Collection[str], since: float) -> None:
        """Wait until these topics have been surveyed since this time, by `time.monotonic`."""
        while due := [topic for topic in topics if self._surveyed_at[topic] < since]:
            if not await self.survey(due):
                await asyncio.sleep(0.5)

    async def _keep_surveying(self) -> None:
        while True:
            await asyncio.sleep(_SURVEY_SECONDS)
            await self.survey()
