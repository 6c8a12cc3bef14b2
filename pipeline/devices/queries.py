"""Answers the queries of `collstream serve` from a partition's live state. None changes what is learned or stored."""

import itertools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import CorruptError, NewerVersionError
from ...learning.device.explain import explain
from ...learning.partition.model import PartitionModel
from ...serializers.queries import MAX_MATCHES, Query, Reply, dump_reply, load_query
from ..alarms.alarms import Alarms
from ..join.store import JoinStore
from ..stages.protocol import KeyValueStore, Output
from ..time_budget import TimeBudget
from .cache import DeviceCache
from .inspection import details, summary
from .label_queue import worth_labelling
from .model_cache import ModelCache
from .recent import last_waiting_ms, recent_series
from .rows import ACTIVITY_PREFIX

MAX_TIME_SHARE, MAX_BURST_SECONDS = 0.1, 1.0

budget = TimeBudget(MAX_TIME_SHARE, MAX_BURST_SECONDS)


class Queries:
    def __init__(
        self,
        model: PartitionModel,
        devices: DeviceCache,
        state: KeyValueStore,
        store: JoinStore,
        model_cache: ModelCache,
        alarms: Alarms,
    ) -> None:
        self._model, self._devices, self._alarms = model, devices, alarms
        self._state, self._store, self._model_cache = state, store, model_cache

    def answer(self, values: Sequence[bytes]) -> list[Output]:
        """One that has expired, as in a backlog, or that cannot be read, gets no reply."""
        keys, replies = [], []
        for value in values:
            try:
                query = load_query(value)
            except (CorruptError, NewerVersionError):
                continue
            if query.expires_ms < time.time() * 1000:
                continue
            began, busy = time.thread_time(), query.kind != "status" and not budget.has_room()
            keys.append(query.id.encode())
            replies.append(dump_reply(Reply(self._model.partition, busy, None if busy else self._answer(query))))
            budget.spend(time.thread_time() - began)
        return [Output("replies", keys, replies, partition=0)] if replies else []

    def _answer(self, query: Query) -> Any:
        self._model.use(self._model_cache.shared)
        match query.kind, query.numbers:
            case "status", ():
                return self._status()
            case "queue", ():
                return self._status() | {"records": worth_labelling(self._store, self._model.classes.names)}
            case "search", ():
                return self._search(query.text)
            case "device", () if activity := self._devices.activity(query.text):
                explanation = explain(self._model, self._devices[query.text])
                self._devices.trim()
                return summary(query.text, activity) | details(explanation)
            case "recent", (count,) if self._devices.activity(query.text):
                return recent_series(self._store, self._model.classes.names, query.text, count, query.names)
            case "stretch", (first_ms, last_ms):
                return self._status() | {"last_ms": last_waiting_ms(self._store, query.text, first_ms, last_ms)}
        return None

    def _status(self) -> dict[str, Any]:
        """The settings that `serve` would otherwise have to be told again, and the classes, commonest first."""
        model, store, alarming = self._model, self._store, self._alarms.classes
        counts = np.where(model.borrowing.counts > 0, model.borrowing.counts, model.state.class_counts)
        classes = [model.classes.names[number] for number in np.argsort(-counts, kind="stable") if counts[number]]
        return {
            "classes": classes,
            "usual": next((name for name in (store.assumed, *classes) if name and name not in alarming), None),
            "assume_label": store.assumed,
            "wait_seconds": store.wait_ms / 1000,
            "raises_alarms": bool(alarming),
            "waiting_for_labels": self._alarms.waiting_for_labels,
        }

    def _search(self, start: str) -> list[dict[str, Any]]:
        """The first devices whose ids start so, as typed or in another letter case. A new one is found only whole."""
        devices = {start}
        for spelling in {start, start.lower(), start.upper(), start.capitalize()}:
            rows = itertools.islice(self._state.scan(ACTIVITY_PREFIX + spelling.encode()), MAX_MATCHES)
            devices.update(key.removeprefix(ACTIVITY_PREFIX).decode() for key, _ in rows)
        found = ((device, self._devices.activity(device)) for device in sorted(devices))
        return [summary(device, activity) for device, activity in found if activity][:MAX_MATCHES]
