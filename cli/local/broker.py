"""One Apache Kafka node, as a child process."""

import base64
import socket
import subprocess
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...errors import CollstreamError
from .child import Child
from .java import java_command

HOST = "127.0.0.1"
_START_SECONDS = 180


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def single_node(port: int) -> dict[str, object]:
    """The properties of a cluster of one, on loopback."""
    controller = f"{HOST}:{free_port()}"
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{HOST}:{port},CONTROLLER://{controller}",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "log.cleaner.dedupe.buffer.size": 32 << 20,
    }


class Broker(Child):
    """Keeps its data in `folder`, between runs too. `port` is the one that clients use."""

    def __init__(
        self,
        folder: Path,
        port: int,
        properties: Mapping[str, object] | None = None,
        *,
        cluster_id: str | None = None,
        format_arguments: Sequence[str] = (),
        java: Sequence[str] = (),
    ) -> None:
        java = java or java_command()
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.address = port, f"{HOST}:{port}"
        config, data = folder / "kafka.properties", folder.resolve() / "data"
        properties = {**(properties or single_node(port)), "log.dirs": data}
        config.write_text("".join(f"{name}={_escaped(str(value))}\n" for name, value in properties.items()))
        ready_line = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
        super().__init__([*java, ready_line, "kafka.Kafka", str(config)], folder / "kafka.log")
        if not (data / "meta.properties").exists():
            tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id or new_cluster_id()}"]
            with self.log.open("wb") as log:
                command = [*java, *tool, f"--config={config}", *format_arguments]
                if subprocess.run(command, stdout=log, stderr=log).returncode:
                    raise CollstreamError(f"Kafka could not prepare its folder: {self.last_words()}")

    def start(self) -> None:
        """Returns at once, since the nodes of a cluster wait for each other."""
        self.log.write_bytes(b"")
        super().start()

    def wait_ready(self) -> None:
        # Its port opens long before it serves. Its log tells when, and needs no credentials.
        deadline = time.monotonic() + _START_SECONDS
        while b"Kafka Server started" not in self.log.read_bytes():
            if not self.alive or time.monotonic() > deadline:
                raise CollstreamError(f"Kafka did not start: {self.last_words()}")
            time.sleep(0.1)


def _escaped(value: str) -> str:
    """Java reads a properties file as Latin-1 with escapes, and a home folder may have any name."""
    units = memoryview(value.encode("utf-16")).cast("H")[1:]
    return "".join(chr(unit) if 32 <= unit < 127 and chr(unit) != "\\" else f"\\u{unit:04x}" for unit in units)
