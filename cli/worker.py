"""Run one Faust worker. Start more, on any machine, to share the work. SIGTERM checkpoints and exits 0."""

import argparse
import asyncio
import logging
import os
import signal
import sys
import traceback
from typing import NoReturn

from ..errors import CollstreamError
from ..learning.options import LearningOptions
from ..pipeline.options import AlarmOptions, JoinOptions, Layout, Options
from ..runtime.options import WorkerOptions
from ..serializers.inputs.reader import Decoding
from ..serializers.inputs.transform import TransformOptions
from ..settings import shared_variables
from ..topics.connection import Connection
from ..topics.deployment import ROLES, Deployment
from ..topics.registry import RegistryOptions
from .flags import add_settings, read_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("role", nargs="?", choices=ROLES, help="run only this role (default: all three)")
    add_settings(parser, Connection, Deployment, WorkerOptions, Layout, JoinOptions, LearningOptions)
    add_settings(parser, AlarmOptions, RegistryOptions, TransformOptions)


def run(args: argparse.Namespace) -> NoReturn:
    signal.signal(signal.SIGTERM, lambda *_: _exit(0))  # Until the worker takes over, there is nothing to save.
    connection, deployment = read_settings(args, Connection), read_settings(args, Deployment)
    settings = read_settings(args, WorkerOptions)
    options = Options(
        read_settings(args, LearningOptions),
        read_settings(args, Layout),
        read_settings(args, JoinOptions),
        alarms=read_settings(args, AlarmOptions),
    )
    decoding, transform = Decoding(), read_settings(args, TransformOptions)
    variables = shared_variables(*options.groups, deployment) | transform.fingerprint()
    if args.role in (None, "devices"):  # Only that role has the router.
        decoding = Decoding(read_settings(args, RegistryOptions).connect(), transform.load())
    _set_up_logging()
    from ..agents.roles import run_roles  # Faust is slow to load, and --help or a wrong setting should not wait.

    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    try:
        loop.run_until_complete(
            run_roles(
                [args.role] if args.role else ROLES, connection, deployment, settings, options, decoding, variables
            )
        )
    except (CollstreamError, OSError) as error:
        print(f"collstream: {error}", file=sys.stderr)
        _exit(1)
    except Exception:
        traceback.print_exc()
        _exit(1)
    _exit(0)


def _set_up_logging() -> None:
    logging.basicConfig(level=logging.ERROR, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("collstream").setLevel(logging.INFO)
    logging.getLogger("librdkafka").addFilter(_Seldom())


class _Seldom(logging.Filter):
    """While a broker is away, each of a worker's many clients says so several times a second."""

    _quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.created < self._quiet_until:
            return False
        self._quiet_until = record.created + 10
        return True


def _exit(status: int) -> NoReturn:
    """Without waiting for threads: one may be compiling, or calling a broker that has gone."""
    sys.stderr.flush()
    os._exit(status)
