"""A worker's roles, put together."""

import asyncio
from collections.abc import Sequence

from ..learning.compiled.progress import logged_compiling
from ..pipeline.backtest.warm_up import compile_kernels
from ..pipeline.devices.model_cache import ModelCache
from ..pipeline.monitoring.health import InputHealth
from ..pipeline.options import Options
from ..pipeline.stages.protocol import Counters
from ..runtime.agreement import Agreement
from ..runtime.app import App
from ..runtime.broadcast import Follower
from ..runtime.context import WorkerContext
from ..runtime.folder import claim_folder
from ..runtime.options import WorkerOptions
from ..runtime.web import serve
from ..runtime.worker import Worker
from ..serializers.inputs.reader import Decoding
from ..serializers.settings import Variables
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from .devices import devices_app
from .iusds import iusds_app
from .metrics import CONTENT_TYPE, Metrics
from .router import router_app
from .settings import LiveOptions
from .trainer import trainer_app


async def run_roles(
    roles: Sequence[str],
    connection: Connection,
    deployment: Deployment,
    settings: WorkerOptions,
    options: Options,
    decoding: Decoding,
    variables: Variables,
) -> None:
    """`variables` are those on which it must agree with the other workers."""
    counters = Counters()
    worker, model_cache = Worker(connection, deployment, settings, counters), ModelCache(counters)
    live, health = LiveOptions(options), InputHealth()
    metrics = Metrics(counters, lambda: [*worker.gauges(), *model_cache.gauges(), *live.gauges(), *health.gauges()])
    await serve(settings, metrics.render, CONTENT_TYPE, healthz=worker.unhealthy, readyz=worker.unready)
    folders = {role: claim_folder(settings.data_dir / deployment.name, role) for role in roles}

    async def build(context: WorkerContext) -> list[App]:
        await Agreement(context, variables, live.use).reach()
        # Before any group is joined: a member that stopped to compile would be taken for dead.
        with logged_compiling():
            await asyncio.to_thread(compile_kernels, options)
        apps = []
        if folder := folders.get("devices"):
            models = Follower(context, "models", model_cache.receive)
            await models.start()
            devices, shortcut = devices_app(context, live, folder, model_cache, models, health)
            apps += router_app(context, options, folder, decoding, shortcut), devices
        if folder := folders.get("iusds"):
            apps.append(iusds_app(context, options, folder))
        if folder := folders.get("trainer"):
            apps.append(trainer_app(context, options.learning, folder))
        return apps

    await worker.run(build)
