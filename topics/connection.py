"""How every client reaches Kafka."""

import logging
import os
import re
import ssl
from dataclasses import dataclass
from typing import Any

from ..errors import CollstreamError
from ..settings import Settings, setting
from .aws import msk_tokens

_WITH_PASSWORD = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_MECHANISMS = (*_WITH_PASSWORD, "OAUTHBEARER", "AWS_MSK_IAM")
_LOOPBACK_URL = re.compile(r"http://(127\.0\.0\.1|localhost)(:\d+)?(/|$)")


@dataclass(frozen=True)
class Connection(Settings):
    """Connection to Kafka."""

    brokers: str = setting("127.0.0.1:9092", "host:port of one or more brokers, with commas")
    sasl_username: str = setting("", "log in with SASL as this user, or for OAUTHBEARER this client id")
    sasl_password: str = setting("", "its password or secret; set the variable, since `ps` shows flags", secret=True)
    sasl_mechanism: str = setting("PLAIN", "how to log in", choices=_MECHANISMS)
    oauth_token_url: str = setting("", "for OAUTHBEARER, the OIDC provider's token endpoint")
    oauth_scope: str = setting("", "the scope to ask it for")
    oauth_extensions: tuple[str, ...] = setting((), "SASL extensions for the broker, as name=value")
    oauth_ca_file: str = setting("", "PEM file of the authorities to trust for that endpoint, in place of the system's")
    aws_region: str = setting("", "for AWS_MSK_IAM, the cluster's region, if it is not AWS_REGION")
    tls: str = setting("auto", "encrypt; auto does so given a login or a TLS file", choices=("auto", "true", "false"))
    tls_ca_file: str = setting("", "PEM file of the authorities to trust, in place of the system's")
    tls_certificate_file: str = setting("", "PEM file of this client's certificate, for mutual TLS")
    tls_key_file: str = setting("", "PEM file of that certificate's private key")
    tls_key_password: str = setting("", "password of that key, if it has one", secret=True)
    tls_verify_host: bool = setting(True, "require a broker's certificate to name its host")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.sasl_username) != bool(self.sasl_password):
            raise CollstreamError("COLLSTREAM_SASL_USERNAME and COLLSTREAM_SASL_PASSWORD must be set together")
        self._check_login()
        if bool(self.tls_certificate_file) != bool(self.tls_key_file):
            raise CollstreamError("COLLSTREAM_TLS_CERTIFICATE_FILE and COLLSTREAM_TLS_KEY_FILE must be set together")
        if self.tls == "false" and (self.tls_ca_file or self.tls_key_file):
            raise CollstreamError("COLLSTREAM_TLS is false, but a TLS file is set")
        if "@" in self.brokers or "/" in self.brokers:  # Not shown, since a URL may hold a password.
            raise CollstreamError("COLLSTREAM_BROKERS takes host:port, with no scheme, user or password")
        if not self.addresses:
            raise CollstreamError("COLLSTREAM_BROKERS names no broker")
        self._check_tls_files()  # The clients' own errors do not say which file is wrong.

    def _check_login(self) -> None:
        mechanism, url = self.sasl_mechanism, self.oauth_token_url
        if mechanism == "AWS_MSK_IAM":
            if self.sasl_username:
                raise CollstreamError("AWS_MSK_IAM takes AWS's own credentials, and no COLLSTREAM_SASL_USERNAME")
            if not self._region:
                raise CollstreamError("AWS_MSK_IAM needs COLLSTREAM_AWS_REGION, or AWS_REGION")
        elif mechanism != "PLAIN" and not self.sasl_username:
            raise CollstreamError("COLLSTREAM_SASL_MECHANISM needs COLLSTREAM_SASL_USERNAME and its password")
        if (mechanism == "OAUTHBEARER") != bool(url):
            raise CollstreamError("COLLSTREAM_OAUTH_TOKEN_URL and the mechanism OAUTHBEARER must be set together")
        in_clear = _LOOPBACK_URL.match(url) or (self.tls == "false" and url.startswith("http://"))
        if url and (not (url.startswith("https://") or in_clear) or "@" in url.split("/")[2]):
            raise CollstreamError("COLLSTREAM_OAUTH_TOKEN_URL must start with https://, and hold no user or password")
        if not all(re.fullmatch(r"[A-Za-z]+=\S*", extension) for extension in self.oauth_extensions):
            raise CollstreamError("COLLSTREAM_OAUTH_EXTENSIONS takes name=value, with commas")

    @property
    def _region(self) -> str:
        return self.aws_region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "")

    @property
    def _logs_in(self) -> bool:
        return bool(self.sasl_username) or self.sasl_mechanism == "AWS_MSK_IAM"

    @property
    def addresses(self) -> list[str]:
        return self.brokers.replace(",", " ").split()

    @property
    def encrypted(self) -> bool:
        """Whether to use TLS. A password goes in clear only for someone who asks for that."""
        if self.tls == "auto":
            return bool(self._logs_in or self.tls_ca_file or self.tls_key_file)
        return self.tls == "true"

    @property
    def protocol(self) -> str:
        """Kafka's `security.protocol`."""
        return ("SASL_" if self._logs_in else "") + ("SSL" if self.encrypted else "PLAINTEXT")

    def confluent(self) -> dict[str, Any]:
        """What every confluent-kafka client starts from. It holds secrets, so never log it."""
        config: dict[str, Any] = {
            "bootstrap.servers": ",".join(self.addresses),
            "security.protocol": self.protocol,
            "client.id": "collstream",
            "allow.auto.create.topics": False,
            "reconnect.backoff.max.ms": 1000,
            "socket.keepalive.enable": True,
            "enable.metrics.push": False,
            "logger": _CLIENT_LOG,
        }
        if self._logs_in:
            config |= {name: value for name, value in self._login().items() if value}
        if self.encrypted:
            tls = {
                "ssl.endpoint.identification.algorithm": "https" if self.tls_verify_host else "none",
                "ssl.ca.location": self.tls_ca_file,
                "ssl.certificate.location": self.tls_certificate_file,
                "ssl.key.location": self.tls_key_file,
                "ssl.key.password": self.tls_key_password,
            }
            config |= {name: value for name, value in tls.items() if value}
        return config

    def _login(self) -> dict[str, Any]:
        """The client's SASL config.

        The client fetches a new token before the last expires, and logs in again when the broker asks.
        """
        mechanism, user, password = self.sasl_mechanism, self.sasl_username, self.sasl_password
        if mechanism in _WITH_PASSWORD:
            return {"sasl.mechanism": mechanism, "sasl.username": user, "sasl.password": password}
        if mechanism == "AWS_MSK_IAM":
            (tokens := msk_tokens(self._region)).refresh()  # Here a failure can name its cause.
            return {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": tokens}
        return {
            "sasl.mechanism": mechanism,
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": self.oauth_token_url,
            "sasl.oauthbearer.client.id": user,
            "sasl.oauthbearer.client.secret": password,
            "sasl.oauthbearer.scope": self.oauth_scope,
            "sasl.oauthbearer.extensions": ",".join(self.oauth_extensions),
            # The client's own default is a path that only some distributions have.
            "https.ca.location": self.oauth_ca_file or ssl.get_default_verify_paths().cafile,
        }

    def _check_tls_files(self) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        for name, file in ("TLS_CA_FILE", self.tls_ca_file), ("OAUTH_CA_FILE", self.oauth_ca_file):
            try:
                if file:
                    context.load_verify_locations(file)
            except OSError as error:
                raise CollstreamError(f"COLLSTREAM_{name} is not a readable PEM file: {error.strerror}") from None
        if self.tls_key_file:
            try:
                context.load_cert_chain(self.tls_certificate_file, self.tls_key_file, self.tls_key_password)
            except OSError as error:
                raise CollstreamError(
                    "COLLSTREAM_TLS_CERTIFICATE_FILE, COLLSTREAM_TLS_KEY_FILE and COLLSTREAM_TLS_KEY_PASSWORD"
                    f" do not open as a PEM certificate and its key: {error.strerror}"
                ) from None


# Silent unless a command sets up logging: librdkafka would write every retry to the terminal.
_CLIENT_LOG = logging.getLogger("librdkafka")
_CLIENT_LOG.addHandler(logging.NullHandler())
