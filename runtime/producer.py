"""The producer of what leaves at once, outside any transaction: routed packets, predictions and dead letters."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import repeat

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ..errors import CollstreamError
from ..pipeline.stages.protocol import Output
from ..topics.catalogue import MAX_MESSAGE_BYTES, TOPICS
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from ..topics.parts import MARGIN_BYTES, all_fit, in_parts
from ..topics.trouble import failure

MAX_UNSENT_BYTES = 32 << 20
_POLL_SECONDS = 0.01
_ANY_PARTITION = -1

# Whoever produces bounds what is in flight, so the client's own queue must never refuse a message.
PRODUCER_CONFIG = {
    "partitioner": "murmur2_random",
    "linger.ms": 2,
    "message.max.bytes": MAX_MESSAGE_BYTES,
    "batch.size": 900_000,  # Every topic takes a batch of this size.
    "queue.buffering.max.messages": 0,
    "queue.buffering.max.kbytes": 2**31 - 1,
}

Report = Callable[[KafkaError | None, Message], None]


def fitted(output: Output, max_message_bytes: int) -> Output:
    """Messages that their topic takes. A dead letter is cut short, and what collstream reads itself goes in parts."""
    if output.topic == "dead-letters":
        letters = zip(output.keys, output.values, output.headers or (), strict=True)
        cut = (_cut_short(*letter, max_message_bytes - MARGIN_BYTES) for letter in letters)
        return Output(output.topic, *zip(*cut, strict=True), partition=output.partition)
    if TOPICS[output.topic].large and not all_fit(output.values, max_message_bytes):
        return Output(output.topic, *in_parts(output.keys, output.values, max_message_bytes), output.partition)
    return output


def _cut_short(
    key: bytes | None, value: bytes | None, headers: dict[str, str], size_bytes: int
) -> tuple[bytes | None, bytes | None, dict[str, str]]:
    if len(key or b"") + len(value or b"") <= size_bytes:
        return key, value, headers
    key, note = key and key[: size_bytes // 8], "; this copy is cut short"
    reason = headers["reason"].removesuffix(note) + note
    return key, value and value[: size_bytes - len(key or b"")], headers | {"reason": reason}


def produce(
    producer: Producer,
    topic: str,
    keys: Sequence[bytes | None],
    values: Sequence[bytes | None],
    headers: Sequence[dict[str, str]] | None,
    partition: int | None,
    report: Report | None = None,
) -> int:
    """Queue messages, and return how many times `report` will be called.

    A partition's messages are acknowledged in order, so its last speaks for all. That halves the cost of a message.
    """
    silent = 0 if partition is None or headers else max(len(values) - 1, 0)
    partition = _ANY_PARTITION if partition is None else partition
    # Positional arguments, and a loop that runs in C: this is paid for every prediction.
    deque(map(producer.produce, repeat(topic, silent), values, keys, repeat(partition)), maxlen=0)
    for place in range(silent, len(values)):
        if headers:
            producer.produce(topic, values[place], keys[place], partition, report, headers=[*headers[place].items()])
        else:
            producer.produce(topic, values[place], keys[place], partition, report)
    return len(values) - silent


class OutputProducer:
    """Delivers each partition's messages in order and without gaps, however long Kafka is away, or else raises."""

    def __init__(self, connection: Connection, deployment: Deployment, max_message_bytes: Mapping[str, int]) -> None:
        patient = {"enable.idempotence": True, "enable.gapless.guarantee": True, "message.timeout.ms": 0}
        self._producer = Producer(connection.confluent() | PRODUCER_CONFIG | patient)
        self._deployment, self._max_message_bytes = deployment, max_message_bytes
        self._sent = 0
        self._flying: OrderedDict[int, _Parcel] = OrderedDict()
        self._flying_bytes = 0
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._busy = asyncio.Event()

    @property
    def full(self) -> bool:
        return self._flying_bytes > MAX_UNSENT_BYTES

    def send(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            if output.values:
                topic, parcel = self._deployment.topic(output.topic), _Parcel(output)
                output = fitted(output, self._max_message_bytes[topic])
                try:
                    parcel.reports_due = produce(self._producer, topic, *output[1:], parcel.report)
                except KafkaException as error:
                    raise failure(f"write to topic {topic}", error.args[0]) from None
                self._sent += 1
                self._flying[self._sent] = parcel
                self._flying_bytes += parcel.size_bytes
                self._busy.set()

    def acknowledged(self) -> Awaitable[None]:
        """Done once Kafka has all that was sent before this call. A flush would never end under steady output."""
        done = asyncio.get_running_loop().create_future()
        self._waiters.append((self._sent, done))
        self._busy.set()
        return done

    async def pump(self) -> None:
        while await self._busy.wait():
            try:
                self._producer.poll(0)
            except KafkaException as error:
                raise failure("write to Kafka", error.args[0]) from None
            self._settle()
            if self._flying:
                await asyncio.sleep(_POLL_SECONDS)
            else:
                self._busy.clear()

    def _settle(self) -> None:
        flying = self._flying
        while flying and not next(iter(flying.values())).reports_due:
            self._flying_bytes -= flying.popitem(last=False)[1].size_bytes
        oldest = next(iter(flying), self._sent + 1)
        while self._waiters and self._waiters[0][0] < oldest:
            if not (done := self._waiters.popleft()[1]).cancelled():
                done.set_result(None)


class _Parcel:
    """One output on its way."""

    __slots__ = ("reports_due", "size_bytes")

    def __init__(self, output: Output) -> None:
        self.reports_due = 0
        self.size_bytes = sum(map(len, filter(None, output.values))) + 200 * len(output.values)
        if output.headers:  # A dead letter's key may be of any size.
            self.size_bytes += sum(map(len, filter(None, output.keys)))

    def report(self, error: KafkaError | None, message: Message) -> None:
        if error:
            raise CollstreamError(f"cannot write to topic {message.topic()}: {error.str()}")
        self.reports_due -= 1
