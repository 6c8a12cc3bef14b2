"""JSON responses, and the error that becomes one."""

from typing import Any

import orjson
from aiohttp import web

_HEADERS = {
    401: {"WWW-Authenticate": 'Bearer realm="collstream"'},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}


class HttpError(Exception):
    """An error response. Its text is one line that names the cause. `fields` go beside it in the body."""

    def __init__(self, status: int, reason: str, **fields: Any) -> None:
        super().__init__(reason)
        self.status, self.fields = status, fields

    def response(self) -> web.Response:
        return json_response({"error": str(self)} | self.fields, self.status)


def json_response(body: Any, status: int = 200) -> web.Response:
    data = orjson.dumps(body, option=orjson.OPT_APPEND_NEWLINE)
    return web.Response(body=data, status=status, content_type="application/json", headers=_HEADERS.get(status))
