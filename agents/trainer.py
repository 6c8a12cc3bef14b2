"""The trainer agent: from balanced chunks to the fleet's forest."""

import asyncio
import time
from collections.abc import Callable
from pathlib import Path
from typing import cast

from faust.types import StreamT

from ..pipeline.stages.trainer import TrainerStage
from ..runtime.app import App
from ..runtime.batches import Batch
from ..runtime.context import WorkerContext
from ..runtime.tasks import PartitionTasks

# Under a flood of chunks, training takes this share of a core.
_TRAINING_SHARE = 0.05
_LOOK_SECONDS, _MAX_REST_SECONDS = 0.2, 60


def trainer_app(host: WorkerContext, folder: Path) -> App:
    app = App(host, "trainer", folder, batch_bytes=32 << 10)
    app.duty = leases = PartitionTasks(
        app, [app.raw_table("trainer-state")], lambda _, t: TrainerStage(t, host.counters)
    )

    @app.agent(app.raw_topic(host.deployment.topic("training")))
    async def gather(stream: StreamT[Batch]) -> None:
        async for batch in app.batches(stream):
            host.outbox.send(leases.process(batch))

    async def train() -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            for lease in list(leases.held.values()):
                if (stage := cast(TrainerStage | None, lease.stage)) and (job := stage.due()):
                    model, cpu_seconds = await asyncio.to_thread(_timed, job)
                    stage.finish(model)  # If the lease was lost meanwhile, this stage is never saved.
                    lease.hurry()
                    await asyncio.sleep(min(cpu_seconds / _TRAINING_SHARE - cpu_seconds, _MAX_REST_SECONDS))

    host.tasks.spawn(train())
    return app


def _timed(job: Callable[[], bytes]) -> tuple[bytes, float]:
    began = time.thread_time()
    return job(), time.thread_time() - began
