"""The arguments of `collstream inspect`, and its main function."""

import argparse
import sys
from collections.abc import Callable, Container, Iterator
from typing import Any

import orjson
from confluent_kafka import Message

from ...errors import CollstreamError, quoted
from ...learning.options import LearningOptions
from ...pipeline.devices.inspection import activity_in, details, explain_device, keys_of, summary
from ...pipeline.partitioning import partition_of
from ...pipeline.stages.protocol import Counters
from ...topics.admin import Admin
from ...topics.connection import Connection
from ...topics.deployment import Deployment
from ...topics.reader import Reader
from ...topics.settings import read_stored_settings
from ..display import note, progress
from ..flags import add_settings, read_settings
from ..terminal import plain_console
from . import fleet

Read = Callable[[str, list[int]], Iterator[Message]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", nargs="?", metavar="DEVICE", help="its id (default: list every device)")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each device")
    add_settings(parser, Deployment, Connection, LearningOptions)


def run(args: argparse.Namespace) -> int:
    connection, deployment = read_settings(args, Connection), read_settings(args, Deployment)
    topic = deployment.topic("devices-state")
    state = (admin := Admin(connection)).describe([topic]).get(topic)

    def read(kind: str, partitions: list[int]) -> Iterator[Message]:
        with progress(f"Reading {kind}"), Reader(connection, deployment, deployment.topic(kind), partitions) as reader:
            yield from reader.to_end()

    if state is None:
        note(f"no worker has run as {deployment.name} on this cluster; see --name")
        return 0 if args.device is None else 1
    if args.device is not None:
        options = read_settings(args, LearningOptions, read_stored_settings(admin, connection, deployment).variables)
        _show_device(args, options, read, state.partitions)
    elif not (devices := fleet.read_fleet(read("devices-state", list(range(state.partitions))))):
        note(f"{deployment.name} has no devices yet")
    elif args.json:
        sys.stdout.buffer.writelines(_json_line(summary(*device)) for device in devices)
    else:
        sys.stdout.writelines(line + "\n" for line in fleet.lines(devices))
    sys.stdout.flush()
    return 0


def _show_device(args: argparse.Namespace, options: LearningOptions, read: Read, partitions: int) -> None:
    name = args.device.encode(errors="replace").decode()
    partition, keys = partition_of(name, partitions), keys_of(name)
    rows = _last_values(read("devices-state", [partition]), keys)
    if keys[0] not in rows:
        raise CollstreamError(f"the last checkpoint has no device {quoted(name)}; `collstream inspect` lists them")
    # These load the compiler, which a listing does not need.
    from ...pipeline.devices.model_cache import ModelCache
    from . import device

    model_cache = ModelCache(Counters())
    for slot, model in _last_values(read("models", [0])).items():
        model_cache.receive(slot, model)
    facts = summary(name, activity_in(rows[keys[0]]))
    with progress("Loading the kernels; the first time, compiling them"):
        explanation = explain_device(name, partition, rows, model_cache.shared, options)
    if args.json:
        sys.stdout.buffer.write(_json_line(facts | details(explanation)))
    else:
        console = plain_console()
        console.print(*device.report(facts, explanation, console.width), sep="\n")


def _last_values(messages: Iterator[Message], keys: Container[bytes] | None = None) -> dict[bytes, bytes]:
    """A compacted topic as it stands, or only these keys of it."""
    values = {}
    for message in messages:
        key = message.key() or b""
        if keys is None or key in keys:
            values[key] = message.value()
    return {key: value for key, value in values.items() if value}


def _json_line(fields: dict[str, Any]) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)
