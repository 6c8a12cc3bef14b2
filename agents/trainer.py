"""The trainer agent: from balanced chunks to the fleet's forest."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import cast

from faust.types import StreamT

from ..pipeline.stages.trainer import TrainerStage
from ..runtime.app import App
from ..runtime.context import WorkerContext
from ..runtime.inputs import Slice
from ..runtime.scheduler import RoundRobin
from ..runtime.tasks import PartitionTasks

# Under a flood of chunks, training takes this share of a core.
_TRAINING_SHARE = 0.05
_LOOK_SECONDS, _MAX_REST_SECONDS = 0.2, 60


def trainer_app(context: WorkerContext, folder: Path) -> App:
    app = App(context, "trainer", [context.deployment.topic("training")], folder, RoundRobin(batch_bytes=32 << 10))
    app.handler = tasks = PartitionTasks(
        app, [app.raw_table("trainer-state")], lambda _, t: TrainerStage(t, context.counters)
    )

    @app.agent(app.source)
    async def gather(stream: StreamT[Slice]) -> None:
        async for batch in app.batches(stream):
            context.producer.send(tasks.process(batch))

    async def train() -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            for task in list(tasks.held.values()):
                if (stage := cast(TrainerStage | None, task.stage)) and (job := stage.due()):
                    model, cpu_seconds = await asyncio.to_thread(_timed, job)
                    stage.finish(model)  # If the partition was lost meanwhile, this stage is never saved.
                    task.hurry()
                    await asyncio.sleep(min(cpu_seconds / _TRAINING_SHARE - cpu_seconds, _MAX_REST_SECONDS))

    context.tasks.spawn(train())
    return app


def _timed(job: Callable[[], bytes]) -> tuple[bytes, float]:
    began = time.thread_time()
    return job(), time.thread_time() - began
