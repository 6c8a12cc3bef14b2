"""The router agent: from the input topics to by-device."""

import asyncio
import logging
from pathlib import Path
from typing import cast

from faust.types import StreamT

from ..errors import UnavailableError
from ..pipeline.options import Options
from ..pipeline.stages.router import Router
from ..runtime.app import App
from ..runtime.context import WorkerContext, now_ms
from ..runtime.inputs import Slice
from ..runtime.relay import Relay
from ..runtime.scheduler import RoundRobin
from ..serializers.inputs.reader import Decoding
from ..serializers.packets import Kind, Source

log = logging.getLogger(__name__)
_RETRY_SECONDS = 2


def router_app(context: WorkerContext, options: Options, folder: Path, decoding: Decoding) -> App:
    kinds = context.deployment.sources
    app = App(context, "router", list(kinds), folder, RoundRobin(batch_bytes=2 << 20))
    router = Router(options.layout, context.deployment.partitions, context.counters, decoding)
    app.handler = Relay(app)

    def source(topic: str, partition: int, topic_id: str) -> Source:
        return Source(topic, partition, topic_id, cast(Kind, kinds[topic]))

    @app.agent(app.source)
    async def route(stream: StreamT[Slice]) -> None:
        async for batch in app.batches(stream):
            origin = source(*batch.input.tp, batch.input.topic_id)
            try:
                columns = batch.offsets(), batch.times_ms(), batch.keys(), batch.values()
                routed = router.route(origin, *columns, now_ms(), batch.headers)
            except UnavailableError as error:
                log.warning("Partition %d of %s waits: %s", origin.partition, origin.topic, error)
                app.defer(batch, _RETRY_SECONDS)
            else:
                context.producer.send(routed)

    async def keep_time() -> None:
        """Waits for labels end by this clock, so it must tick when no record comes."""
        while True:
            await asyncio.sleep(1)
            topics, inputs = context.cluster.topics, app.inputs.values()
            everyone = [source(name, n, topics[name].id) for name in kinds for n in range(topics[name].partitions)]
            caught_up = {source(*i.tp, i.topic_id): i.caught_up_ms for i in inputs if i.caught_up_ms}
            if inputs and not context.producer.full:
                context.producer.send(router.heartbeat(everyone, caught_up))

    context.tasks.spawn(keep_time())
    return app
