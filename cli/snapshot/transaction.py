"""The one transaction of a restore, and how it keeps workers out."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException, Producer

from ...errors import CollstreamError
from ...pipeline.stages.protocol import Output
from ...runtime.producer import PRODUCER_CONFIG, produce
from ...topics.admin import TIMEOUT_SECONDS
from ...topics.parts import in_parts, part_count, part_key
from .changelogs import Kafka

# A broker allows the first by default.
_TRANSACTION_SECONDS = 900, 300, 60
_UNSENT_BYTES = 32 << 20


class Transaction:
    """It fences every owner of state, even one that is frozen, and then takes the first one's transactional id.

    So a worker that starts meanwhile, or after a restore was killed, aborts it at once. A worker of another role or
    partition shows by the claim that it writes to its changelog.
    """

    def __init__(
        self,
        kafka: Kafka,
        max_message_bytes: Mapping[str, int],
        ids: Sequence[str],
        changelogs: Sequence[tuple[str, int]],
    ) -> None:
        self._kafka, self._max_message_bytes, self._unsent_bytes, self._open = kafka, max_message_bytes, 0, False
        self._changelogs = [(kafka.deployment.topic(kind), partition) for kind, partition in changelogs]
        self._sent = Counter[tuple[str, int | None]]()
        with self._failing():
            for id_ in ids[1:]:
                self._fence(id_, _TRANSACTION_SECONDS[-1:])
            self._producer = self._fence(ids[0], _TRANSACTION_SECONDS)
        self._ends = self._changelog_ends()

    def _fence(self, id_: str, timeouts_seconds: Sequence[int]) -> Producer:
        config = {"transactional.id": id_, "transaction.timeout.ms": 1000 * timeouts_seconds[0], "retry.backoff.ms": 20}
        quiet = {"compression.type": "lz4", "log_level": 0}
        producer = Producer(self._kafka.connection.confluent() | PRODUCER_CONFIG | config | quiet)
        try:
            producer.init_transactions(TIMEOUT_SECONDS)
        except KafkaException as error:
            if error.args[0].code() == KafkaError.INVALID_TRANSACTION_TIMEOUT and timeouts_seconds[1:]:
                return self._fence(id_, timeouts_seconds[1:])
            raise
        return producer

    def _changelog_ends(self) -> dict[tuple[str, int], int]:
        """Fencing returns only once the markers of the transactions that it aborted are written."""
        return self._kafka.admin.end_offsets(self._changelogs, committed=False)

    def begin(self) -> None:
        with self._failing():
            self._producer.begin_transaction()
        self._open = True

    def replace(self, kind: str, partition: int, changes: Iterable[tuple[bytes, bytes | None, bytes | None]]) -> None:
        """Write keys of a compacted topic, each with its value before and after."""
        max_bytes = self._max_message_bytes[topic := self._kafka.deployment.topic(kind)]
        for key, before, after in changes:
            outdated = range(part_count(after, max_bytes) - 1, part_count(before, max_bytes) - 1)
            keys = [*(part_key(key, index) for index in outdated), key]
            self._produce(topic, partition, keys, [*[None] * len(outdated), after])

    def append(self, kind: str, values: Iterable[bytes]) -> None:
        for value in values:
            self._produce(self._kafka.deployment.topic(kind), 0, [None], [value])

    def send(self, output: Output) -> None:
        self._produce(self._kafka.deployment.topic(output.topic), output.partition, output.keys, output.values)

    def _produce(
        self, topic: str, partition: int | None, keys: Sequence[bytes | None], values: Sequence[bytes | None]
    ) -> None:
        keys, values, headers = in_parts(keys, values, self._max_message_bytes[topic])
        self._sent[topic, partition] += len(values)
        self._unsent_bytes += 200 * len(values) + sum(map(len, filter(None, values)))
        with self._failing():
            produce(self._producer, topic, keys, values, headers, partition)
            if self._unsent_bytes > _UNSENT_BYTES:
                self._producer.flush()
                self._unsent_bytes = 0

    def commit(self) -> None:
        """A claim that comes after the check is also after all these rows, so its worker restores them."""
        with self._failing():
            self._producer.flush()
            ends = self._changelog_ends()
            if any(ends[tp] > self._ends[tp] + self._sent[tp] for tp in self._changelogs):
                raise self._interrupted()
        try:
            self._producer.commit_transaction()
        except KafkaException as error:
            if error.args[0].code() == KafkaError._FENCED:
                raise self._interrupted() from None
            unsure = "Kafka holds either the old state or the new, so run the restore again"
            raise CollstreamError(f"the restore was not confirmed: {error.args[0].str()}. {unsure}") from None
        self._open = False

    def close(self) -> None:
        if self._open:
            with contextlib.suppress(KafkaException):
                self._producer.abort_transaction(TIMEOUT_SECONDS)

    def _interrupted(self) -> CollstreamError:
        name = self._kafka.deployment.name
        return CollstreamError(f"nothing was restored: a worker of {name} started meanwhile, or Kafka's time ran out")

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as exception:
            if (error := exception.args[0]).code() in (KafkaError._FENCED, KafkaError._FATAL) and self._open:
                raise self._interrupted() from None
            raise CollstreamError(f"nothing was restored: {error.str()}") from None
