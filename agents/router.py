"""The router agent: from the input topics to by-device."""

import asyncio
import logging
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from faust.types import StreamT

from ..errors import UnavailableError
from ..pipeline.options import Options
from ..pipeline.stages.router import Router
from ..runtime.app import App
from ..runtime.context import WorkerContext, now_ms
from ..runtime.inputs import Input, Slice
from ..runtime.merge import TimeOrder
from ..runtime.relay import Relay
from ..serializers.inputs.reader import Decoding
from ..serializers.packets import Kind, Source
from .pacing import is_congested
from .shortcut import Shortcut

log = logging.getLogger(__name__)
_RETRY_SECONDS = 2


def router_app(context: WorkerContext, options: Options, folder: Path, decoding: Decoding, shortcut: Shortcut) -> App:
    """The shortcut leads to this worker's devices agent, which the router keeps only a little ahead of."""
    kinds = context.deployment.sources
    app = App(context, "router", list(kinds), folder)
    router = Router(options.layout, context.deployment.partitions, context.counters, decoding)
    app.handler = Relay(app)
    app.scheduler = order = TimeOrder(2 << 20, lambda: is_congested(shortcut.inputs.values()))
    announced = weakref.WeakSet[Input]()

    def source(topic: str, partition: int, topic_id: str) -> Source:
        return Source(topic, partition, topic_id, cast(Kind, kinds[topic]))

    def send_heartbeat(merged_ms: Mapping[Input, int]) -> None:
        topics, inputs = context.cluster.topics, app.inputs.values()
        everyone = [source(name, n, topics[name].id) for name in kinds for n in range(topics[name].partitions)]
        reached_ms = {input: max(input.caught_up_ms or 0, merged_ms.get(input, 0)) for input in inputs}
        known = {source(*input.tp, input.topic_id): time_ms for input, time_ms in reached_ms.items() if time_ms}
        context.producer.send(router.heartbeat(everyone, known))
        if not announced.issuperset(inputs):
            announced.update(inputs)
            shortcut.end_runs()

    @app.agent(app.source)
    async def route(stream: StreamT[Slice]) -> None:
        async for batch in app.batches(stream):
            # The devices' clocks must know of every source from the first, and keep step with a backlog.
            if (merged_ms := order.pop_reached_ms()) or batch.input not in announced:
                send_heartbeat(merged_ms)
            origin = source(*batch.input.tp, batch.input.topic_id)
            try:
                columns = batch.offsets(), batch.times_ms(), batch.keys(), batch.values()
                routed = router.route(origin, *columns, now_ms(), batch.headers)
            except UnavailableError as error:
                log.warning("Partition %d of %s waits: %s", origin.partition, origin.topic, error)
                app.defer(batch, _RETRY_SECONDS)
            else:
                context.producer.send([shortcut.offer(output, order.is_live(batch.input)) for output in routed])

    async def keep_time() -> None:
        """Waits for labels end by this clock, so it must tick when no record comes."""
        while True:
            await asyncio.sleep(1)
            if app.inputs and not context.producer.full:
                send_heartbeat({})

    context.tasks.spawn(keep_time())
    return app
