"""Hosted Kafka, as played by a real broker."""

import json
import os
import random
import sys
import time

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

from collstream.errors import CollstreamError
from collstream.topics.admin import Admin
from collstream.topics.aws import msk_tokens
from collstream.topics.connection import Connection
from support.commands import every_command
from support.counting import Ledger, committed
from support.hosted import AWS_SECRET, AWS_VARIABLES, CLIENT_SECRET, HostedBroker
from support.kafka import Site, running, wait_for
from support.workers import metric, stop_cleanly

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    broker = HostedBroker(tmp_path_factory.mktemp("hosted"))
    with running(broker), broker.endpoint:
        yield broker
        broker.endpoint.shutdown()


@pytest.fixture(autouse=True)
def dummy_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in AWS_VARIABLES.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    msk_tokens.cache_clear()


@pytest.mark.parametrize("listener", ["OIDC", "IAM"])
def test_every_command_logs_in_with_a_token_and_shows_none(hosted, tmp_path, listener):
    with Site(folder=tmp_path, **hosted.settings(listener)) as site:
        site.settings["record_topics"] = site.create_topic("readings")
        shown = every_command(site)
    starts_of_tokens = "eyJhbGci", "aHR0cHM6Ly9rYWZrYS"
    assert not [secret for secret in (CLIENT_SECRET, AWS_SECRET, *starts_of_tokens) if secret in shown]


def test_a_worker_outlives_its_oidc_tokens(hosted, tmp_path, monkeypatch):
    monkeypatch.setattr(hosted.endpoint, "life_seconds", 8)
    with Site(hosted.address, tmp_path) as site:
        ledger = Ledger(site)
        worker = ledger.add_worker(**hosted.settings("OIDC"))
        issued = len(hosted.endpoint.tokens)
        time.sleep(10)
        ledger.send()
        ledger.settle()
        assert len(hosted.endpoint.tokens) > issued
        assert worker.log.read_text().count("Restored partition") == 2


@pytest.mark.faults
def test_a_worker_waits_while_it_can_get_no_token(hosted, tmp_path, monkeypatch):
    monkeypatch.setattr(hosted.endpoint, "life_seconds", 8)
    with Site(hosted.address, tmp_path, session_seconds=6) as site:
        ledger = Ledger(site)
        worker = ledger.add_worker(**hosted.settings("OIDC"))
        hosted.endpoint.away = True
        for _ in range(25):
            ledger.send(10)
            time.sleep(1)
        assert committed(site) != ledger.sent
        hosted.endpoint.away = False
        ledger.settle(180)
        assert worker.alive


def test_the_token_endpoint_is_verified_by_the_systems_authorities(hosted, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(hosted.endpoint.ca_file))
    assert Admin(Connection(**hosted.settings("OIDC", oauth_ca_file="", oauth_extensions=()))).broker_ids == [1]


def test_a_client_outlives_its_iam_tokens(hosted, monkeypatch):
    monkeypatch.setattr(MSKAuthTokenProvider, "DEFAULT_TOKEN_EXPIRY_SECONDS", 4)
    admin = Admin(Connection(**hosted.settings("IAM")))
    time.sleep(5)
    assert admin.describe(["absent"]) == {}


@pytest.mark.parametrize(
    ("listener", "changes", "cause"),
    [
        ("OIDC", {"sasl_password": "mistaken"}, "invalid_client"),
        ("OIDC", {"oauth_ca_file": ""}, "certificate"),
        ("IAM", {"aws_region": "us-east-1"}, "invalid_token"),
    ],
)
def test_a_refused_login_ends_a_command_in_one_line(hosted, tmp_path, listener, changes, cause):
    done = Site(folder=tmp_path, **hosted.settings(listener, **changes)).run("inspect")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1), done.stderr
    assert cause in done.stderr and "mistaken" not in done.stderr


def test_a_missing_signer_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(CollstreamError, match="`aws` extra"):
        Connection(sasl_mechanism="AWS_MSK_IAM", aws_region="eu-west-1").confluent()


def test_refused_configs_are_done_without_and_their_cost_is_logged(hosted, tmp_path, caplog):
    site = Site(hosted.address, tmp_path)
    configs = site.ensure_topics().configs
    models = configs[site.topic("models")]
    assert (models["cleanup.policy"], models["segment.ms"]) == ("compact", "3600000")
    assert configs[site.topic("dead-letters")]["retention.ms"] == str(14 * 86_400_000)
    assert len(caplog.messages) == 6
    (lag,) = (message for message in caplog.messages if "max.compaction.lag.ms" in message)
    assert "models" in lag and "devices-state" in lag and "forgotten device" in lag


def test_compaction_is_insisted_on(hosted, tmp_path):
    with pytest.raises(CollstreamError, match=r"cannot create topic uncompacted\.\S+: this plan has no compaction"):
        Site(hosted.address, tmp_path, name="uncompacted").ensure_topics()


def test_a_deployment_with_large_state_works_within_a_megabyte(hosted, tmp_path):
    rng = random.Random(0)

    def text():
        words = " ".join(f"w{rng.randrange(60_000)}" for _ in range(1500))
        return {"features": {"text": words}, "label": f"c{rng.randrange(8)}"}

    with Site(hosted.address, tmp_path) as site:
        worker = site.add_worker()
        site.send([*((f"d{n % 2}", text()) for n in range(400)), ("d0", "junk" * 249_000)])
        counts = {"d0": (200, 200), "d1": (200, 200)}
        wait_for("the labels", lambda: site.counts() == counts, 300, 2)
        wait_for("a large row", lambda: any(len(row) > 1_000_000 for row in site.read("iusds-state")), every=2)
        stop_cleanly(worker)
        worker = site.add_worker()
        assert metric(worker, "classes") == 8
        assert metric(worker, "models_skipped_total") == metric(worker, "messages_skipped_total") == 0
        assert "own:linear" in site.run("inspect", "d0").stdout
        assert all(json.loads(chunk.value())["rows"] for chunk in site.read("training"))
        (letter,) = site.read("dead-letters")
        assert dict(letter.headers())["reason"].endswith(b"; this copy is cut short")
        assert letter.value().startswith(b"junk" * 200_000)
