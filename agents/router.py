"""The router agent: from the input topics to by-device."""

import asyncio
from pathlib import Path
from typing import cast

from faust.types import StreamT

from ..pipeline.options import Options
from ..pipeline.stages.router import Router
from ..runtime.app import App
from ..runtime.batches import Batch
from ..runtime.context import WorkerContext, now_ms
from ..runtime.relay import Relay
from ..serializers.messages import Kind
from ..serializers.packets import Source


def router_app(host: WorkerContext, options: Options, folder: Path) -> App:
    app, kinds = App(host, "router", folder, batch_bytes=2 << 20), host.deployment.sources
    router = Router(options.layout, host.deployment.partitions, host.counters)
    app.duty = Relay(app)

    def source(topic: str, partition: int, topic_id: str) -> Source:
        return Source(topic, partition, topic_id, cast(Kind, kinds[topic]))

    @app.agent(app.raw_topic(*kinds))
    async def route(stream: StreamT[Batch]) -> None:
        async for input, _, offsets, times_ms, keys, values in app.batches(stream):
            if offsets:
                routed = router.route(source(*input.tp, input.topic_id), offsets, times_ms, keys, values, now_ms())
                host.outbox.send(routed)

    async def keep_time() -> None:
        """Waits for labels end by this clock, so it must tick when no record comes."""
        while True:
            await asyncio.sleep(1)
            topics, inputs = host.cluster.topics, app.member.inputs.values()
            everyone = [source(name, n, topics[name].id) for name in kinds for n in range(topics[name].partitions)]
            caught_up = {source(*i.tp, i.topic_id): i.caught_up_ms for i in inputs if i.caught_up_ms}
            if inputs and not host.outbox.full:
                host.outbox.send(router.heartbeat(everyone, caught_up))

    host.tasks.spawn(keep_time())
    return app
