"""The routes, and the checks that every request passes first."""

import asyncio
import importlib.resources
from collections.abc import Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from ..errors import CollstreamError, RefusedError, quoted
from ..serializers.layout import Layout
from ..serializers.messages import MAX_MESSAGE_BYTES, read_device, too_large
from ..serializers.queries import MAX_CHARTED_FEATURES, MAX_CHARTED_RECORDS, MAX_MATCHES, MAX_QUEUED_RECORDS
from . import guards
from .alarm_index import Cursor
from .alarms import Alarms
from .limits import MAX_PAGE_ALARMS, PAGE_ALARMS
from .link import Link
from .messages import Messages, Outgoing, read_body
from .openapi import openapi
from .responses import HttpError, json_response
from .workers import Workers

_BYTES_PER_WAITING_MESSAGE = 4096
_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class Api:
    """The aiohttp application and its handlers."""

    def __init__(self, link: Link, layout: Layout, token: str) -> None:
        self._link, self._token, self._in_flight = link, token, guards.InFlight()
        self._messages, self._workers = Messages(link, layout), Workers(link)
        self.alarms = Alarms(link, self._messages, self._workers)
        site = importlib.resources.files("collstream.server") / "site"
        self._files = {file.name: file.read_bytes() for file in site.iterdir() if file.is_file()}

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=MAX_MESSAGE_BYTES + 1)
        app.add_routes(
            [
                web.get("/", self._console),
                web.get("/static/{name}", self._static, name="static"),
                web.get("/openapi.json", self._openapi),
                web.post("/v1/records", self._records),
                web.post("/v1/labels", self._labels),
                web.get("/v1/alarms", self._alarms),
                web.put("/v1/alarms/{alarm}/verdict", self._judge),
                web.delete("/v1/alarms/{alarm}/verdict", self._undo),
                web.get("/v1/devices", self._search),
                web.get(r"/v1/devices/{device:[\s\S]*}", self._device),
                web.get("/v1/recent", self._recent),
                web.get("/v1/queue", self._queue),
                web.get("/v1/status", self._status),
            ]
        )
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            response = await self._admit(request, handler)
        except HttpError as error:
            response = error.response()
        except RefusedError as refusal:
            response = HttpError(413 if refusal.code == "size" else 400, str(refusal), stored=False).response()
        except CollstreamError as error:
            response = HttpError(503, str(error)).response()
        except web.HTTPException as error:
            response = HttpError(error.status, f"{error.reason.lower()}; /openapi.json lists the routes").response()
            response.headers.update({name: value for name, value in error.headers.items() if name == "Allow"})
        response.headers.update(guards.SECURITY_HEADERS)
        return response

    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        guards.check_origin(request)
        if not self._token:
            guards.check_host(request)
        elif not guards.has_token(request, self._token) and request.match_info.route.name != "static":
            refusal = HttpError(401, "send the header Authorization: Bearer, and then COLLSTREAM_SERVE_TOKEN")
            if (request.method, request.path) != ("GET", "/"):
                raise refusal
            page = self._file("index.html")  # It holds no data, and asks for the token.
            page.set_status(refusal.status)
            page.headers["WWW-Authenticate"] = refusal.response().headers["WWW-Authenticate"]
            return page
        if (size_bytes := request.content_length) is None:
            size_bytes = MAX_MESSAGE_BYTES if request.body_exists else 0
        if size_bytes > MAX_MESSAGE_BYTES:
            raise too_large(size_bytes)
        with self._in_flight.request(size_bytes):
            return await handler(request)

    async def _body(self, request: web.Request) -> Any:
        """The body as JSON, whatever type it is sent as: `curl -d` calls it a form."""
        try:
            async with asyncio.timeout(self._link.timeout_seconds):
                return read_body(await request.read())
        except web.HTTPRequestEntityTooLarge:
            raise RefusedError("size", f"the message is past the limit of {MAX_MESSAGE_BYTES:,} bytes") from None
        except (TimeoutError, ConnectionError, web.RequestPayloadError):
            raise HttpError(408, "the request's body did not all come", stored=False) from None

    def _file(self, name: str) -> web.Response:
        if name not in self._files or (content_type := _CONTENT_TYPES.get(name.rpartition(".")[2])) is None:
            raise web.HTTPNotFound
        return web.Response(body=self._files[name], content_type=content_type, charset="utf-8")

    async def _console(self, _: web.Request) -> web.Response:
        return self._file("index.html")

    async def _static(self, request: web.Request) -> web.Response:
        return self._file(request.match_info["name"])

    async def _openapi(self, _: web.Request) -> web.Response:
        return json_response(openapi(secured=bool(self._token)))

    async def _posted(self, request: web.Request, *, records: bool) -> tuple[list[Outgoing], bool]:
        """The messages, and whether they came in a list."""
        body = await self._body(request)
        return self._messages.check(body, records=records), type(body) is list

    async def _records(self, request: web.Request) -> web.Response:
        records, is_list = await self._posted(request, records=True)
        with self._in_flight.holding(is_list * len(records) * _BYTES_PER_WAITING_MESSAGE):
            answers = await self._messages.predict(records)
        if is_list:
            return json_response([{"error": str(each)} if isinstance(each, RefusedError) else each for each in answers])
        if isinstance(answers[0], RefusedError):
            raise HttpError(400, f"a worker dead-lettered it: {answers[0]}", stored=True)
        return json_response(answers[0])

    async def _labels(self, request: web.Request) -> web.Response:
        labels, is_list = await self._posted(request, records=False)
        with self._in_flight.holding(is_list * len(labels) * _BYTES_PER_WAITING_MESSAGE):
            places = await self._messages.store(labels)
        return json_response(places if is_list else places[0])

    async def _alarms(self, request: web.Request) -> web.Response:
        if (state := request.query.get("state", "open")) not in ("open", "closed"):
            raise HttpError(400, "state takes open or closed")
        after = _parameter(request, "after", _cursor, None, "the `next` of the page before")
        limit, device = _number(request, "limit", PAGE_ALARMS, MAX_PAGE_ALARMS), request.query.get("device")
        page = (await self.alarms.index()).page(state, device, after, limit)
        cursor = page.next and "{}:{}".format(*page.next)
        return json_response({"alarms": page.alarms, "total": page.total, "next": cursor})

    async def _judge(self, request: web.Request) -> web.Response:
        match await self._body(request):
            case {"verdict": "confirmed" | "dismissed" as verdict}:
                return json_response(await self.alarms.judge(request.match_info["alarm"], verdict))
        raise HttpError(400, "verdict takes confirmed or dismissed")

    async def _undo(self, request: web.Request) -> web.Response:
        return json_response(await self.alarms.undo(request.match_info["alarm"]))

    async def _search(self, request: web.Request) -> web.Response:
        start = read_device(start, "prefix") if (start := request.query.get("prefix", "")) else ""
        partitions, answers = await self._workers.partitions(), await self._workers.ask_all("search", start)
        found = sorted(
            (each for answer in answers for each in answer), key=lambda d: (d["device"] != start, d["device"])
        )
        return json_response({"devices": found[:MAX_MATCHES], "complete": len(answers) == partitions})

    async def _device(self, request: web.Request) -> web.Response:
        device = read_device(request.match_info["device"] or request.query.get("device"))
        return _found(device, await self._workers.ask("device", device))

    async def _recent(self, request: web.Request) -> web.Response:
        device, count = read_device(request.query.get("device")), _number(request, "last", 200, MAX_CHARTED_RECORDS)
        features = request.query.getall("feature", [])[:MAX_CHARTED_FEATURES]
        return _found(device, await self._workers.ask("recent", device, [count], features))

    async def _queue(self, _: web.Request) -> web.Response:
        answers = await self._workers.ask_all("queue")
        drawn = sorted((each for answer in answers for each in answer["records"]), key=lambda each: each.pop("rank"))
        classes = max((answer["classes"] for answer in answers), key=len)
        return json_response({"records": drawn[:MAX_QUEUED_RECORDS], "classes": classes})

    async def _status(self, _: web.Request) -> web.Response:
        try:
            partitions, answers = await self._workers.partitions(), await self._workers.ask_all("status")
        except HttpError as error:
            error.fields["name"] = self._link.deployment.name
            raise
        best_informed = max(answers, key=lambda answer: (not answer["waiting_for_labels"], len(answer["classes"])))
        counts = {"name": self._link.deployment.name, "partitions": partitions, "answering": len(answers)}
        return json_response(counts | best_informed)


def _found(device: str, answer: Any) -> web.Response:
    if answer is None:
        raise HttpError(404, f"there is no device {quoted(device)}")
    return json_response(answer)


def _parameter(request: web.Request, name: str, parse: Callable[[str], Any], default: Any, wanted: str) -> Any:
    try:
        return parse(request.query[name]) if name in request.query else default
    except ValueError:
        raise HttpError(400, f"{name} takes {wanted}, not {quoted(request.query[name])}") from None


def _number(request: web.Request, name: str, default: int, most: int) -> int:
    return _parameter(request, name, lambda text: _within(text, 1, most), default, f"a whole number from 1 to {most:,}")


def _cursor(text: str) -> Cursor:
    time_ms, incident = text.split(":", 1)
    return _within(time_ms, -(2**62), 2**62), incident


def _within(text: str, least: int, most: int) -> int:
    if not least <= (number := int(text)) <= most:
        raise ValueError
    return number
