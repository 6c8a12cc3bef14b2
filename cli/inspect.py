"""Show why a device answers as it does, or list the fleet, worst first. It reads the last checkpoint from Kafka."""

import argparse
import sys

import orjson

from ..topics.admin import Admin
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from ..topics.reader import Reader
from .display import note, progress
from .flags import add_settings, read_settings
from .insight import fleet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each device")
    add_settings(parser, Deployment, Connection)


def run(args: argparse.Namespace) -> int:
    connection, deployment = read_settings(args, Connection), read_settings(args, Deployment)
    topic, devices = deployment.topic("devices-state"), []
    if state := Admin(connection).describe([topic]).get(topic):
        with progress("Reading the fleet"), Reader(connection, deployment, topic, range(state.partitions)) as reader:
            devices = fleet.read_fleet(reader.to_end())
    if not devices:
        note(
            f"{deployment.name} has no devices yet" if state else f"no worker has run as {deployment.name}; see --name"
        )
    elif args.json:
        sys.stdout.buffer.writelines(orjson.dumps(fleet.summary(*device)) + b"\n" for device in devices)
    else:
        sys.stdout.writelines(line + "\n" for line in fleet.lines(devices))
    sys.stdout.flush()
    return 0
