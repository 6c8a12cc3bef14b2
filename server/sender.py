"""A producer whose deliveries can be awaited."""

import asyncio
import threading
from collections.abc import Callable

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ..errors import CollstreamError
from ..topics.catalogue import MAX_MESSAGE_BYTES
from ..topics.connection import Connection
from ..topics.trouble import failure

Delivery = asyncio.Future[Message]  # The message as Kafka has it, or with its error.


class Sender:
    """A producer that a thread of its own polls, so that the event loop never blocks on it."""

    def __init__(self, connection: Connection, timeout_seconds: float, fail: Callable[[CollstreamError], None]) -> None:
        config = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "linger.ms": 1,
            "message.max.bytes": MAX_MESSAGE_BYTES,
            "batch.size": 900_000,
            "message.timeout.ms": round(1000 * timeout_seconds),  # So that none arrives long after its request ended.
            "queue.buffering.max.messages": 0,  # The requests in flight are bounded.
        }
        self._producer, self._fail = Producer(connection.confluent() | config), fail
        self._loop, self._closed = asyncio.get_running_loop(), False
        self._reports: list[tuple[Delivery, Message]] = []
        threading.Thread(target=self._run, name="sender", daemon=True).start()

    def send(self, topic: str, key: bytes | None, value: bytes, partition: int = -1) -> Delivery:
        delivery = self._loop.create_future()

        def report(_: KafkaError | None, message: Message) -> None:
            self._reports.append((delivery, message))

        try:
            self._producer.produce(topic, value, key, partition, report)
        except KafkaException as error:
            raise failure(f"write to topic {topic}", error.args[0]) from None
        return delivery

    def _run(self) -> None:
        while not self._closed or len(self._producer):
            try:
                self._producer.poll(0.5)
            except KafkaException as error:  # It is fatal, so this producer must be replaced.
                self._closed = True
                self._loop.call_soon_threadsafe(self._fail, failure("write to Kafka", error.args[0]))
            if self._reports:
                self._loop.call_soon_threadsafe(_settle, self._reports)
                self._reports = []

    def close(self) -> None:
        self._closed = True


def _settle(reports: list[tuple[Delivery, Message]]) -> None:
    for delivery, message in reports:
        if not delivery.done():
            delivery.set_result(message)
