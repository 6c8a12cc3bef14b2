"""Sends the pumps' messages at a steady rate."""

import math
import time
from collections.abc import Callable, Generator

from confluent_kafka import Producer

from ...topics.admin import Admin
from ...topics.catalogue import TOPICS
from ...topics.connection import Connection
from ...topics.deployment import Deployment
from ...topics.trouble import Trouble
from ..terminal import working
from .pumps import Pumps, Sent

_TICK_SECONDS = 0.1


def wait_for_topics(admin: Admin, deployment: Deployment, check: Callable[[], None]) -> None:
    """A worker makes them, since it knows their partition count."""
    if len(admin.describe(deployment.own_topics)) < len(TOPICS):
        with working(f"Waiting for a worker with COLLSTREAM_NAME={deployment.name}"):
            while len(admin.describe(deployment.own_topics)) < len(TOPICS):
                check()
                time.sleep(0.5)


def feed(connection: Connection, topic: str, rate: float, seconds: float) -> Generator[tuple[float, list[Sent]]]:
    """Yields the time and the messages of each tick, once they are on their way."""
    trouble = Trouble(connection)
    config = {"enable.idempotence": True, "compression.type": "lz4", "error_cb": trouble}
    producer, pumps = Producer(connection.confluent() | config), Pumps(time.time_ns() // 1_000_000)
    started = last = time.monotonic()
    owed = 0.0
    try:
        while last < started + seconds:
            time.sleep(max(0, last + _TICK_SECONDS - time.monotonic()))
            now = time.monotonic()
            owed += min(now - last, 1) * rate  # A laptop that wakes up sends no flood.
            last, records = now, math.floor(owed)
            owed -= records
            sent = pumps.messages(time.time(), records)
            for message in sent:
                try:
                    producer.produce(topic, message.value, message.device)
                except BufferError:
                    raise trouble.unreachable() from None
            producer.poll(0)
            yield time.time(), sent
    finally:
        undelivered = producer.flush(10)
    if undelivered:
        raise trouble.unreachable()
