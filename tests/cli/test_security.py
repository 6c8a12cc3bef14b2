import pytest

from collstream.errors import CollstreamError
from collstream.topics.admin import Admin
from collstream.topics.connection import Connection
from collstream.topics.trouble import UnreachableError
from support.commands import every_command
from support.kafka import Site, running
from support.secure import KEY_PASSWORD, PASSWORD, SecureBroker

pytestmark = pytest.mark.kafka
slow = pytest.mark.faults


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    broker = SecureBroker(tmp_path_factory.mktemp("secure"))
    with running(broker):
        yield broker


@pytest.mark.parametrize(
    ("listener", "mechanism", "least_rights"),
    [
        ("SASL", "PLAIN", True),
        ("MUTUAL", "PLAIN", False),
        ("SASL", "SCRAM-SHA-512", False),
        pytest.param("CLEAR", "SCRAM-SHA-256", False, marks=slow),
        pytest.param("CLEAR", "PLAIN", False, marks=slow),
    ],
)
def test_every_command_works_and_shows_no_secret(secure, tmp_path, listener, mechanism, least_rights):
    with Site(folder=tmp_path, **secure.settings(listener, sasl_mechanism=mechanism)) as site:
        site.settings["record_topics"] = site.create_topic("readings")
        if least_rights:
            secure.grant_documented_acls(site.deployment)
        shown = every_command(site, lambda command: {"sasl_username": command} if least_rights else {})
    assert PASSWORD not in shown and KEY_PASSWORD not in shown


@pytest.mark.parametrize(
    ("listener", "changes", "cause"),
    [
        ("SASL", {"sasl_password": "mistaken"}, "Invalid username or password"),
        ("SASL", {"sasl_password": "mistaken", "sasl_mechanism": "SCRAM-SHA-256"}, "invalid credentials"),
        ("SASL", {"tls_ca_file": ""}, "certificate verify failed"),
        ("MISNAMED", {}, "certificate verify failed"),
        ("MUTUAL", {"tls_certificate_file": "", "tls_key_file": ""}, "certificate"),
    ],
)
def test_a_refusal_names_its_cause_and_is_not_worth_retrying(secure, listener, changes, cause):
    with pytest.raises(CollstreamError, match=cause) as refusal:
        Admin(Connection(**secure.settings(listener, **changes)))
    assert not isinstance(refusal.value, UnreachableError)


@pytest.mark.parametrize(
    ("listener", "changes"), [("CLEAR", {"tls": "auto"}), ("SASL", {"tls": "false", "tls_ca_file": ""})]
)
def test_the_wrong_protocol_points_at_the_settings(secure, listener, changes):
    with pytest.raises(CollstreamError, match="COLLSTREAM_TLS"):
        Admin(Connection(**secure.settings(listener, **changes)))


def test_a_broker_may_be_misnamed_if_that_is_asked_for(secure):
    assert Admin(Connection(**secure.settings("MISNAMED", tls_verify_host=False))).broker_ids == [1]


@pytest.mark.parametrize("command", ["worker", "feed", "inspect", "doctor", "reset", "demo", "serve"])
def test_a_wrong_password_ends_a_command_in_one_line(secure, tmp_path, command):
    (file := tmp_path / "history.csv").write_text("heat,label\n1,a\n")
    with Site(folder=tmp_path, **secure.settings("SASL", sasl_password="mistaken")) as site:
        done = site.run(
            command, *{"feed": [file], "serve": ["--port=0"]}.get(command, []), data_dir=tmp_path, http_port=0
        )
    assert done.returncode == 1 and "Invalid username or password" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr and "mistaken" not in done.stdout + done.stderr


def test_a_missing_right_is_named(secure, tmp_path):
    site = Site(folder=tmp_path, **secure.settings("SASL", sasl_username="worker"))
    with pytest.raises(CollstreamError, match=f"topic {site.deployment.name}.*authorization failed"):
        site.ensure_topics()
