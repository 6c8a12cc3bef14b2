import pytest

from collstream.errors import CollstreamError
from collstream.topics.connection import Connection
from collstream.topics.deployment import Deployment

LOGIN = {"sasl_username": "u", "sasl_password": "hunter2"}
OAUTH = LOGIN | {"sasl_mechanism": "OAUTHBEARER"}


@pytest.mark.parametrize(
    ("settings", "protocol"),
    [({}, "PLAINTEXT"), ({"tls": "true"}, "SSL"), (LOGIN, "SASL_SSL"), (LOGIN | {"tls": "false"}, "SASL_PLAINTEXT")],
)
def test_a_password_goes_in_clear_only_when_asked(settings, protocol):
    connection = Connection(**settings)
    assert connection.confluent()["security.protocol"] == protocol
    assert "hunter2" not in repr(connection)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"sasl_password": "hunter2"}, "SASL_USERNAME"),
        ({"sasl_mechanism": "SCRAM-SHA-512"}, "SASL_USERNAME"),
        ({"brokers": "sasl_ssl://u:hunter2@kafka:9093"}, "BROKERS"),
        (OAUTH, "OAUTH_TOKEN_URL"),
        (OAUTH | {"oauth_token_url": "http://login.invalid/token"}, "https://"),
        (OAUTH | {"oauth_token_url": "https://u:hunter2@login.invalid/token"}, "no user or password"),
        (LOGIN | {"sasl_mechanism": "AWS_MSK_IAM", "aws_region": "eu-west-1"}, "AWS's own credentials"),
        ({"brokers": " , "}, "BROKERS"),
        ({"tls_key_file": __file__}, "TLS_CERTIFICATE_FILE"),
        ({"tls": "false", "tls_ca_file": __file__}, "TLS is false"),
        ({"tls_ca_file": __file__}, "TLS_CA_FILE"),
        ({"tls_ca_file": __file__ + ".absent"}, "No such file"),
        ({"tls_certificate_file": __file__, "tls_key_file": __file__, "tls_key_password": "hunter2"}, "TLS_KEY_FILE"),
    ],
)
def test_a_connection_that_cannot_work_names_the_setting_and_no_secret(settings, named):
    with pytest.raises(CollstreamError, match=named) as refusal:
        Connection(**settings)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"name": "../up"}, "COLLSTREAM_NAME"),
        ({"record_topics": ("^all.*",)}, "not a Kafka topic"),
        ({"record_topics": ("collstream.predictions",)}, "deployment's own"),
        ({"record_topics": ("both",), "label_topics": ("both",)}, "twice"),
    ],
)
def test_names_that_cannot_work_are_refused(settings, reason):
    with pytest.raises(CollstreamError, match=reason):
        Deployment(**settings)
