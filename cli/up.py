"""Run Apache Kafka, a worker and the console on this machine, without Docker, until Ctrl-C. Data is kept."""

import argparse
import contextlib
import dataclasses
import fcntl
import http.client
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..errors import CollstreamError
from ..learning.options import LearningOptions
from ..pipeline.options import AlarmOptions, JoinOptions, Layout
from ..runtime.options import WorkerOptions
from ..serializers.inputs.transform import TransformOptions
from ..server.options import ServeOptions
from ..settings import Settings
from ..topics.admin import Admin
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from ..topics.registry import RegistryOptions
from . import demo, serve
from .display import note, printable
from .flags import add_settings, read_settings
from .local.broker import HOST, Broker, free_port, single_node
from .local.child import Child
from .local.java import java_command
from .terminal import until_stopped, working


def add_arguments(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    about = f"feed a generated fleet as {demo.NAME}, apart from your data, topics and layout, and show how it does"
    mode.add_argument("--demo", action="store_true", help=about)
    mode.add_argument("--kafka-only", action="store_true", help="start no worker: for your own, or for `reset`")
    parser.add_argument("--port", type=int, default=9092, help=f"Kafka's port on {HOST} (default: 9092)")
    about = f"the port of the console and the HTTP API (default: {serve.PORT}, or any other if that is taken)"
    parser.add_argument("--console-port", type=int, help=about)
    add_settings(parser, Deployment, WorkerOptions, Layout, JoinOptions, LearningOptions)
    add_settings(parser, AlarmOptions, RegistryOptions, TransformOptions, ServeOptions)


def run(args: argparse.Namespace) -> int:
    deployment, options = read_settings(args, Deployment), read_settings(args, WorkerOptions)
    layout, join = read_settings(args, Layout), read_settings(args, JoinOptions)
    learning, connection = read_settings(args, LearningOptions), Connection(brokers=f"{HOST}:{args.port}")
    decoding = read_settings(args, RegistryOptions), read_settings(args, TransformOptions)
    alarms = read_settings(args, AlarmOptions)
    if args.demo:
        deployment, layout, join = Deployment(demo.NAME, deployment.partitions), Layout(), demo.JOIN
        alarms = demo.ALARMS
        options = dataclasses.replace(options, checkpoint_seconds=1.0)  # Models are shared at checkpoints.
    options = dataclasses.replace(options, http_port=options.http_port or free_port())
    _require_free(HOST, args.port, "--port")
    if not args.kafka_only:
        _require_free(options.http_host, options.http_port, "--http-port")
        if args.console_port is not None:
            _require_free(HOST, args.console_port, "--console-port")
    serving = read_settings(args, ServeOptions)
    folder = options.data_dir / "_local"  # No deployment's name starts like this.
    with until_stopped(), _alone_in(folder), contextlib.ExitStack() as stack:
        children = {"Kafka": stack.enter_context(_kafka(folder, args.port))}
        print(f"Kafka is on {connection.brokers}, with its data in {folder}.", flush=True)

        def check() -> None:
            for name, child in children.items():
                if not child.alive:
                    raise CollstreamError(
                        f"{name} stopped: {printable(child.last_words().removeprefix('collstream: '))}"
                    )

        if not args.kafka_only:
            _wait_for_topics(connection, deployment, check)
            groups = connection, deployment, options, layout, join, learning, alarms, *decoding
            console_port = args.console_port or _usual_console_port()
            console = _child(folder / "_serve.log", ["serve", f"--port={console_port}"], *groups, serving)
            children["the console"] = stack.enter_context(console)
            worker = _worker(folder / f"{deployment.name}.log", *groups)
            children["the worker"] = stack.enter_context(worker)
            with working("Starting the worker; the first start compiles its kernels, which takes a minute or two"):
                _wait(lambda: _status(options.http_host, options.http_port, "/readyz") == 200, check)
                _wait(lambda: _status(HOST, console_port, "/") is not None, check)
            _tell_ready(deployment, options, children["the worker"].log, console_port)
        if args.demo:
            demo.play(connection, deployment, learning, check=check)
        else:
            print("Ctrl-C stops everything.", flush=True)
            _watch(children.get("the worker"), check)
    return 0


def _require_free(host: str, port: int, flag: str) -> None:
    if not 0 < port < 65536:
        raise CollstreamError(f"{flag} must be from 1 to 65535, not {port}")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise CollstreamError(f"cannot use port {port} on {host}: {reason}; choose another with {flag}") from None


def _usual_console_port() -> int:
    """So many programs use it that its being taken must not stop a start."""
    try:
        _require_free(HOST, serve.PORT, "--console-port")
    except CollstreamError:
        return free_port()
    return serve.PORT


@contextlib.contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CollstreamError(f"another `collstream up` uses {folder}; stop it, or set --data-dir") from None
        yield


@contextlib.contextmanager
def _kafka(folder: Path, port: int) -> Iterator[Child]:
    java_command()  # Any download shows its own progress.
    with contextlib.ExitStack() as stack:
        with working("Starting Kafka"):
            # As on a stock broker, a producer's first message makes its topic.
            broker = Broker(folder, port, single_node(port) | {"auto.create.topics.enable": "true"})
            stack.callback(broker.stop)
            broker.start()
            broker.wait_ready()
        yield broker


@contextlib.contextmanager
def _child(log: Path, arguments: list[str], *groups: Settings) -> Iterator[Child]:
    """Settings go in the environment, where `ps` does not show them."""
    environment = dict(os.environ)
    for group in groups:
        environment |= group.to_environment()
    log.write_bytes(b"")
    child = Child([sys.executable, "-P", "-m", "collstream", *arguments], log, environment)
    with contextlib.ExitStack() as stack:
        stack.callback(child.stop)
        child.start()
        yield child


@contextlib.contextmanager
def _worker(log: Path, *groups: Settings) -> Iterator[Child]:
    with _child(log, ["worker"], *groups) as worker:
        try:
            yield worker
        except KeyboardInterrupt:
            with working("Saving a checkpoint, and stopping"):
                worker.stop()
            raise


def _wait(done: Callable[[], bool], check: Callable[[], None]) -> None:
    while not done():
        check()
        time.sleep(0.25)


def _watch(worker: Child | None, check: Callable[[], None]) -> None:
    """For ever, passing on the worker's warnings: nobody reads a log that they have no cause to open."""
    with (worker.log if worker else Path(os.devnull)).open(errors="replace") as log:
        while True:
            check()
            for line in log.readlines():
                if " WARNING " in line or " ERROR " in line:
                    note(line.rstrip())
            time.sleep(0.25)


def _wait_for_topics(connection: Connection, deployment: Deployment, check: Callable[[], None]) -> None:
    """A worker refuses to start without the user's topics, and on a new Kafka they cannot exist yet."""
    admin = Admin(connection)
    for topic in deployment.user_topics:
        if not admin.describe([topic]):
            with working(f"Waiting for the first message on {topic}"):
                _wait(lambda topic=topic: bool(admin.describe([topic])), check)


def _status(host: str, port: int, path: str) -> int | None:
    with contextlib.closing(http.client.HTTPConnection(host, port, timeout=2)) as server:
        try:
            server.request("GET", path)
            return server.getresponse().status
        except (OSError, http.client.HTTPException):
            return None


def _tell_ready(deployment: Deployment, options: WorkerOptions, log: Path, console_port: int) -> None:
    print(f"The worker is ready, with its log in {log}.")
    print(f"  reads    {', '.join(deployment.sources)}")
    print(f"  answers  {deployment.topic('predictions')}")
    print(f"  metrics  http://{options.http_host}:{options.http_port}/metrics")
    print(f"The console is at {serve.address(HOST, console_port)}", flush=True)
