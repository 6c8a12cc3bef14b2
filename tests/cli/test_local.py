import functools
import hashlib
import http.server
import subprocess
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest

from collstream.cli.local import java
from collstream.cli.local.broker import HOST, Broker, free_port, single_node
from collstream.cli.local.child import Child
from collstream.errors import CollstreamError
from support.kafka import gone, running, wait_for

PINS = {"org.example:tool:1.0": hashlib.sha256(b"genuine").hexdigest()}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A jar in a Maven repository on loopback."""
    jar = tmp_path / "mirror/org/example/tool/1.0/tool-1.0.jar"
    jar.parent.mkdir(parents=True)
    jar.write_bytes(b"genuine")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with http.server.HTTPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        settings = SimpleNamespace(repositories={"mirror": f"http://{HOST}:{server.server_port}"})
        monkeypatch.setattr(java.GlobalSettings, "load", lambda: settings)
        monkeypatch.setenv("no_proxy", HOST)
        yield jar
        server.shutdown()


def test_a_jar_is_fetched_once_and_again_if_it_was_cut_short(served, tmp_path):
    [jar] = java.fetch_jars(PINS, tmp_path / "cache")
    jar.write_bytes(b"genu")
    assert java.fetch_jars(PINS, tmp_path / "cache")[0].read_bytes() == b"genuine"
    served.unlink()
    assert java.fetch_jars(PINS, tmp_path / "cache") == [jar]
    with pytest.raises(CollstreamError, match=r"cannot download tool-1\.0\.jar"):
        java.fetch_jars(PINS, tmp_path / "empty")


def test_a_jar_with_another_checksum_is_not_kept(served, tmp_path):
    served.write_bytes(b"altered")
    with pytest.raises(CollstreamError, match="pinned checksum"):
        java.fetch_jars(PINS, tmp_path / "cache")
    assert not list((tmp_path / "cache").rglob("*.jar"))


def test_with_no_java_one_is_asked_for_and_failure_is_one_line(tmp_path, monkeypatch):
    asked = []

    def offline(**wanted):
        asked.append(wanted["version"])
        raise ConnectionError("no\nnetwork")

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr("cjdk.java_home", offline)
    with pytest.raises(CollstreamError, match=r"\AKafka needs Java 17 or later.*\Z"):
        java.find_java()
    assert asked == ["17"]


def test_a_child_that_ignores_the_request_to_stop_is_killed(tmp_path):
    child = Child(["sh", "-c", "trap '' TERM; echo deaf; sleep 600"], tmp_path / "log")
    child.start()
    wait_for("the trap", child.log.read_text)
    child.stop(seconds=0.1)
    assert child.process.returncode == -9


def test_a_child_does_not_outlive_a_parent_that_is_killed(tmp_path):
    script = (
        "from collstream.cli.local.child import Child, Path; child = Child(['sleep', '600'], Path('log'));"
        "child.start(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.kill()
    assert children and wait_for("the children to end", lambda: all(map(gone, children)))


@pytest.mark.kafka
def test_a_broker_that_cannot_start_says_why(tmp_path):
    port = free_port()
    with (
        pytest.raises(CollstreamError, match=r"num\.partitions.*kafka\.log"),
        running(Broker(tmp_path, port, single_node(port) | {"num.partitions": "many"})),
    ):
        pass
