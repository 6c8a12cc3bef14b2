"""What every consumer that reads messages has in common: its config, its fatal errors, and its limit on a batch."""

import contextlib
import time
from collections.abc import Iterable
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from .admin import TIMEOUT_SECONDS
from .connection import Connection
from .deployment import Deployment
from .trouble import UnreachableError, failure

# Of a batch as it is stored, and of a zstd batch once it is opened. A broker takes no request over 100 MiB by default.
MAX_BATCH_BYTES = 128 << 20
# The client opens all the batches of a fetch at once, and limits only zstd's. So what others write is fetched in small
# pieces, of one batch at least.
MAX_INPUT_FETCH_BYTES = 64 << 10
_OWN_FETCH_BYTES, _ONE_BATCH_BYTES = 4 << 20, 1000


def consumer_config(connection: Connection, deployment: Deployment, topics: Iterable[str]) -> dict[str, Any]:
    """The config of a consumer that is assigned its partitions, and reads only committed messages."""
    fetch_bytes = MAX_INPUT_FETCH_BYTES if deployment.sources.keys() & topics else _OWN_FETCH_BYTES
    return connection.confluent() | {
        "group.id": deployment.group("reader"),  # The client wants one. It is never joined or committed to.
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "isolation.level": "read_committed",
        "fetch.queue.backoff.ms": 10,  # The default rests for a second whenever the local queue is full.
        "receive.message.max.bytes": MAX_BATCH_BYTES,
        **_fetching(fetch_bytes),
    }


def _fetching(size_bytes: int) -> dict[str, int]:
    return dict.fromkeys(("fetch.max.bytes", "message.max.bytes"), size_bytes)


def raise_if_denied(doing: str, error: KafkaError) -> None:
    """Raise a fatal error or a missing ACL.

    A consumer gets over its other errors by itself, a failed login too: a token may be late.
    """
    if error.fatal() or error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise failure(doing, error)


def end_of_batch(connection: Connection, deployment: Deployment, topic: str, partition: int, start: int) -> int:
    """The offset after a batch that the client will not open.

    The client tells only where the batch starts, and fetches it again for ever. It does the same from any offset
    inside the batch, so a binary search finds the end.
    """
    quick = {"auto.offset.reset": "error", "fetch.wait.max.ms": 10, "fetch.error.backoff.ms": 20}
    config = consumer_config(connection, deployment, [topic]) | _fetching(_ONE_BATCH_BYTES) | quick
    with contextlib.closing(Consumer(config)) as consumer:

        def is_inside(offset: int) -> bool:
            consumer.assign([TopicPartition(topic, partition, offset)])
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while (message := consumer.poll(max(0, deadline - time.monotonic()))) is not None:
                code = error.code() if (error := message.error()) else None
                if code == KafkaError._BAD_COMPRESSION:
                    return message.offset() == start
                if code in (None, KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET):
                    return False
            raise UnreachableError(f"cannot read topic {topic}: Kafka did not answer")

        inside, outside = start, start + 1
        while is_inside(outside):
            inside, outside = outside, outside + 8 * (outside - start)
        while outside > inside + 1:
            middle = (inside + outside) // 2
            inside, outside = (middle, outside) if is_inside(middle) else (inside, middle)
        return outside
