"""Real brokers, and a deployment on them with real workers."""

import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.request
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil
from confluent_kafka import Message, Producer
from confluent_kafka.admin import NewTopic

from collstream.cli.local.broker import HOST, Broker, free_port, new_cluster_id, single_node
from collstream.cli.local.child import Child
from collstream.topics.admin import Admin, ensure_topics
from collstream.topics.catalogue import MAX_MESSAGE_BYTES
from collstream.topics.connection import Connection
from collstream.topics.deployment import Deployment
from collstream.topics.reader import Reader

COLLSTREAM = [sys.executable, "-P", "-m", "collstream"]


def wait_for(what, done, seconds=120, every=0.2):
    """The first true value of `done()`."""
    deadline = time.monotonic() + seconds
    while not (value := done()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(every)
    return value


def gone(process: psutil.Process) -> bool:
    """An orphan that has ended stays a zombie, in a container whose first process reaps none."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def environment(**settings) -> dict[str, str]:
    """This process's, with these settings in place of any that whoever runs the tests has."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("COLLSTREAM_")}
    return kept | {f"COLLSTREAM_{name.upper()}": str(value) for name, value in settings.items()}


@contextlib.contextmanager
def running(*brokers: Broker) -> Iterator[None]:
    try:
        for broker in brokers:
            broker.start()
        for broker in brokers:
            broker.wait_ready()
        yield
    finally:
        for broker in brokers:
            broker.kill()


def three_nodes(folder: Path) -> list[Broker]:
    """A cluster that survives the loss of any one node. Start it with `running(*nodes)`."""
    ports = {node: (free_port(), free_port()) for node in (1, 2, 3)}
    shared = {
        "controller.quorum.voters": ",".join(f"{node}@{HOST}:{port}" for node, (_, port) in ports.items()),
        "offsets.topic.replication.factor": 3,
        "transaction.state.log.replication.factor": 3,
        "transaction.state.log.min.isr": 2,
    }
    cluster_id, nodes = new_cluster_id(), []
    for node, (port, controller) in ports.items():
        own = {"node.id": node, "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{HOST}:{controller}"}
        nodes.append(Broker(folder / f"node-{node}", port, single_node(port) | shared | own, cluster_id=cluster_id))
    return nodes


def http_get(port: int, path: str) -> str | None:
    """The body of a 200 reply."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), opener.open(f"http://{HOST}:{port}{path}", timeout=5) as reply:
        return reply.read().decode()


class Worker(Child):
    def __init__(self, command, data_dir: Path, settings) -> None:
        self.port, self.data_dir = free_port(), data_dir
        settings = {"http_port": self.port, "data_dir": data_dir} | settings
        super().__init__(command, data_dir.with_suffix(".log"), environment(**settings))

    def get(self, path: str) -> str | None:
        return http_get(self.port, path)

    def wait_ready(self) -> None:
        wait_for("a worker to be ready", lambda: not self.alive or self.get("/readyz") is not None, 600)
        assert self.alive, self.log.read_text()[-3000:]


class Site(contextlib.ExitStack):
    """A deployment with a name of its own. Change `settings` freely; leaving the site kills its workers."""

    def __init__(self, brokers: str, folder: Path, **settings) -> None:
        super().__init__()
        self.folder, self.workers = folder, []
        name = f"test-{uuid.uuid4().hex[:8]}"
        self.settings = {"brokers": brokers, "name": name, "partitions": 2, "checkpoint_seconds": 1} | settings

    @property
    def connection(self) -> Connection:
        return Connection.from_environment(environment(**self.settings))

    @property
    def deployment(self) -> Deployment:
        return Deployment.from_environment(environment(**self.settings))

    def topic(self, kind: str) -> str:
        return self.deployment.topic(kind)

    def ensure_topics(self):
        return ensure_topics(self.connection, self.deployment)

    def create_topic(self, kind: str, partitions: int = 1, **configs) -> str:
        """Make NAME.kind as a user would, and return its full name. Write `cleanup.policy` as `cleanup_policy`."""
        admin, topic = Admin(self.connection), self.topic(kind)
        configs = {name.replace("_", "."): str(value) for name, value in configs.items()}
        admin.client.create_topics([NewTopic(topic, partitions, config=configs)])[topic].result()
        wait_for("a new topic", lambda: any(found.led for found in admin.describe([topic]).values()), every=0.05)
        return topic

    def producer(self, **config) -> Producer:
        defaults = {"enable.idempotence": True, "message.max.bytes": MAX_MESSAGE_BYTES}
        return Producer(self.connection.confluent() | defaults | config)

    def send(self, messages, kind: str = "records") -> None:
        """Deliver (key, value) pairs to NAME.kind. A dict goes as JSON."""
        producer, topic, errors = self.producer(), self.topic(kind), []
        for key, value in messages:
            value = json.dumps(value) if isinstance(value, dict) else value
            producer.produce(topic, value, key, on_delivery=lambda error, _: error and errors.append(error))
            producer.poll(0)
        assert (producer.flush(60), errors) == (0, [])

    def read(self, kind: str) -> list[Message]:
        """Every committed message now in NAME.kind."""
        topic = self.topic(kind)
        partitions = Admin(self.connection).describe([topic])[topic].partitions
        with Reader(self.connection, self.deployment, topic, range(partitions)) as reader:
            return list(reader.to_end())

    def add_worker(self, *arguments: str, command=(*COLLSTREAM, "worker"), wait=True, **settings) -> Worker:
        worker = Worker([*command, *arguments], self.folder / f"worker-{len(self.workers)}", self.settings | settings)
        self.callback(worker.kill)
        self.workers.append(worker)
        worker.start()
        if wait:
            worker.wait_ready()
        return worker

    def run(self, *arguments, input="", **settings) -> subprocess.CompletedProcess[str]:
        """Run a collstream command to its end."""
        command, env = [*COLLSTREAM, *map(str, arguments)], environment(**self.settings | settings)
        return subprocess.run(command, env=env, input=input, capture_output=True, text=True, timeout=600)

    def counts(self) -> dict[str, tuple[int, int]]:
        """Each device's records and labels, as last checkpointed."""
        done = self.run("inspect", "--json")
        assert done.returncode == 0, done.stderr
        return {row["device"]: (row["records"], row["labels"]) for row in map(json.loads, done.stdout.splitlines())}
