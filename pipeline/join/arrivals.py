"""A batch of a partition's messages, parsed: its records as columns, and its labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...learning.features.hashing import Features, HashedBatch
from ...serializers.labels import Label
from ...serializers.messages import load_record
from ...serializers.packets import Source
from ...serializers.waiting import Entries, Entry


class ArrivingLabel(NamedTuple):
    label: Label
    after: int  # It came after so many of the batch's records.
    carried: bool = False  # It came in the last of those records' own message.
    # Its source has had no record without a label for a whole wait, as in a labelled history.
    among_labelled: bool = False
    others_ms: int = 0  # The time that every other source had reached.


class Verdict(NamedTuple):
    """A label as alarms hear of it: on arrival, even if it is held, or if no waiting record is left for it."""

    label: Label
    after: int  # It came after so many of the batch's records.
    record: Entry | None = None
    is_span: bool = False
    is_early: bool = False  # It was waiting for its record, which is the last of those.


class Repeat(NamedTuple):
    """The earlier record of which a record is a copy."""

    place: int  # -1 if it is in the same batch.
    served: bytes | int  # As in its `Entry`: if it is in the same batch, its row.
    body: bytes


@dataclass(slots=True)
class Arrivals:
    records: Entries  # Each one's `served` is its row.
    ids: list[str | int | None]  # As they were sent.
    sources: list[Source]
    hashed: HashedBatch
    said_ms: NDArray[np.int64]  # Their time fields, or 0.
    partial: list[int]  # The rows that hold only some of their device's sensors.
    labels: list[ArrivingLabel]

    def features(self, row: int) -> Features:
        """Parsed again, since few are asked for, and keeping a batch's objects would overflow the processor's cache."""
        return load_record(self.records.bodies[row])
