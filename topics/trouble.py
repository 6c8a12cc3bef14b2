"""Kafka's errors, as one line that names the cause."""

import re

from confluent_kafka import KafkaError

from ..errors import CollstreamError
from .connection import Connection


class UnreachableError(CollstreamError):
    """Kafka did not answer, or is not ready. Trying again may work."""


class Trouble:
    """A client's `error_cb`. A failed call says only that it timed out; the cause comes here."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._cause = ""
        self._refused = False
        self.all_down = False

    def __call__(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.all_down = True
        elif not self._refused:
            self._cause = _plain(error)
            # A broker that goes away in mid-handshake gives the same codes, and may come back.
            handshake = error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL) or "SSL alert" in self._cause
            self._refused = handshake and not re.search("transport|reset|pipe|timed out|eof", self._cause, re.I)

    def raise_if_refused(self) -> None:
        if self._refused:
            raise CollstreamError(f"cannot connect to Kafka at {self._where()}: {self._cause}")

    def unreachable(self) -> UnreachableError:
        cause = self._cause or "no answer"
        # Hanging up is all that a broker does to a client that speaks the wrong protocol.
        if self.all_down and (not self._cause or re.search("disconnected|handshake|reset|invalid", cause, re.I)):
            cause = "it hung up; if it is running, see COLLSTREAM_TLS and the SASL settings"
        return UnreachableError(f"cannot reach Kafka at {self._where()}: {cause}")

    def _where(self) -> str:
        return f"{','.join(self._connection.addresses)} ({self._connection.protocol})"


def failure(doing: str, error: KafkaError) -> CollstreamError:
    """The error to raise when Kafka refuses a request, such as "read topic x"."""
    passing = error.retriable() or error.code() in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT)
    return (UnreachableError if passing else CollstreamError)(f"cannot {doing}: {_plain(error)}")


def _plain(error: KafkaError) -> str:
    """librdkafka's text, less the connection's name before it and the timings after it."""
    return " ".join(re.sub(r"^\S+/(bootstrap|\d+): | \(after \d+ms in state .*", "", error.str()).split())
