"""Records and labels that come over HTTP: checked as a worker would, sent to NAME.records, and waited for."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

import orjson
from confluent_kafka import KafkaError, Message
from jiter import from_json

from ..errors import CollstreamError, RefusedError
from ..learning.features.hashing import pack_record
from ..pipeline.partitioning import partition_of
from ..serializers.layout import Layout
from ..serializers.messages import MAX_MESSAGE_BYTES, Parser, dump_features, not_json, read_device, too_large
from ..topics.admin import ensure_input
from .limits import MAX_LIST_ITEMS
from .link import Link
from .responses import HttpError
from .sender import Delivery

_MAX_EARLY_ANSWERS = 50_000
_ANSWER_TOPICS = ("predictions", "dead-letters")
# After any other failure, a broker may have written the message all the same.
_NOT_WRITTEN = (
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
)


class Outgoing(NamedTuple):
    device: str
    value: bytes


class Messages:
    """Checks, sends and waits for the messages of requests."""

    def __init__(self, link: Link, layout: Layout) -> None:
        self._link, self._parser, self._topic = link, Parser(layout, "own"), link.deployment.topic("records")

    def check(self, body: Any, *, records: bool) -> list[Outgoing]:
        """Check one message or a list of them, which is taken whole or refused whole."""
        if type(body) is not list:
            return [self._check_one(body, records)]
        if len(body) > MAX_LIST_ITEMS:
            raise RefusedError("size", f"the list has {len(body):,} items, and the limit is {MAX_LIST_ITEMS:,}")
        checked = []
        for place, item in enumerate(body):
            try:
                checked.append(self._check_one(item, records))
            except RefusedError as refusal:
                raise RefusedError(refusal.code, f"item {place}: {refusal}") from None
        return checked

    def _check_one(self, body: Any, is_record: bool) -> Outgoing:
        if type(body) is not dict:
            raise RefusedError("shape", "the message is not a JSON object")
        device, features = read_device(body.pop("device", None)), self._parser.read(body).features
        if features is None and is_record:
            raise RefusedError("shape", "the message has no features; a label goes to /v1/labels")
        if features is not None:
            if not is_record:
                raise RefusedError("shape", "the message has features; a record goes to /v1/records")
            pack_record(features)
        if len(value := dump_features(body)) > MAX_MESSAGE_BYTES:
            raise too_large(len(value))
        return Outgoing(device, value)

    async def store(self, messages: Sequence[Outgoing], kind: str = "records") -> list[dict[str, Any]]:
        """Send the messages. Returns each one's partition and offset, once Kafka has them all."""
        attempt = _Attempt(self._link, topic := self._link.deployment.topic(kind))
        async with attempt.reporting():
            return [
                {"topic": topic, "partition": partition, "offset": offset}
                for partition, offset in await attempt.send(messages)
            ]

    async def predict(self, records: Sequence[Outgoing]) -> list[orjson.Fragment | RefusedError]:
        """Each record's prediction as it was published, or why a worker refused it."""
        link, attempt, answers = self._link, _Attempt(self._link, self._topic), _Answers(self._topic)
        async with attempt.reporting():
            tail = (await link.clients(*_ANSWER_TOPICS)).tail
            if not all(kind in link.topics for kind in _ANSWER_TOPICS):
                await attempt.send(records)
                raise HttpError(504, f"the record was stored, but {link.no_worker_yet()}", stored=True)
            devices = {record.device for record in records}
            partitions = {
                (link.deployment.topic(kind), partition_of(device, link.topics[kind].partitions))
                for kind in _ANSWER_TOPICS
                for device in devices
            }
            async with tail.listening(partitions, [device.encode() for device in devices], answers.hear):
                return await answers.to(await attempt.send(records))


def read_body(data: bytes) -> Any:
    if not data:
        raise RefusedError("json", "the message is empty")
    try:
        return from_json(data, cache_mode="keys")
    except ValueError as error:
        raise not_json(error) from None


class _Attempt:
    """One request's writes. However it fails, the client is told whether they were stored."""

    def __init__(self, link: Link, topic: str) -> None:
        self._link, self._topic = link, topic
        self._stored: bool | None = False  # None while that is not known.

    async def send(self, messages: Sequence[Outgoing]) -> list[tuple[int, int]]:
        link = self._link
        await link.clients("records")
        if "records" not in link.topics:
            await asyncio.to_thread(ensure_input, link.connection, link.deployment)
        sender, deliveries = (await link.clients("records")).sender, list[Delivery]()
        for device, value in messages:
            deliveries.append(sender.send(self._topic, device.encode(), value))
            self._stored = None
        sent = [await delivery for delivery in deliveries]
        if errors := [error for message in sent if (error := message.error())]:
            if len(errors) == len(sent) and all(error.code() in _NOT_WRITTEN for error in errors):
                self._stored = False
            status = {KafkaError.MSG_SIZE_TOO_LARGE: 413, KafkaError._MSG_TIMED_OUT: 504}.get(errors[0].code(), 503)
            raise HttpError(status, f"cannot write to topic {self._topic}: {errors[0].str()}", stored=self._stored)
        self._stored = True
        return [(message.partition() or 0, message.offset() or 0) for message in sent]

    @contextlib.asynccontextmanager
    async def reporting(self) -> AsyncIterator[None]:
        seconds = self._link.timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                yield
        except CollstreamError as error:
            raise HttpError(503, str(error), stored=self._stored) from None
        except TimeoutError:
            reasons = {
                True: f"the record was stored, but no worker answered in {seconds:g} s; one will when it can",
                None: f"Kafka did not confirm in {seconds:g} s, so the message may or may not be stored",
                False: f"Kafka did not answer in {seconds:g} s, and the message was not stored",
            }
            raise HttpError(504, reasons[self._stored], stored=self._stored) from None


class _Answers:
    """Picks one request's predictions and dead letters out of those for its devices.

    An answer can come before Kafka has said which offset its record got, so until then all are kept.
    """

    def __init__(self, topic: str) -> None:
        self._topic, self._early = topic, deque[Message](maxlen=_MAX_EARLY_ANSWERS)
        self._answers: dict[tuple[int, int], orjson.Fragment | RefusedError] = {}
        self._missing: set[tuple[int, int]] | None = None
        self._complete = asyncio.Event()

    def hear(self, message: Message) -> None:
        if self._missing is None:
            return self._early.append(message)
        with contextlib.suppress(KeyError, TypeError, ValueError):  # Others may write to these topics too.
            headers: Any = message.headers()
            if "reason" in (fields := {name: value.decode() for name, value in headers or () if value}):
                answer = RefusedError("worker", fields["reason"])
            else:
                fields, answer = orjson.loads(value := message.value() or b""), orjson.Fragment(value)
            if fields["topic"] == self._topic:
                self._missing.remove(place := (int(fields["partition"]), int(fields["offset"])))
                self._answers[place] = answer
        return None if self._missing else self._complete.set()

    async def to(self, places: list[tuple[int, int]]) -> list[orjson.Fragment | RefusedError]:
        self._missing = set(places)
        while self._early:
            self.hear(self._early.pop())
        if self._missing:
            await self._complete.wait()
        return [self._answers[place] for place in places]
