"""One contender on a real broker: feed it, and watch what it answers and uses."""

import contextlib
import os
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from collstream.cli.local.broker import HOST, Broker, free_port
from collstream.cli.local.child import Child

PARTITIONS = 8


@contextlib.contextmanager
def local_kafka() -> Iterator[Broker]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        broker = Broker(Path(folder), free_port())
        stack.callback(broker.kill)
        broker.start()
        broker.wait_ready()
        yield broker


class Track(contextlib.ExitStack):
    """Runs `collstream worker` with these settings, or a peer's command with the brokers, name and folder added.

    `child` is the first of the workers, and the one whose pages are read.
    """

    def __init__(
        self, broker: Broker, name: str, peer: Sequence[str] = (), workers: int = 1, **settings: object
    ) -> None:
        super().__init__()
        self.name, self.folder, self._port = name, broker.log.parent / name, free_port()
        client = {"bootstrap.servers": broker.address, "log_level": 0}
        admin = AdminClient(client)
        topics = [NewTopic(f"{name}.{kind}", PARTITIONS) for kind in ("records", "predictions")]
        for made in admin.create_topics(topics).values():
            made.result()
        self.producer = Producer(client | {"partitioner": "murmur2", "enable.idempotence": True, "linger.ms": 1})
        self.consumer = Consumer(
            client | {"group.id": "benchmark", "fetch.wait.max.ms": 5, "enable.auto.commit": False}
        )
        self.callback(self.consumer.close)
        ours = [sys.executable, "-P", "-m", "collstream", "worker"]
        command = [*peer, broker.address, name, str(self.folder)] if peer else ours
        self._children = list[Child]()
        for port in (self._port, *(free_port() for _ in range(workers - 1))):
            settings |= {"brokers": broker.address, "name": name, "data_dir": self.folder, "http_port": port}
            variables = os.environ | {f"COLLSTREAM_{key.upper()}": str(value) for key, value in settings.items()}
            self._children.append(child := Child(command, self.folder.with_suffix(f".{port}.log"), variables))
            self.callback(child.kill)
        self.child = self._children[0]

    def start(self) -> None:
        for child in self._children:
            child.start()

    def send(self, messages: Sequence[tuple[bytes, bytes]]) -> None:
        for start in range(0, len(messages), 50_000):
            self.producer.flush()
            for key, value in messages[start : start + 50_000]:
                self.producer.produce(f"{self.name}.records", value, key)

    def ends(self) -> list[TopicPartition]:
        places = [TopicPartition(f"{self.name}.predictions", number) for number in range(PARTITIONS)]
        return [TopicPartition(p.topic, p.partition, self.consumer.get_watermark_offsets(p)[1]) for p in places]

    def answered(self) -> int:
        return sum(end.offset for end in self.ends())

    def until(self, done: Callable[[], object], most_seconds: float = 900) -> float:
        """Return the seconds waited."""
        start = time.monotonic()
        while not done() and time.monotonic() < start + most_seconds:
            for child in self._children:
                if not child.alive:
                    sys.exit(f"{self.name} stopped: {child.last_words()}")
            time.sleep(0.05)
        return time.monotonic() - start

    def page(self, path: str) -> str:
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{HOST}:{self._port}{path}") as reply:
            return reply.read().decode()
        return ""

    @property
    def processes(self) -> list[psutil.Process]:
        return [psutil.Process(child.process.pid) for child in self._children]

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)

    def megabytes(self) -> float:
        return sum(process.memory_info().rss for process in self.processes) / 1e6


def disk_megabytes(folder: Path, pattern: str = "**/*") -> float:
    total = 0
    for path in folder.glob(pattern):
        with contextlib.suppress(FileNotFoundError):  # RocksDB and Kafka delete files as they go.
            total += path.stat().st_blocks * 512
    return total / 1e6
