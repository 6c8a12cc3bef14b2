"""How every client reaches Kafka."""

import logging
import ssl
from dataclasses import dataclass
from typing import Any

from ..errors import CollstreamError
from ..settings import Settings, setting

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


@dataclass(frozen=True)
class Connection(Settings):
    """Connection to Kafka."""

    brokers: str = setting("127.0.0.1:9092", "host:port of one or more brokers, with commas")
    sasl_username: str = setting("", "log in with SASL as this user")
    sasl_password: str = setting("", "that user's password; set the variable, since `ps` shows flags", secret=True)
    sasl_mechanism: str = setting("PLAIN", "how to log in", choices=_MECHANISMS)
    tls: str = setting("auto", "encrypt; auto does so given a user or a TLS file", choices=("auto", "true", "false"))
    tls_ca_file: str = setting("", "PEM file of the authorities to trust, in place of the system's")
    tls_certificate_file: str = setting("", "PEM file of this client's certificate, for mutual TLS")
    tls_key_file: str = setting("", "PEM file of that certificate's private key")
    tls_key_password: str = setting("", "password of that key, if it has one", secret=True)
    tls_verify_host: bool = setting(True, "require a broker's certificate to name its host")

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.sasl_username) != bool(self.sasl_password):
            raise CollstreamError("COLLSTREAM_SASL_USERNAME and COLLSTREAM_SASL_PASSWORD must be set together")
        if self.sasl_mechanism != "PLAIN" and not self.sasl_username:
            raise CollstreamError("COLLSTREAM_SASL_MECHANISM needs COLLSTREAM_SASL_USERNAME and its password")
        if bool(self.tls_certificate_file) != bool(self.tls_key_file):
            raise CollstreamError("COLLSTREAM_TLS_CERTIFICATE_FILE and COLLSTREAM_TLS_KEY_FILE must be set together")
        if self.tls == "false" and (self.tls_ca_file or self.tls_key_file):
            raise CollstreamError("COLLSTREAM_TLS is false, but a TLS file is set")
        if "@" in self.brokers or "/" in self.brokers:  # Not shown, since a URL may hold a password.
            raise CollstreamError("COLLSTREAM_BROKERS takes host:port, with no scheme, user or password")
        if not self.addresses:
            raise CollstreamError("COLLSTREAM_BROKERS names no broker")
        self._check_tls_files()  # The clients' own errors do not say which file is wrong.

    @property
    def addresses(self) -> list[str]:
        return self.brokers.replace(",", " ").split()

    @property
    def encrypted(self) -> bool:
        """A password goes in clear only for someone who asks for that."""
        if self.tls == "auto":
            return bool(self.sasl_username or self.tls_ca_file or self.tls_key_file)
        return self.tls == "true"

    @property
    def protocol(self) -> str:
        """Kafka's `security.protocol`."""
        return ("SASL_" if self.sasl_username else "") + ("SSL" if self.encrypted else "PLAINTEXT")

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
        if self.sasl_username:
            config["sasl.mechanism"] = self.sasl_mechanism
            config["sasl.username"], config["sasl.password"] = self.sasl_username, self.sasl_password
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

    def _check_tls_files(self) -> None:
        if not (self.tls_ca_file or self.tls_key_file):
            return
        try:
            context = ssl.create_default_context(cafile=self.tls_ca_file or None)
        except OSError as error:
            raise CollstreamError(f"COLLSTREAM_TLS_CA_FILE is not a readable PEM file: {error.strerror}") from None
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
