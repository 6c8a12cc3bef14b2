"""Times `collstream inspect` among many devices, on a real broker.

A worker fills a few devices' windows. Their rows are then copied to the whole fleet, several times over, as in a
changelog that compaction has not caught up with.
"""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import orjson
from confluent_kafka import Producer

from collstream.cli.local.broker import Broker, free_port
from collstream.cli.local.child import Child
from collstream.pipeline.devices.inspection import activity_in, keys_of
from collstream.pipeline.partitioning import partition_of
from collstream.topics.admin import ensure_topics
from collstream.topics.connection import Connection
from collstream.topics.deployment import Deployment
from collstream.topics.reader import Reader

COLLSTREAM = [sys.executable, "-P", "-m", "collstream"]
DEPLOYMENT, DEVICE, FEATURES, LABELS, ROUNDS = Deployment(), "device-0", 12, 50, 4
STATE = DEPLOYMENT.topic("devices-state")


def teach(connection: Connection) -> list[bytes]:
    """The rows of a device with a full window. Each round is learned with the models of the one before."""
    producer, chance, rows = Producer(connection.confluent()), random.Random(0), {}
    activity, learned, _ = keys_of(DEVICE)
    with Reader(connection, DEPLOYMENT, STATE, [partition_of(DEVICE, DEPLOYMENT.partitions)]) as reader:
        for done in range(1, ROUNDS + 1):
            for number in range(20 * LABELS):
                features = {f"sensor_{n}": chance.gauss() for n in range(FEATURES)}
                record = {"features": features, "label": "fault" if features["sensor_0"] > 1 else "ok"}
                producer.produce(DEPLOYMENT.topic("records"), orjson.dumps(record), f"device-{number % 20}")
            producer.flush()
            while activity not in rows or activity_in(rows[activity]).labels < done * LABELS:
                rows |= {message.key(): message.value() for message in reader.poll()}
    return [rows[activity], rows[learned]]


def copy(connection: Connection, rows: list[bytes], devices: int, versions: int) -> None:
    producer = Producer(connection.confluent())
    for count in range(devices * versions):
        device = f"device-{count % devices}"
        for key, row in zip(keys_of(device), rows, strict=False):
            producer.produce(STATE, row, key, partition_of(device, DEPLOYMENT.partitions))
        if count % 2000 == 0:
            producer.flush()
    producer.flush()


def timed(environment: dict[str, str], *arguments: str) -> None:
    start, before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    lines = subprocess.check_output([*COLLSTREAM, *arguments], env=environment).count(b"\n")
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    print(f"{' '.join(arguments):18}{time.monotonic() - start:5.1f} s, {cpu_seconds:4.1f} s of CPU, {lines:,} lines")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=100_000)
    parser.add_argument("--versions", type=int, default=2, help="copies of each row in the changelog")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        broker = Broker(Path(folder), free_port())
        connection = Connection(broker.address)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("COLLSTREAM_")}
        environment |= connection.to_environment()
        flags = "--data-dir", folder, "--http-port", "0", "--checkpoint-seconds", "1"
        worker = Child([*COLLSTREAM, "worker", *flags], Path(folder, "worker.log"), environment)
        stack.callback(broker.kill)
        stack.callback(worker.kill)
        broker.start()
        broker.wait_ready()
        ensure_topics(connection, DEPLOYMENT)
        worker.start()
        rows = teach(connection)
        worker.stop()
        copy(connection, rows, args.devices, args.versions)
        print(f"{args.devices:,} devices of {sum(map(len, rows)):,} bytes, each stored {args.versions} times")
        for arguments in [DEVICE], [DEVICE], [DEVICE], ["--json"]:
            timed(environment, "inspect", *arguments)


if __name__ == "__main__":
    main()
