"""Feed a generated fleet of pumps to running workers, and show their accuracy beside the same pumps learning alone.

The workers need COLLSTREAM_NAME=collstream-demo and COLLSTREAM_ALARM_ON=fault. `collstream up --demo` starts Kafka and
such a worker too.
"""

import argparse
import contextlib
import math
from collections.abc import Callable

from rich.live import Live

from ...errors import CollstreamError
from ...learning.options import LearningOptions
from ...pipeline.options import AlarmOptions, JoinOptions
from ...topics.admin import Admin
from ...topics.catalogue import TOPICS
from ...topics.connection import Connection
from ...topics.deployment import Deployment
from ..flags import add_settings, read_settings
from ..terminal import plain_console, until_stopped, working
from . import view
from .feeder import feed, wait_for_topics

NAME = "collstream-demo"
JOIN = JoinOptions(wait_seconds=120.0, early_label_seconds=30.0)
ALARMS = AlarmOptions(alarm_on=("fault",))
_RATE, _MAX_RATE, _LINE_SECONDS = 1000, 50_000, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rate", type=float, default=_RATE, help=f"records a second (default: {_RATE})")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--feed-only", action="store_true", help="only feed, and leave the watching to Grafana")
    about = f"the deployment to feed (default: {NAME}). COLLSTREAM_NAME is ignored, since it may name a real one"
    parser.add_argument("--name", default=NAME, help=about)
    add_settings(parser, Connection, LearningOptions)


def run(args: argparse.Namespace) -> int:
    if not 0 < args.rate <= _MAX_RATE:
        raise CollstreamError(f"--rate must be above 0 and at most {_MAX_RATE}, not {args.rate:g}")
    connection, learning = read_settings(args, Connection), read_settings(args, LearningOptions)
    with until_stopped():
        play(connection, Deployment(args.name), None if args.feed_only else learning, args.rate, args.seconds)
    return 0


def play(
    connection: Connection,
    deployment: Deployment,
    learning: LearningOptions | None,
    rate: float = _RATE,
    seconds: float = math.inf,
    check: Callable[[], None] = lambda: None,
) -> None:
    """Without `learning` it only feeds. `check` is called all the while, and raises if the show cannot go on."""
    admin, console = Admin(connection), plain_console()
    wait_for_topics(admin, deployment, check)
    if deployment.name == NAME:  # So that a demo left running does not fill the disk.
        admin.shorten_retention((deployment.topic(kind) for kind, topic in TOPICS.items() if topic.keep_days), 3600)
    ticks = feed(connection, deployment.topic("records"), rate, seconds)
    if learning is None or not console.is_terminal:
        console.print(f"Feeding {deployment.topic('records')}, {rate:g} records a second: {view.STORY}", soft_wrap=True)
    if learning is None:
        for _ in ticks:
            check()
        return
    with working("Preparing the same pumps to learn alone"):
        from .race import Race  # It loads the kernels.

        race = Race(connection, deployment, learning, JOIN)
    elsewhere = "" if connection.brokers == Connection().brokers else f" --brokers {connection.brokers}"
    hint, shown = f"collstream inspect pump-007 --name {deployment.name}{elsewhere}", 0
    live = Live(console=console, auto_refresh=False) if console.is_terminal else contextlib.nullcontext()
    with race, contextlib.closing(ticks), live:
        for now_seconds, sent in ticks:
            check()
            race.enter(sent, int(now_seconds * 1000))
            race.collect()
            if shown != (second := int(now_seconds)):
                race.board.close_second()
                if isinstance(live, Live):
                    live.update(view.panel(race.board, console.width, hint), refresh=True)
                elif second // _LINE_SECONDS != shown // _LINE_SECONDS:
                    console.print(view.line(race.board), soft_wrap=True)
                shown = second
