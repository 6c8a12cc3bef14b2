"""The IUSDS agent: from labelled examples to balanced chunks, and the fleet's online models."""

from pathlib import Path

from faust.types import StreamT

from ..pipeline.options import Options
from ..pipeline.stages.iusds import IusdsStage
from ..runtime.app import App
from ..runtime.batches import Batch
from ..runtime.context import WorkerContext
from ..runtime.tasks import PartitionTasks


def iusds_app(host: WorkerContext, options: Options, folder: Path) -> App:
    app = App(host, "iusds", folder, batch_bytes=32 << 10)
    app.duty = leases = PartitionTasks(
        app, [app.raw_table("iusds-state")], lambda _, t: IusdsStage(options, t, host.counters)
    )

    @app.agent(app.raw_topic(host.deployment.topic("examples")))
    async def balance(stream: StreamT[Batch]) -> None:
        async for batch in app.batches(stream):
            host.outbox.send(leases.process(batch))

    return app
