"""Predicts a record again, as it was served or with some fields put back to usual. Nothing is changed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Flags, Floats
from ..features.batches import concatenate, select_entries, select_rows
from ..features.hashing import NUMBER, HashedBatch
from ..fleet.served import join_served, split_served
from ..history.baseline import Baseline, as_usual
from ..history.derived import DerivedBatch
from .model import PartitionModel


class ServedRecord(NamedTuple):
    slot: int  # Of its device, which is open.
    row: HashedBatch  # Of one row.
    served: bytes


class UsualRecord(NamedTuple):
    """What a record's fields are put back to."""

    numbers: Baseline
    texts: HashedBatch  # One row, of categories and words.


def predict_what_if(
    model: PartitionModel, record: ServedRecord, usual: UsualRecord, names: NDArray[np.uint32], reset: Flags
) -> Floats:
    """[variant, class]: what the device and the fleet's models say now.

    `names` are the hashes of all the record's fields, in order, and `reset[variant, field]` says which to put back.
    What was derived from a number goes back with it. A field with nothing usual is left out of the record.
    """
    row, count, (derived, meta_features) = record.row, len(reset), split_served(record.served)
    levels = np.array([usual.numbers.levels.get(name, np.nan) for name in names.tolist()])
    known, texts = ~np.isnan(levels), select_entries(usual.texts, np.isin(usual.texts.names, names))
    numbers = select_entries(row._replace(values=levels[np.searchsorted(names, row.names)]), row.kinds == NUMBER)
    both = concatenate((row, select_entries(numbers, ~np.isnan(numbers.values)), texts))
    kept = reset[:, np.searchsorted(names, both.names)] ^ (np.arange(len(both.names)) < len(row.names))
    copies = select_rows(both._replace(starts=both.starts[[0, -1]]), np.zeros(count, np.int64))
    known_levels = dict(zip(names[known].tolist(), levels[known].tolist(), strict=True))
    altered = as_usual(derived, known_levels, usual.numbers.shares, reset[:, known])
    repeats = dict(enumerate(join_served(DerivedBatch.of(altered), meta_features)))
    slots = np.full(count, record.slot, np.int32)
    return model.step(slots, select_entries(copies, kept.ravel()), {}, [], repeats=repeats).probabilities
