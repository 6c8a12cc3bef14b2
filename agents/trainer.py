"""The trainer agent: from chunks to the fleet's forest, boosted trees and anomaly model."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import cast

from faust.types import StreamT

from ..learning.models.boosting.library import load_lightgbm
from ..learning.models.registry import BOOSTED_MODELS
from ..learning.options import LearningOptions
from ..pipeline.stages.trainer import Trained, TrainerStage
from ..runtime.app import App
from ..runtime.context import WorkerContext
from ..runtime.inputs import Slice
from ..runtime.scheduler import RoundRobin
from ..runtime.tasks import PartitionTasks
from .pacing import forest_is_due

# Under a flood of chunks, training takes this share of a core.
_TRAINING_SHARE = 0.05
_LOOK_SECONDS, _MAX_REST_SECONDS = 0.05, 60


def trainer_app(context: WorkerContext, options: LearningOptions, folder: Path) -> App:
    if any(map(options.uses, BOOSTED_MODELS)):
        load_lightgbm()  # Now, so that it warns at once and its import is not taken for the cost of training.
    app = App(context, "trainer", [context.deployment.topic("training")], folder)
    app.scheduler = RoundRobin(batch_bytes=32 << 10)
    app.handler = tasks = PartitionTasks(
        app, [app.raw_table("trainer-state")], lambda _, t: TrainerStage(options, t, context.counters)
    )

    @app.agent(app.source)
    async def gather(stream: StreamT[Slice]) -> None:
        async for batch in app.batches(stream):
            context.producer.send(tasks.process(batch))

    async def train() -> None:
        trained_offset, rested_at = 0, 0.0
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            for tp, input in list(app.inputs.items()):
                task, offset = tasks.held[tp], input.cursor
                awaited = forest_is_due(trained_offset, offset) and not input.messages
                if (stage := cast(TrainerStage | None, task.stage)) and (awaited or time.monotonic() > rested_at):
                    if job := stage.due():
                        models, cpu_seconds = await asyncio.to_thread(_timed, job)
                        stage.finish(models)  # If the partition was lost meanwhile, this stage is never saved.
                        rested_at = time.monotonic() + min(cpu_seconds * (1 / _TRAINING_SHARE - 1), _MAX_REST_SECONDS)
                    if job or awaited:
                        trained_offset = offset
                        task.hurry()

    context.tasks.spawn(train())
    return app


def _timed(job: Callable[[], Trained]) -> tuple[Trained, float]:
    began = time.thread_time()
    return job(), time.thread_time() - began
