"""Take records and labels over HTTP, and serve the console. It speaks to workers only through Kafka; run any number.

Give it the workers' --time-field, --time-format and --ignore, so that it refuses just what they would.
"""

import argparse
import asyncio
import contextlib
import dataclasses
import logging
import os
import secrets
import sys
import tempfile
import urllib.parse
from pathlib import Path
from typing import NoReturn

from ..errors import CollstreamError
from ..serializers.layout import Layout
from ..server.options import ServeOptions
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from .flags import add_settings, read_settings

HOST, PORT = "127.0.0.1", 8080


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default=HOST, help=f"any but a loopback address needs a token (default: {HOST})")
    parser.add_argument("--port", type=int, default=PORT, help=f"0 is any that is free (default: {PORT})")
    about = "if no token is set, make one, keep it in this file, and print a link that holds it"
    parser.add_argument("--generate-token", type=Path, metavar="FILE", help=about)
    add_settings(parser, ServeOptions, Connection, Deployment, Layout)


def run(args: argparse.Namespace) -> NoReturn:
    options, fragment = read_settings(args, ServeOptions), ""
    groups = read_settings(args, Connection), read_settings(args, Deployment), read_settings(args, Layout)
    if not 0 <= args.port < 65536:
        raise CollstreamError(f"--port must be from 0 to 65535, not {args.port}")
    if args.generate_token and not options.serve_token:
        options = dataclasses.replace(options, serve_token=_kept_token(args.generate_token))
        fragment = f"#token={urllib.parse.quote(options.serve_token)}"  # A browser sends no fragment to any server.
    logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("collstream").setLevel(logging.INFO)
    logging.getLogger("librdkafka").setLevel(logging.CRITICAL)  # The server says once that Kafka is away.
    from ..server.run import serve

    def listening(port: int) -> None:
        print(f"The console is at {address(args.host, port)}{fragment}", flush=True)

    status, loop = 0, asyncio.new_event_loop()
    try:
        loop.run_until_complete(serve(*groups, options, (args.host, args.port), listening))
    except CollstreamError as error:
        print(f"collstream: {error}", file=sys.stderr, flush=True)
        status = 1
    os._exit(status)  # Without waiting for threads: one may be calling a broker that has gone.


def address(host: str, port: int) -> str:
    """As a browser on this machine would be given it."""
    host = {"": HOST, "0.0.0.0": HOST, "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def _kept_token(file: Path) -> str:
    """Only its owner can read the file. Servers that start together get the same token."""
    if not file.exists():
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft, contextlib.suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            file.hardlink_to(draft.name)
    if not (token := file.read_text(errors="replace").strip()):
        raise CollstreamError(f"{file} is empty; delete it, and a token will be made")
    return token
