"""Follows the alarms in Kafka, and turns a person's verdict on one into a label for its stretch of time."""

import asyncio
import contextlib
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NoReturn

import orjson

from ..errors import CollstreamError
from ..serializers.packets import MAX_TIME_MS
from ..topics.reader import Reader, newest
from .alarm_index import MAX_CLOSED_ALARMS, MAX_VERDICTS, AlarmIndex, Fields, time_ms, time_text
from .link import Link
from .messages import Messages, Outgoing
from .responses import HttpError
from .workers import Workers

log = logging.getLogger(__name__)
# With how many of its last messages each is read at the start. An alarm has two, and every open one is wanted.
_TOPICS = {"open-alarms": None, "alarms": 2 * MAX_CLOSED_ALARMS, "alarm-verdicts": MAX_VERDICTS}
_LOOK_SECONDS, _RETRY_SECONDS = 0.1, 5


class Alarms:
    """Keeps an `AlarmIndex` up to date, and records verdicts."""

    def __init__(self, link: Link, messages: Messages, workers: Workers) -> None:
        self._link, self._messages, self._workers = link, messages, workers
        self._index, self._followed = AlarmIndex(), dict[str, str]()
        self._unread: set[str] = set()
        self._problem: str | None = None

    def _topic_ids(self) -> dict[str, str]:
        return {kind: topic.id for kind, topic in self._link.topics.items() if kind in _TOPICS}

    async def run(self) -> NoReturn:
        """Follow the alarms' topics, starting over whenever one appears or is made again."""
        while True:
            self._index.close()
            self._index, self._followed = AlarmIndex(), self._topic_ids()
            self._unread, self._problem = set(self._followed), None
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self._follow(kind)) for kind in self._followed]
                    while self._followed == self._topic_ids():
                        await asyncio.sleep(_LOOK_SECONDS)
                    for task in tasks:
                        task.cancel()
            except* CollstreamError as errors:
                self._problem = str(errors.exceptions[0])
                log.warning("%s", self._problem)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self, kind: str) -> None:
        link, thread, loop = self._link, ThreadPoolExecutor(1, kind), asyncio.get_running_loop()
        if not (topic := link.topics.get(kind)):
            return
        starts = newest(topic.partitions, count) if (count := _TOPICS[kind]) else range(topic.partitions)
        reader = Reader(link.connection, link.deployment, link.deployment.topic(kind), starts)
        try:
            while True:
                if messages := await loop.run_in_executor(thread, reader.poll):
                    self._index.add(kind, ((message.key(), message.value()) for message in messages))
                if not reader.unread:
                    self._unread.discard(kind)
        finally:
            thread.submit(reader.close)
            thread.shutdown(wait=False)

    async def index(self) -> AlarmIndex:
        """The index, once its topics have been read to their ends. Use it before the next `await`."""
        await self._link.clients(*_TOPICS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._link.timeout_seconds):
                while not self._problem and (self._unread or self._followed != self._topic_ids()):
                    await asyncio.sleep(_LOOK_SECONDS)
                if not self._problem:
                    return self._index
        raise HttpError(503, self._problem or "the alarms are still being read from Kafka, so try again shortly")

    async def judge(self, alarm_id: str, verdict: Literal["confirmed", "dismissed"]) -> Fields:
        """Label the alarm's stretch: from its first evidence to its last or, while it is open, the latest record."""
        alarm, before = await self._find(alarm_id)
        is_open, device = alarm["state"] == "open", alarm["device"]
        first_ms, last_ms = time_ms(alarm["since"]), time_ms(alarm["time" if is_open else "until"])
        if before:  # The new label must cover all that the last one did.
            last_ms = max(last_ms, time_ms(before["to"]))
        last_ms = max(last_ms, time_ms(alarm.get("opened") or alarm["time"]))
        found = await self._workers.ask("stretch", device, (first_ms, MAX_TIME_MS if is_open else last_ms))
        if (label := alarm["class"] if verdict == "confirmed" else found["usual"]) is None:
            raise HttpError(409, "no class is known that raises no alarm; set COLLSTREAM_ASSUME_LABEL on the workers")
        span = {"from": time_text(first_ms), "to": time_text(max(last_ms, found["last_ms"] or last_ms))}
        taught = {"verdict": verdict, "label": label, "teaches": found["last_ms"] is not None}
        return await self._record(alarm, {"label": label} | span, taught | span)

    async def undo(self, alarm_id: str) -> Fields:
        alarm, before = await self._find(alarm_id)
        if not (before and before.get("verdict")):
            raise HttpError(409, "the alarm has no verdict to undo")
        span = {"from": before["from"], "to": before["to"]}
        return await self._record(
            alarm, {"withdraw": True} | span, {"verdict": None, "label": None, "teaches": False} | span
        )

    async def _find(self, alarm_id: str) -> tuple[Fields, Fields | None]:
        """An alarm and its last verdict. One that is closing may be read in neither topic for a moment."""
        for seconds in 0, 5 * _LOOK_SECONDS:
            await asyncio.sleep(seconds)
            if alarm := (index := await self.index()).find(alarm_id):
                return alarm, index.verdict(alarm_id)
        raise HttpError(404, "there is no such alarm, open or among the latest to close")

    async def _record(self, alarm: Fields, label: Fields, verdict: Fields) -> Fields:
        """Send the label, and then the verdict. If that is lost, the same request can safely be made again."""
        await self._messages.store([Outgoing(alarm["device"], orjson.dumps(label))])
        verdict = {"alarm": alarm["alarm"], "device": alarm["device"]} | verdict
        verdict["time"] = time_text(time.time_ns() // 1_000_000)
        await self._messages.store([Outgoing(alarm["device"], orjson.dumps(verdict))], "alarm-verdicts")
        (await self.index()).add("alarm-verdicts", [(None, orjson.dumps(verdict))])
        return verdict
