"""A Faust transport that fetches with aiokafka, reads only committed messages, and delivers them in batches.

Faust's own runs aiokafka in a thread, so that a seek can race with a delivery, and each fetch waits twice for the
interpreter's lock. This one stays on the worker's event loop.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

import faust.transport.base
from aiokafka import TopicPartition, errors
from aiokafka.consumer.fetcher import FetchError
from faust.types import TP, Message

from ..errors import CollstreamError
from .batches import Batch, Input, take_batch
from .member import Member

if TYPE_CHECKING:
    from .app import App

log = logging.getLogger(__name__)

# Messages gather for this long between fetches. A batch has a fixed cost, which a trickle would pay for each message.
_GATHER_SECONDS = 0.012
# A broker has one fetch at a time. One made for some partitions must not keep the others waiting.
_IDLE_FETCH_MS, _PARTIAL_FETCH_MS = 500, 20


class Consumer(faust.transport.base.Consumer):
    """One batch is out at a time, so nothing waits in Faust's queues, and an input that is held stops at once."""

    mundane_level = "debug"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        app = cast("App", self.app)
        self._host, self._batch_bytes = app.host, app.batch_bytes
        self.member = Member(app)
        self.handled = asyncio.Event()

    async def on_start(self) -> None:
        await self.member.start()

    async def subscribe(self, topics: Iterable[str]) -> None:
        self.member.join(set(topics) - self.app.tables.changelog_topics)  # Leases read those themselves.

    def assignment(self) -> set[TP]:
        return self.member.assigned

    async def _drain_messages(self, fetcher: Any) -> None:
        fetcher = self.member.kafka._fetcher
        while True:
            with fetcher._subscriptions.fetch_context():  # Or aiokafka takes the worker for stuck, and leaves.
                self.member.raise_errors()
                if ready := self._ready(fetcher):
                    await self._deliver_round(fetcher, ready)
                else:
                    await self._wait(fetcher)

    def _ready(self, fetcher: Any) -> list[tuple[Input, Any]]:
        inputs = (self.member.inputs.get(tp) for tp in fetcher._records)
        wanted = [] if self._host.outbox.full else [input for input in inputs if input and not input.held]
        return [(input, fetcher._records[input.tp]) for input in wanted]

    async def _wait(self, fetcher: Any) -> None:
        arrival = fetcher._create_fetch_waiter()
        await asyncio.wait([arrival], timeout=_GATHER_SECONDS if fetcher._records else 1.0)
        if not arrival.cancel():
            arrival.exception()  # `raise_errors` meets it too.

    async def _deliver_round(self, fetcher: Any, ready: list[tuple[Input, Any]]) -> None:
        began, fetcher._fetch_max_wait_ms = time.monotonic(), _PARTIAL_FETCH_MS
        if await self._topics_known():
            for input, result in ready:
                current = self.member.inputs.get(input.tp) is input and fetcher._records.get(input.tp) is result
                if current and not self._host.outbox.full:
                    await self._deliver(fetcher, input, result)
        if not fetcher._records:
            fetcher._fetch_max_wait_ms = _IDLE_FETCH_MS
        if not self._ready(fetcher):
            await asyncio.sleep(began + _GATHER_SECONDS - time.monotonic())
            fetcher._notify(fetcher._wait_consume_future)

    async def _topics_known(self) -> bool:
        """aiokafka fetches by name. After a hiccup, what it has fetched may be from a new topic of the same name."""
        if self.member.disturbed or self._host.may_have_missed_a_change:
            self.member.disturbed = False
            if not await self._host.survey():
                self.member.disturbed = True
                await asyncio.sleep(0.5)
                return False
        return True

    async def _deliver(self, fetcher: Any, input: Input, result: Any) -> None:
        tp = TopicPartition(*input.tp)
        if input.topic_id != (topic_id := self._host.cluster.topics[tp.topic].id):
            log.warning("Topic %s was deleted and made again; reading partition %d from its start", *tp)
            self.member.read_from(input.tp, 0, topic_id)
        elif isinstance(result, FetchError):
            await self._mend(input, result._error)
        elif result._partition_records.next_fetch_offset != input.cursor or not result.check_assignment(tp):
            fetcher.seek_to(tp, input.cursor)
        else:
            batch, last = take_batch(input, result._partition_records, self._batch_bytes)
            result._update_position()
            if last:
                del fetcher._records[tp]
            await self._hand_over(batch)

    async def _hand_over(self, batch: Batch) -> None:
        (topic, partition), value = batch.input.tp, cast(bytes, batch)
        message = Message(topic, partition, batch.end - 1, time.time(), 0, None, None, value, None)
        message.generation_id = self.app.consumer_generation_id
        self.handled.clear()
        await self.callback(message)
        await self.handled.wait()

    async def _mend(self, input: Input, error: Exception) -> None:
        """Move a cursor that lies outside its partition."""
        kafka, tp = self.member.kafka, TopicPartition(*input.tp)
        if not isinstance(error, errors.OffsetOutOfRangeError):
            raise CollstreamError(f"cannot read topic {tp.topic}: {type(error).__name__}")
        with contextlib.suppress(errors.KafkaError):  # The error stays where it is, for the next round.
            first, end = (await kafka.beginning_offsets([tp]))[tp], (await kafka.end_offsets([tp]))[tp]
            same = await self._host.survey() and self._host.cluster.topics[tp.topic].id == input.topic_id
            if not same or self.member.inputs.get(input.tp) is not input:
                return
            if (lost := first - input.cursor) > 0:
                log.error("Retention deleted %d messages of %s, partition %d, before they were read", lost, *tp)
                self._host.counters["records_lost_total",] += lost
            elif input.cursor > end:
                log.error("Kafka has lost the last %d messages of %s, partition %d", input.cursor - end, *tp)
            input.advance(min(max(input.cursor, first), end))
            kafka.seek(tp, input.cursor)


Consumer.__abstractmethods__ = frozenset()  # The rest serve Faust's own commits and recovery, which never run.


class Transport(faust.transport.base.Transport):
    Consumer = Consumer
