"""Listens until it is told to stop."""

import asyncio
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from ..errors import CollstreamError
from ..serializers.layout import Layout
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from .app import Api
from .guards import MAX_REQUESTS_IN_FLIGHT, is_loopback
from .link import Link
from .options import ServeOptions

_ADMIN_THREADS, _IDLE_CONNECTION_SECONDS = 16, 75


async def serve(
    connection: Connection,
    deployment: Deployment,
    layout: Layout,
    options: ServeOptions,
    address: tuple[str, int],
    listening: Callable[[int], None],
) -> None:
    """Run the server.

    It needs neither Kafka nor a worker to start. `listening` is told the port. Requests in flight get to finish.
    """
    host, port = address
    if not (options.serve_token or is_loopback(host)):
        raise CollstreamError(f"other machines could reach --host {host!r}, so set COLLSTREAM_SERVE_TOKEN first")
    loop, stop, seconds = asyncio.get_running_loop(), asyncio.Event(), options.serve_timeout_seconds
    loop.set_default_executor(ThreadPoolExecutor(_ADMIN_THREADS))
    for number in signal.SIGINT, signal.SIGTERM:
        loop.add_signal_handler(number, stop.set)
    api = Api(link := Link(connection, deployment, seconds), layout, options.serve_token)
    runner = web.AppRunner(
        api.application(),
        access_log=None,
        auto_decompress=False,
        keepalive_timeout=_IDLE_CONNECTION_SECONDS,
        shutdown_timeout=seconds,
    )
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=MAX_REQUESTS_IN_FLIGHT).start()
    except OSError as error:
        reason = str(error.strerror).rpartition(": ")[2]
        raise CollstreamError(f"cannot listen on {host}, port {port}: {reason}; see --host and --port") from None
    listening(runner.addresses[0][1])
    tasks = [loop.create_task(job) for job in (link.run(), api.alarms.run(), stop.wait())]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await runner.cleanup()
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    for task in done:
        task.result()
