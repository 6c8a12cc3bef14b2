"""A worker process, from its start to its exit."""

import asyncio
import logging
import resource
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from ..pipeline.collector import collect_rarely
from ..pipeline.stages.protocol import Counters, Gauge
from ..topics.admin import ensure_topics
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from .app import App
from .context import Tasks, WorkerContext
from .options import WorkerOptions

log = logging.getLogger(__name__)

Build = Callable[[WorkerContext], Awaitable[Sequence[App]]]


class Worker:
    def __init__(
        self, connection: Connection, deployment: Deployment, options: WorkerOptions, counters: Counters
    ) -> None:
        self._connection, self._deployment, self._options, self._counters = connection, deployment, options, counters
        self._apps: Sequence[App] = ()

    def unready(self) -> list[str]:
        if not self._apps:
            return ["starting"]
        return [f"{app.agent_name} is not consuming all its partitions" for app in self._apps if not app.ready]

    def unhealthy(self) -> list[str]:
        return [f"{app.agent_name} has stopped making progress" for app in self._apps if not app.healthy]

    def gauges(self) -> Iterator[Gauge]:
        yield ("ready",), not self.unready()
        yield ("healthy",), not self.unhealthy()
        for app in self._apps:
            yield from app.gauges()

    async def run(self, build: Build) -> None:
        """Run until a signal, and then checkpoint; or until a failure, which is raised with no checkpoint."""
        tasks, signalled = Tasks(), asyncio.Event()
        # Every agent keeps a thread waiting for messages, and more wait while Kafka is away.
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        starting = tasks.spawn(self._start(build, tasks))
        await asyncio.wait([tasks.failure, asyncio.create_task(signalled.wait())], return_when=asyncio.FIRST_COMPLETED)
        starting.cancel()
        tasks.stopping = True
        if not tasks.failure.done():
            log.info("Stopping")
            await asyncio.gather(*(app.finish() for app in self._apps))
        failure = tasks.failure.result() if tasks.failure.done() else None
        await asyncio.gather(*(app.leave() for app in self._apps))
        if failure:
            raise failure

    async def _start(self, build: Build, tasks: Tasks) -> None:
        cluster = await asyncio.to_thread(ensure_topics, self._connection, self._deployment)
        self._apps = await build(
            WorkerContext(self._connection, self._deployment, self._options, cluster, self._counters, tasks)
        )
        _tune_interpreter()
        await asyncio.gather(*(app.launch() for app in self._apps))
        while self.unready():
            await asyncio.sleep(0.1)
        log.info("Ready")


def _tune_interpreter() -> None:
    collect_rarely()
    # The event loop gives up the interpreter's lock at every system call, and waits this long to have it back.
    sys.setswitchinterval(0.0002)
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if most_files == resource.RLIM_INFINITY else most_files
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(files, wanted), most_files))
