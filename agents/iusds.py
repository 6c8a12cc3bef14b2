"""The IUSDS agent: from labelled examples to balanced chunks, and the fleet's online models."""

from pathlib import Path

from faust.types import StreamT

from ..pipeline.options import Options
from ..pipeline.stages.iusds import IusdsStage
from ..runtime.app import App
from ..runtime.context import WorkerContext
from ..runtime.inputs import Slice
from ..runtime.scheduler import RoundRobin
from ..runtime.tasks import PartitionTasks
from .pacing import has_barrier


def iusds_app(context: WorkerContext, options: Options, folder: Path) -> App:
    app = App(context, "iusds", [context.deployment.topic("examples")], folder)
    app.scheduler = RoundRobin(batch_bytes=32 << 10)
    app.handler = tasks = PartitionTasks(
        app, [app.raw_table("iusds-state")], lambda _, t: IusdsStage(options, t, context.counters)
    )

    @app.agent(app.source)
    async def balance(stream: StreamT[Slice]) -> None:
        async for batch in app.batches(stream):
            context.producer.send(tasks.process(batch))
            if has_barrier(batch):
                tasks.held[batch.input.tp].hurry()

    return app
