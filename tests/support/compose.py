"""The compose files as docker-compose reads them, and their services as processes on loopback."""

import contextlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import yaml

from collstream.cli.local.broker import HOST, free_port
from collstream.cli.local.child import Child
from collstream.cli.local.java import java_command
from support.kafka import COLLSTREAM, Site, environment, http_get, wait_for

ROOT = Path(__file__).parents[2]


def tool(name):
    path = shutil.which(name)
    assert path, f"this test needs {name} on the path; .ci/run installs it"
    return path


def read_compose(folder, *overrides, dotenv="", profile=""):
    """The services. They are read from a copy, so that a developer's own .env plays no part."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    shutil.copytree(ROOT / "deploy", folder / "deploy", dirs_exist_ok=True)
    if overrides:  # As the manual has users do it.
        dotenv = f"COMPOSE_FILE={':'.join(['docker-compose.yml', *overrides])}\n{dotenv}"
    if dotenv:
        (folder / ".env").write_text(dotenv)
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "DOCKER_HOST": f"unix://{folder}/no-engine"}
    command = [tool("docker-compose"), f"--profile={profile}", "config", "--format=json"]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode or done.stderr:
        raise ValueError(done.stderr)
    return json.loads(done.stdout)["services"]


class Stack(contextlib.ExitStack):
    """Runs services with their own commands and variables. Only hosts, ports and folders are changed."""

    def __init__(self, services, folder):
        super().__init__()
        self.services, self.folder = services, folder
        self.ports = {port: free_port() for port in (9092, 9093, 9094, 19092)}
        self.workers = []

    def on_loopback(self, text):
        text = re.sub(r"[\w.-]*:(1?909\d)\b", lambda found: f"{HOST}:{self.ports[int(found[1])]}", text)
        return text.replace("/var/lib", str(self.folder))

    def variables(self, service):
        return {name: self.on_loopback(value) for name, value in self.services[service]["environment"].items()}

    def site(self, name="collstream", port=9092, **settings):
        """What a client outside the containers sees."""
        return Site(f"{HOST}:{self.ports[port]}", self.folder, name=name, **settings)

    def run(self, name, command, variables=None):
        child = Child(command, self.folder / f"{name}.log", environment() | (variables or {}))
        self.callback(child.kill)
        child.start()
        return child

    def start_kafka(self):
        """The image's launch script runs this same class, which writes the properties and formats the data folder."""
        defaults, mounted, final = folders = [self.folder / name for name in ("defaults", "mounted", "final")]
        for folder in folders:
            folder.mkdir()
        setup = [
            *java_command(),
            "kafka.docker.KafkaDockerWrapper",
            "setup",
            "-D",
            defaults,
            "-M",
            mounted,
            "-F",
            final,
        ]
        subprocess.run(setup, env=self.variables("kafka"), check=True)
        ready_line = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
        kafka = self.run("kafka", [*java_command(), ready_line, "kafka.Kafka", str(final / "server.properties")])
        wait_for("Kafka", lambda: not kafka.alive or "Kafka Server started" in kafka.log.read_text())
        assert kafka.alive, kafka.log.read_text()

    def start(self, service, *arguments, **variables):
        command = [*COLLSTREAM, *map(self.on_loopback, self.services[service]["command"]), *arguments]
        return self.run(f"{service}-{len(self.workers)}", command, self.variables(service) | variables)

    def start_workers(self, *services):
        for service in services:
            port = free_port()
            child = self.start(service, COLLSTREAM_HTTP_HOST=HOST, COLLSTREAM_HTTP_PORT=str(port))
            self.workers.append((service, port, child))
        for _, port, child in self.workers:
            wait_for("a worker", lambda port=port, child=child: not child.alive or http_get(port, "/readyz"), 900)
            assert child.alive, child.log.read_text()

    def start_prometheus(self, scrape_interval):
        """Returns its port. The workers' addresses stand in for Docker's DNS."""
        config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": scrape_interval, "evaluation_interval": "2s"}
        for job in config["scrape_configs"]:
            [discovery] = job.pop("dns_sd_configs")
            job["static_configs"] = [
                {"targets": [f"{HOST}:{port}"], "labels": {"__meta_dns_name": service}}
                for service, port, _ in self.workers
                if service in discovery["names"]
            ]
        folder, port = shutil.copytree(ROOT / "deploy/prometheus", self.folder / "prometheus"), free_port()
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"
        self.run("prometheus", [tool("prometheus"), *flags, f"--web.listen-address={HOST}:{port}"])
        wait_for("Prometheus", lambda: http_get(port, "/-/ready"))
        return port
