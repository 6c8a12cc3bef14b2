"""Predicts a record again, as it was served or with some fields put back to usual. Nothing is changed."""

from collections.abc import Collection, Sequence

import numpy as np

from ..compiled.arrays import Floats
from ..features.batches import select_entries, select_rows
from ..features.columns import encode
from ..features.hashing import NUMBER, Features, name_hash
from ..fleet.served import join_served, split_served
from ..history.explain import as_usual, usual_values
from .model import PartitionModel


def predict_what_if(
    model: PartitionModel, slot: int, features: Features, served: bytes, variants: Sequence[Collection[str]]
) -> Floats:
    """[variant, class]: what the device and the fleet's models say now. A variant is the fields to put back, if any.

    A number that the device's history tracks takes its usual value, and so does what was derived from it. Any other
    field is left out of the record.
    """
    usual, (derived, meta_features) = usual_values(model.histories.block(slot)), split_served(served)
    rows = select_rows(encode([features]), np.zeros(len(variants), np.int64))
    kept, altered = np.ones(len(rows.names), np.bool_), []
    for variant, fields in enumerate(variants):
        names, start = set(map(name_hash, fields)), rows.starts.item(variant)
        levels = {name: usual[name].usual for name in names & usual.keys()}
        for entry in start + np.flatnonzero(np.isin(rows.names[start : rows.starts[variant + 1]], list(names))):
            kept[entry] = rows.kinds[entry] == NUMBER and rows.names.item(entry) in levels
            rows.values[entry] = levels.get(rows.names.item(entry), 0.0)
        altered.append(as_usual(derived, levels))
    rows = select_entries(rows, kept)
    repeats = dict(enumerate(join_served(altered, [meta_features] * len(altered))))
    return model.step(np.full(len(variants), slot, np.int32), rows, {}, [], repeats=repeats).probabilities
