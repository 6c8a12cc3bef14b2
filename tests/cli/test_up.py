import contextlib
import re
import signal
import socket

import psutil
import pytest

from collstream.cli.local.broker import HOST, free_port
from collstream.cli.local.child import Child
from support.kafka import COLLSTREAM, Site, environment, gone, wait_for
from support.serving import call


@pytest.fixture
def local(tmp_path):
    """A site with no broker yet, in a folder whose name Java's properties files cannot hold as it is."""
    with Site(f"{HOST}:{free_port()}", tmp_path, data_dir=tmp_path / "José's \\data", http_port=free_port()) as site:
        site.port = site.settings["brokers"].split(":")[1]
        yield site


@contextlib.contextmanager
def up(site, *arguments, stop):
    """Runs `up` for the block, and then checks that this signal ends it and all that it started."""
    command = Child(
        [*COLLSTREAM, "up", "--port", site.port, *arguments], site.folder / "up.log", environment(**site.settings)
    )
    site.callback(command.kill)
    command.log.write_text("")
    command.start()

    def says(pattern):
        wait_for(pattern, lambda: not command.alive or re.search(pattern, command.log.read_text()), 900)
        assert command.alive, command.log.read_text()
        return re.search(pattern, command.log.read_text())

    yield says
    children = psutil.Process(command.process.pid).children(recursive=True)
    command.process.send_signal(stop)
    assert command.process.wait(120) == 0, command.log.read_text()
    assert children and all(map(gone, children))
    assert not re.search("Traceback|\x1b", command.log.read_text())


@pytest.mark.kafka
def test_it_keeps_its_data_and_the_demo_stays_apart(local):
    local.settings |= {"record_topics": (readings := local.topic("readings")), "checkpoint_seconds": 600}
    with up(local, stop=signal.SIGINT) as says:
        says(f"Waiting for the first message on {readings}")
        producer = local.producer(**{"allow.auto.create.topics": True})
        producer.produce(readings, '{"features": {"heat": 1}, "label": "ok"}', "mine")
        assert producer.flush(60) == 0
        says("Ctrl-C")
        console_port = int(says(r"The console is at http://127.0.0.1:(\d+)/")[1])
        assert call(console_port, "GET", "/v1/status").body["name"] == local.settings["name"]
        wait_for("an answer", lambda: local.read("predictions"))
        local.send([("fleet", "not a model")], "models")
        says("WARNING Skipped the model")
        second = local.run("up", "--kafka-only", "--port", free_port())
        assert second.returncode == 1 and "another `collstream up`" in second.stderr

    with up(local, "--demo", stop=signal.SIGTERM) as says:
        # The first labels come late, so both sides start below chance. How well they do later depends on the pace.
        says(r"\d\d,\d{3} answers; .* balanced accuracy [5-9]\d\.\d% \(alone [4-9]\d\.\d%")
        console_port = int(says(r"The console is at http://127.0.0.1:(\d+)/")[1])
        assert call(console_port, "GET", "/v1/status").body["name"] == "collstream-demo"
        assert local.counts() == {"mine": (1, 1)}  # Saved on the way out, since no checkpoint was due.
        assert "pump-007" in local.run("inspect", "--name", "collstream-demo").stdout


@pytest.mark.kafka
def test_it_can_be_stopped_while_kafka_starts(local):
    with up(local, "--kafka-only", stop=signal.SIGINT) as says:
        says("Starting Kafka")
        wait_for(
            "Kafka's first words",
            lambda: any(b"WARN" in log.read_bytes() for log in local.folder.glob("*/*/kafka.log")),
        )


@pytest.mark.parametrize("flag", ["--port", "--http-port", "--console-port"])
def test_a_port_that_is_taken_is_one_line(local, flag):
    with socket.create_server((HOST, 0)) as taken:
        done = local.run("up", "--port", local.port, flag, port := taken.getsockname()[1])
    assert done.returncode == 1
    assert re.fullmatch(f"collstream: cannot use port {port} .* in use; choose another with {flag}\n", done.stderr)
