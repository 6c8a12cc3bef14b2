import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from collstream.cli import demo
from collstream.cli.local.broker import HOST, free_port
from collstream.cli.local.java import java_command
from collstream.errors import CollstreamError
from collstream.topics.deployment import Deployment
from support.compose import ROOT, Stack, read_compose
from support.kafka import wait_for
from support.serving import call

pytestmark = pytest.mark.deploy
WORKERS = ("devices", "iusds", "trainer")
REMOTE = "REMOTE_HOST=plant.example\nREMOTE_PASSWORD=Zq81xxPw\n"


def read_yaml(path):
    return yaml.safe_load(Path(path).read_text())


def on_host(service, path):
    """Where a container's path is, through its bind mounts."""
    [found] = [
        Path(mount["source"]) / Path(path).relative_to(mount["target"])
        for mount in service["volumes"]
        if mount["type"] == "bind" and Path(path).is_relative_to(mount["target"])
    ]
    return found


def test_with_no_variable_set_every_service_is_pinned_checked_and_private(tmp_path):
    services = read_compose(tmp_path)
    assert set(services) == {"kafka", *WORKERS, "serve", "snapshot", "prometheus", "grafana"}
    for service in services.values():
        assert "build" in service or service["image"].count(".") == 2
        assert service["restart"] == "unless-stopped"
        assert service["healthcheck"]["test"]
        assert "volume" in {mount["type"] for mount in service["volumes"]}
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
    for name in WORKERS:
        assert not {"ports", "container_name"} & services[name].keys(), "either would stop --scale"
        assert services[name]["depends_on"]["kafka"]["condition"] == "service_healthy"


def test_the_image_of_kafka_is_the_version_that_the_tests_run(tmp_path):
    image = read_compose(tmp_path)["kafka"]["image"]
    assert f"kafka_2.13:{image.partition(':')[2]}\n" in (ROOT / "cli/local/jars.txt").read_text()
    assert read_compose(tmp_path, "deploy/open-kafka.yml", dotenv=REMOTE)["kafka-user"]["image"] == image


def test_settings_reach_the_workers_and_never_the_demo(tmp_path):
    dotenv = "COLLSTREAM_RECORD_TOPICS=readings\nCOLLSTREAM_BROKERS=127.0.0.1:9092\nKAFKA_PORT=9292\n"
    services = read_compose(tmp_path, dotenv=dotenv, profile="demo")
    for name in (*WORKERS, "serve", "snapshot"):
        assert services[name]["environment"]["COLLSTREAM_RECORD_TOPICS"] == "readings"
        assert services[name]["environment"]["COLLSTREAM_BROKERS"] == "kafka:19092"
    for name in ("demo", "demo-worker", "demo-serve"):
        assert "COLLSTREAM_RECORD_TOPICS" not in services[name]["environment"]
    assert {services[name]["environment"]["COLLSTREAM_NAME"] for name in ("demo-worker", "demo-serve")} == {demo.NAME}
    assert services["kafka"]["ports"][0]["published"] == "9292"
    assert "HOST://127.0.0.1:9292" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_with_your_own_cluster_no_broker_starts(tmp_path):
    with pytest.raises(ValueError, match="COLLSTREAM_BROKERS"):
        read_compose(tmp_path, "deploy/own-cluster.yml")
    dotenv = "COLLSTREAM_BROKERS=plant.example:9092"
    services = read_compose(tmp_path, "deploy/own-cluster.yml", dotenv=dotenv)
    assert "kafka" not in services
    for name in (*WORKERS, "serve", "snapshot"):
        assert services[name]["environment"]["COLLSTREAM_BROKERS"] == "plant.example:9092"
        assert {mount["target"] for mount in services[name]["volumes"]} == {"/var/lib/collstream", "/run/secrets"}
    services = read_compose(tmp_path, "deploy/own-cluster.yml", dotenv=dotenv, profile="demo")
    assert "kafka" in services
    assert services["demo"]["environment"]["COLLSTREAM_BROKERS"] == "kafka:19092"


@pytest.mark.parametrize("token", ["", "chosen-by-hand"])
def test_the_console_needs_a_token_and_prints_only_one_that_it_made(tmp_path, token):
    port = free_port()
    services = read_compose(tmp_path, dotenv=f"CONSOLE_PORT={port}\nCOLLSTREAM_SERVE_TOKEN={token}\n")
    assert [(each["published"], each["target"]) for each in services["serve"]["ports"]] == [(str(port), port)]
    (tmp_path / "collstream").mkdir()
    with Stack(services, tmp_path) as stack:
        server = stack.start("serve", f"--host={HOST}")
        link = wait_for("the link", lambda: re.search(r"console is at (\S+?)(#token=(\S+))?\n", server.log.read_text()))
        assert link[1] == f"http://{HOST}:{port}/" and bool(link[3]) != bool(token)
        assert call(port, "GET", "/openapi.json").status == 401
        assert call(port, "GET", "/openapi.json", Authorization=f"Bearer {token or link[3]}").status == 200
        subprocess.run([sys.executable, *services["serve"]["healthcheck"]["test"][2:]], check=True)


def test_a_trial_has_the_deployments_settings_under_its_own(tmp_path):
    (tmp_path / "trial.env").write_text("COLLSTREAM_WINDOW=50\n")
    dotenv = "COLLSTREAM_NAME=pumps\nCOLLSTREAM_WINDOW=200\nCOLLSTREAM_RECORD_TOPICS=readings\n"
    services = read_compose(tmp_path, dotenv=dotenv, profile="trial")
    trial = Deployment.from_environment(services["trial"]["environment"])
    assert trial.sources == {"pumps-trial.records": "own", "readings": "records", "pumps.records": "own"}
    assert [services[name]["environment"]["COLLSTREAM_WINDOW"] for name in ("devices", "trial")] == ["200", "50"]


def test_prometheus_looks_for_every_worker(tmp_path):
    services = read_compose(tmp_path, profile="*")
    config = read_yaml(on_host(services["prometheus"], "/etc/prometheus/prometheus.yml"))
    sought = {
        (job["job_name"], name, str(discovery["port"]))
        for job in config["scrape_configs"]
        for discovery in job["dns_sd_configs"]
        for name in discovery["names"]
    }
    workers = {name: s["environment"] for name, s in services.items() if (s.get("command") or [""])[0] == "worker"}
    assert sought == {
        (variables.get("COLLSTREAM_NAME", "collstream"), name, variables["COLLSTREAM_HTTP_PORT"])
        for name, variables in workers.items()
    }


def test_grafana_opens_on_the_dashboard_and_has_no_account(tmp_path):
    grafana = read_compose(tmp_path)["grafana"]
    variables = grafana["environment"]
    assert (variables["GF_AUTH_ANONYMOUS_ENABLED"], variables["GF_AUTH_ANONYMOUS_ORG_ROLE"]) == ("true", "Viewer")
    assert variables["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    home = on_host(grafana, variables["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    [provider] = read_yaml(on_host(grafana, "/etc/grafana/provisioning/dashboards/provider.yml"))["providers"]
    assert on_host(grafana, provider["options"]["path"]) == home.parent
    [source] = read_yaml(on_host(grafana, "/etc/grafana/provisioning/datasources/prometheus.yml"))["datasources"]
    assert {panel["datasource"]["uid"] for panel in read_yaml(home)["panels"] if "targets" in panel} == {source["uid"]}
    scrape_interval = read_yaml(ROOT / "deploy/prometheus/prometheus.yml")["global"]["scrape_interval"]
    assert source["jsonData"]["timeInterval"] == scrape_interval


def test_kafka_does_not_open_without_a_password(tmp_path):
    with pytest.raises(ValueError, match="REMOTE_PASSWORD"):
        read_compose(tmp_path, "deploy/open-kafka.yml", dotenv="REMOTE_HOST=plant.example")


def test_an_opened_kafka_lets_in_only_those_with_the_password(tmp_path):
    services = read_compose(tmp_path, "deploy/open-kafka.yml", dotenv=REMOTE)
    assert [port["target"] for port in services["kafka"]["ports"] if "host_ip" not in port] == [9094]
    with Stack(services, tmp_path) as stack:
        stack.start_kafka()
        script, *arguments = map(stack.on_loopback, services["kafka-user"]["command"])
        assert script.endswith("/kafka-configs.sh")
        subprocess.run([*java_command(), "kafka.admin.ConfigCommand", *arguments], check=True)
        stack.site().ensure_topics()
        login = {"port": 9094, "sasl_username": "producer", "sasl_mechanism": "SCRAM-SHA-512", "tls": "false"}
        stack.site(**login, sasl_password="Zq81xxPw").send([("pump-1", {"features": {}})])
        assert [message.key() for message in stack.site().read("records")] == [b"pump-1"]
        for stranger in (stack.site(**login, sasl_password="wrong"), stack.site(port=9094)):
            with pytest.raises(CollstreamError):
                stranger.ensure_topics()
