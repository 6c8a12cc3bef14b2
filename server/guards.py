"""Who may ask, and how much at once.

Programs send no browser headers, so on loopback they pass with no ceremony. A page of another site is known by the
headers that its browser adds, and one that has rebound its own name to 127.0.0.1 by that name in `Host`.
"""

import contextlib
import hmac
import ipaddress
import re
from collections.abc import Iterator

from aiohttp import web

from .responses import HttpError

# A request counts as its body or as its share of the bytes, whichever is more.
MAX_REQUESTS_IN_FLIGHT, MAX_BYTES_IN_FLIGHT = 1024, 64 << 20

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:\[\]]+))(?::\d*)?")


def is_loopback(host: str) -> bool:
    """Whether a host is loopback by its spelling alone. Whoever owns any other name decides where it leads."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_host(request: web.Request) -> None:
    """Refuse a `Host` that is not loopback, against DNS rebinding. A server with a token has no need to."""
    found = _HOST.fullmatch(request.headers.get("Host", "localhost").lower())
    if not (found and is_loopback(found[1] or found[2])):
        raise HttpError(403, "without COLLSTREAM_SERVE_TOKEN, the host must be localhost or a loopback address")


def check_origin(request: web.Request) -> None:
    """Refuse a request from another site's page, or another port's, unless it follows a link to the console."""
    headers = request.headers
    if (site := headers.get("Sec-Fetch-Site")) in ("same-origin", "none"):
        return
    if (request.method, request.path, headers.get("Sec-Fetch-Dest")) == ("GET", "/", "document"):
        return
    host = headers.get("Host", "").lower()
    if site or headers.get("Origin", f"http://{host}").lower() not in (f"http://{host}", f"https://{host}"):
        raise HttpError(403, "requests from other sites are refused")


def has_token(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())


class InFlight:
    """Bounds the requests in flight, and the memory that they hold."""

    def __init__(self) -> None:
        self._bytes = 0

    def request(self, body_bytes: int) -> contextlib.AbstractContextManager[None]:
        return self.holding(max(body_bytes, MAX_BYTES_IN_FLIGHT // MAX_REQUESTS_IN_FLIGHT))

    @contextlib.contextmanager
    def holding(self, size_bytes: int) -> Iterator[None]:
        if self._bytes + size_bytes > MAX_BYTES_IN_FLIGHT:
            limits = f"{MAX_REQUESTS_IN_FLIGHT:,} requests and {MAX_BYTES_IN_FLIGHT >> 20} MiB"
            raise HttpError(429, f"too much is in flight, so try again shortly; the limits are {limits}", stored=False)
        self._bytes += size_bytes
        try:
            yield
        finally:
            self._bytes -= size_bytes
