"""The devices agent: answers records, joins their labels, and learns."""

import asyncio
import itertools
import time
from pathlib import Path
from typing import cast

from faust.types import StreamT

from ..pipeline.devices.model_cache import ModelCache
from ..pipeline.monitoring.health import InputHealth
from ..pipeline.overlap import run_overlapped
from ..pipeline.stages.devices import DevicesStage
from ..pipeline.stages.protocol import KeyValueStore
from ..runtime.app import App
from ..runtime.broadcast import Follower
from ..runtime.context import WorkerContext
from ..runtime.inputs import MessageBatch, Slice
from ..runtime.tasks import PartitionTasks
from .pacing import Pacer
from .settings import LiveOptions
from .shortcut import Shortcut

_REVIEW_SECONDS, _MAX_REVIEW_SHARE = 2, 0.005  # Reviews of wide records take longer, and so come less often.
# Two threads share a turn's batches, and one of them idles at each end of it. So turns are long under a backlog.
_TURN_SECONDS = 1.0
# The kernels of a smaller batch are over too soon to repay a change of threads.
_MIN_OVERLAPPED_BYTES = 64 << 10


def devices_app(
    context: WorkerContext,
    live: LiveOptions,
    folder: Path,
    model_cache: ModelCache,
    models: Follower,
    health: InputHealth,
) -> tuple[App, Shortcut]:
    """The app, and the way to it for this worker's router."""
    deployment = context.deployment
    app = App(context, "devices", [deployment.topic("by-device")], folder)
    shortcut = Shortcut(deployment.topic("by-device"), app.inputs)

    def make_stage(partition: int, state: KeyValueStore, waiting: KeyValueStore) -> DevicesStage:
        partitions = deployment.partitions
        return DevicesStage(live.options, partition, partitions, state, waiting, model_cache, context.counters)

    app.handler = tasks = PartitionTasks(
        app, [app.raw_table("devices-state"), app.raw_table("devices-waiting")], make_stage
    )
    app.scheduler = Pacer(context, tasks, model_cache, models)

    async def review_input() -> None:
        seconds = 0.0
        while True:
            await asyncio.sleep(max(_REVIEW_SECONDS, seconds / _MAX_REVIEW_SHARE))
            began, stages = time.thread_time(), [task.stage for task in tasks.held.values()]
            health.review([stage.profiler for stage in stages if isinstance(stage, DevicesStage)], model_cache.shared)
            seconds = time.thread_time() - began

    context.tasks.spawn(review_input())

    def handle(batch: MessageBatch) -> None:
        task = tasks.held[batch.input.tp]
        if stage := cast(DevicesStage | None, task.stage):
            stage.use(live.options)  # The router's heartbeats bring a batch every second.
        # Devices are placed as Java places keys. So in a topic of the same width all of these answers share a
        # partition, and naming it halves the cost of sending them.
        alike = context.cluster.topics[deployment.topic("predictions")].partitions == deployment.partitions
        context.producer.send(
            output._replace(partition=batch.input.tp.partition) if alike and output.topic == "predictions" else output
            for output in tasks.process(batch, shortcut.read)
        )
        if stage and stage.alarms.has_news:
            task.hurry_soon()  # Alarms leave only with a checkpoint.

    @app.agent(app.source)
    async def answer(stream: StreamT[Slice]) -> None:
        async for turn in app.turns(stream, _TURN_SECONDS):
            for batch in turn:
                if batch.size_bytes() < _MIN_OVERLAPPED_BYTES:
                    handle(batch)
                else:
                    run_overlapped(handle, itertools.chain([batch], turn))

    return app, shortcut
