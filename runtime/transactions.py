"""A partition's transactional producer. Its calls block."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ..errors import CollstreamError
from ..pipeline.stages.protocol import Output
from ..topics.parts import in_parts
from .context import WorkerContext
from .producer import PRODUCER_CONFIG, fitted, produce
from .table import Rows

# A dead worker's open transaction blocks the next agent for this long.
TRANSACTION_SECONDS = 30
_PERMANENT = (
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
)
# A message on these topics names the partition that sent it, and the number of that checkpoint.
_BETWEEN_AGENTS, _SENDER_HEADER = ("examples", "training"), "collstream.checkpoint"


def sender_of(message: Message) -> tuple[int, int]:
    """Its partition and checkpoint, or zeros if it names none."""
    headers: Any = message.headers() or ()
    match (dict(headers).get(_SENDER_HEADER) or b"").split():
        case [partition, number] if partition.isdigit() and number.isdigit():
            return int(partition), int(number)
    return 0, 0


class LostError(Exception):
    """A transaction failed, or may have. Either way the changelog knows what holds."""


class Committer:
    def __init__(self, context: WorkerContext, group: str, partition: int) -> None:
        """Fences every earlier owner of the partition, and ends any transaction that one left open."""
        self._deployment, self._partition, self._id = context.deployment, partition, f"{group}-{partition}"
        self._max_message_bytes = context.cluster.max_message_bytes
        self._offsets: dict[str, int] = {}
        config = {
            "transactional.id": self._id,
            "transaction.timeout.ms": 1000 * TRANSACTION_SECONDS,
            "compression.type": "lz4",
            "retry.backoff.ms": 20,
        }
        self._producer = Producer(context.connection.confluent() | PRODUCER_CONFIG | config)
        with self._failing():
            self._producer.init_transactions(TRANSACTION_SECONDS)

    def begin(self, rows: Mapping[str, Rows], outputs: Sequence[Output] = (), number: int = 0) -> None:
        """Open a transaction of rows, by changelog, and outputs. This only queues them, and never waits."""
        self._offsets = offsets = {}

        def note(error: KafkaError | None, message: Message) -> None:
            if not error:  # An error fails the commit.
                offsets[message.topic() or ""] = message.offset() or 0

        with self._failing():
            self._producer.begin_transaction()
            for changelog, changed in rows.items():
                messages = in_parts(list(changed), list(changed.values()), self._max_message_bytes[changelog])
                produce(self._producer, changelog, *messages, self._partition, note)
            for output in outputs:
                topic = self._deployment.topic(output.topic)
                kind, keys, values, headers, partition = fitted(output, self._max_message_bytes[topic])
                if kind in _BETWEEN_AGENTS:
                    sender = {_SENDER_HEADER: f"{self._partition} {number}"}
                    headers = [own | sender for own in headers or [{}] * len(values)]
                produce(self._producer, topic, keys, values, headers, partition)

    def commit(self) -> dict[str, int]:
        """Wait until Kafka has committed it. Returns the offset of each changelog's last row."""
        with self._failing():
            self._producer.commit_transaction(TRANSACTION_SECONDS)
        return self._offsets

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as exception:
            error: KafkaError = exception.args[0]
            if error.code() in _PERMANENT:
                raise CollstreamError(f"cannot commit as {self._id}: {error.str()}") from None
            raise LostError(error.str()) from None
