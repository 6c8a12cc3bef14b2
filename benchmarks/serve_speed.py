"""The latency and throughput of `collstream serve`, beside the same records sent straight to Kafka, in one run.

A real broker, one worker, one server and this client share the machine.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import aiohttp
import orjson
import psutil
from confluent_kafka import Producer

from collstream.cli.local.broker import HOST, Broker, free_port
from collstream.cli.local.child import Child
from collstream.server.tail import MAX_IDLE_SECONDS
from collstream.topics.admin import Admin, ensure_topics
from collstream.topics.connection import Connection
from collstream.topics.deployment import Deployment
from collstream.topics.reader import Reader

COLLSTREAM = [sys.executable, "-P", "-m", "collstream"]
DEPLOYMENT, DEVICES, FEATURES, BACKGROUND_RATE = Deployment(), 1000, 12, 5000
RECORDS, PREDICTIONS = DEPLOYMENT.topic("records"), DEPLOYMENT.topic("predictions")
chance, ids = random.Random(0), itertools.count()


def record(labelled_share: float = 0.1) -> dict[str, Any]:
    features = {f"sensor_{number}": round(chance.gauss(), 3) for number in range(FEATURES)}
    label = {"label": "fault" if features["sensor_0"] > 1.6 else "ok"} if chance.random() < labelled_share else {}
    return {"device": f"device-{chance.randrange(DEVICES)}", "id": next(ids), "features": features} | label


def produce(producer: Producer, body: dict[str, Any]) -> None:
    device = body.pop("device")
    producer.produce(RECORDS, orjson.dumps(body), device)


def producer_for(connection: Connection) -> Producer:
    return Producer(connection.confluent() | {"linger.ms": 1, "partitioner": "murmur2_random"})


def feed(connection: Connection) -> None:
    producer, began = producer_for(connection), time.monotonic()
    for sent in itertools.count():
        if sent > BACKGROUND_RATE * (time.monotonic() - began):
            producer.poll(0)
            time.sleep(0.01)
        produce(producer, record() | {"id": f"background-{sent}"})


@contextmanager
def background(connection: Connection) -> Iterator[None]:
    """In a process of its own, so that it does not hold up the client."""
    process = multiprocessing.get_context("spawn").Process(target=feed, args=[connection])
    process.start()
    try:
        time.sleep(5)
        yield
    finally:
        process.kill()


class Bench:
    def __init__(self, session: aiohttp.ClientSession, server: psutil.Process, seconds: float) -> None:
        self.session, self.server, self.seconds = session, server, seconds

    async def call(self, path: str, body: Any = None) -> None:
        async with self.session.request(
            "GET" if body is None else "POST", path, data=body and orjson.dumps(body)
        ) as got:
            got.raise_for_status()
            await got.read()

    async def post(self, size: int = 1) -> None:
        await self.call("/v1/records", record() if size == 1 else [record() for _ in range(size)])

    async def device(self) -> None:
        await self.call(f"/v1/devices/device-{chance.randrange(DEVICES)}")

    async def measure(
        self, name: str, act: Callable[[], Awaitable[None]], clients: int = 1, size: int = 1, rest_seconds: float = 0
    ) -> None:
        times_ms, began, cpu_seconds = list[float](), time.monotonic(), sum(self.server.cpu_times()[:2])

        async def client() -> None:
            while time.monotonic() < began + self.seconds:
                await asyncio.sleep(rest_seconds * 2 * chance.random())
                start = time.monotonic()
                await act()
                times_ms.append(1000 * (time.monotonic() - start))

        await asyncio.gather(*(client() for _ in range(clients)))
        seconds, cpu_seconds = time.monotonic() - began, sum(self.server.cpu_times()[:2]) - cpu_seconds
        p99_ms, rate = statistics.quantiles(times_ms, n=100, method="inclusive")[-1], size * len(times_ms) / seconds
        figures = f"{statistics.median(times_ms):.0f} | {p99_ms:.0f} | {'' if rest_seconds else f'{rate:,.0f}'}"
        print(f"| {name} | {figures} | {cpu_seconds / seconds:.0%} |", flush=True)


async def straight_to_kafka(bench: Bench, connection: Connection, name: str) -> None:
    producer = producer_for(connection)
    ends = Admin(connection).end_offsets((PREDICTIONS, number) for number in range(DEPLOYMENT.partitions))
    with Reader(connection, DEPLOYMENT, PREDICTIONS, {number: end for (_, number), end in ends.items()}) as reader:

        async def send() -> None:
            produce(producer, body := record())
            start = b'{"id":%d,' % body["id"]
            while not any((message.value() or b"").startswith(start) for message in reader.poll()):
                pass

        await bench.measure(name, send, rest_seconds=0.05)


async def run(connection: Connection, port: int, server: psutil.Process, seconds: float) -> None:
    async with aiohttp.ClientSession(f"http://{HOST}:{port}", connector=aiohttp.TCPConnector(limit=0)) as session:
        bench, taught = Bench(session, server, seconds), 0
        while taught < 20:
            try:
                await bench.call("/v1/records", [record(1) for _ in range(1000)])
                taught += 1
            except aiohttp.ClientError:  # The worker may be compiling.
                await asyncio.sleep(1)
        await asyncio.sleep(MAX_IDLE_SECONDS + 1)
        start = time.monotonic()
        await bench.post()
        print(f"The first record after a silence took {1000 * (time.monotonic() - start):.0f} ms.\n")
        print("| | median, ms | p99, ms | records a second | the server's share of a core |\n|---|---|---|---|---|")
        await straight_to_kafka(bench, connection, "one record at a time, straight to Kafka")
        await bench.measure("one record at a time", bench.post, rest_seconds=0.05)
        await bench.measure("64 clients", bench.post, clients=64)
        await bench.measure("8 clients, with lists of 500", lambda: bench.post(500), clients=8, size=500)
        await bench.measure("`GET /v1/devices/DEVICE`", bench.device, rest_seconds=0.2)
        with background(connection):
            name = f"one record at a time, beside {BACKGROUND_RATE:,} a second through Kafka"
            await bench.measure(name, bench.post, rest_seconds=0.2)
            await straight_to_kafka(bench, connection, "the same, straight to Kafka")
            server.cpu_percent()
            await asyncio.sleep(seconds / 2)
            print(f"\nWith no request, beside that load, the server took {server.cpu_percent():.1f}% of a core.")
    print(f"It holds {server.memory_info().rss / 1e6:.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15, help="of each measurement")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        broker, port = Broker(Path(folder), free_port()), free_port()
        connection = Connection(broker.address)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("COLLSTREAM_")}
        environment |= connection.to_environment()
        flags = "--data-dir", folder, "--http-port", "0"
        worker = Child([*COLLSTREAM, "worker", *flags], Path(folder, "worker.log"), environment)
        server = Child([*COLLSTREAM, "serve", "--port", str(port)], Path(folder, "serve.log"), environment)
        for child in broker, worker, server:
            stack.callback(child.kill)
        broker.start()
        broker.wait_ready()
        ensure_topics(connection, DEPLOYMENT)
        worker.start()
        server.start()
        asyncio.run(run(connection, port, psutil.Process(server.process.pid), args.seconds))


if __name__ == "__main__":
    main()
