"""The worker's three pages."""

from collections.abc import Callable

from aiohttp import web

from ..errors import CollstreamError
from .options import WorkerOptions

Check = Callable[[], list[str]]  # What is wrong, if anything.


async def serve(options: WorkerOptions, metrics: Callable[[], bytes], content_type: str, **checks: Check) -> None:
    """Serve /metrics, and a page for each check."""

    async def page(request: web.Request) -> web.Response:
        if request.path == "/metrics":
            return web.Response(body=metrics(), headers={"Content-Type": content_type})
        faults = checks[request.path[1:]]()
        return web.Response(text="\n".join(faults or ["ok"]) + "\n", status=503 if faults else 200)

    app = web.Application()
    app.add_routes([web.get(f"/{name}", page) for name in ("metrics", *checks)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, options.http_host, options.http_port).start()
    except OSError as error:
        where = f"{options.http_host}:{options.http_port}"
        raise CollstreamError(f"cannot listen on {where} (COLLSTREAM_HTTP_PORT): {error.strerror}") from None
