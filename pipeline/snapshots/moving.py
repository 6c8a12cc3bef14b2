"""Moving devices and waiting records into a partition that may number the classes differently."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from ...learning.fleet.classes import Classes
from ...learning.partition.model import PartitionModel
from ...serializers.activity import COUNTERS, Activity, dump_activities, load_activity
from ...serializers.devices import dump_learned, dump_recent, load_device
from ...serializers.waiting import Entry, renumber_likeliest

T = TypeVar("T")


def in_batches(items: Iterable[T], size: int = 16_384) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, size)), [])


def dump_activity(activity: Activity, recent: bytes) -> bytes:
    return dump_activities(np.array([tuple(activity)], COUNTERS), [recent])[0]


class Mover:
    """From a partition with the classes `source` to `model`'s."""

    def __init__(self, source: Classes, model: PartitionModel) -> None:
        self._source, self._model, classes = source, model, model.classes
        self._numbers = list(map(classes.number_of, source.names))
        self._alike = source.generation == classes.generation == 0 and self._numbers == [*range(len(source.names))]

    def record(self, record: Entry) -> Entry:
        if self._alike:
            return record
        assert isinstance(record.served, bytes)
        served = self._model.renumber_served(record.served, self._source)
        return record._replace(served=served, likeliest=renumber_likeliest(record.likeliest, self._numbers))

    def device(self, name: str, activity_row: bytes, learned: bytes | None) -> tuple[bytes, bytes | None]:
        """Its two rows."""
        if self._alike:
            return activity_row, learned
        model, (activity, recent) = self._model, load_activity(activity_row)
        slot = load_device(model, name, learned, recent, self._source)
        [recent], learned = dump_recent(model, np.array([slot], np.int32)), learned and dump_learned(model, slot)
        model.close(slot)
        return dump_activity(activity, recent), learned
