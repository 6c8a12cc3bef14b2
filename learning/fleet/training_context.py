"""The bytes that go with an example to the fleet learner, beside its features and label.

They are each expert's responsibility for it in 255ths, the row of its class in its meta-features, and its served
bytes.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Floats, Indices
from ..ensemble.meta_features import MAX_HEADER_BYTES, MAX_STACKED_INPUTS
from ..history.derived import MAX_SERVED_BYTES
from ..models.experts import EXPERTS
from .classes import MAX_CLASSES
from .served import MARK_BYTES

NO_ROW = 255  # The class was not among those that the record was predicted with.
_HEAD = np.dtype([("responsibilities", np.uint8, EXPERTS), ("label_row", np.uint8)])
MAX_CONTEXT_BYTES = _HEAD.itemsize + MARK_BYTES + MAX_SERVED_BYTES + MAX_HEADER_BYTES + MAX_CLASSES * MAX_STACKED_INPUTS


class TrainingContexts(NamedTuple):
    """Those of some examples, as columns."""

    responsibilities: Floats  # [example, expert]
    label_rows: Indices
    served: Sequence[bytes]


def write_contexts(contexts: TrainingContexts) -> list[bytes]:
    heads = np.empty(len(contexts.label_rows), _HEAD)
    heads["responsibilities"], heads["label_row"] = np.rint(255 * contexts.responsibilities), contexts.label_rows
    return list(map(operator.add, heads.view(f"V{_HEAD.itemsize}").tolist(), contexts.served))


def read_contexts(contexts: Sequence[bytes]) -> TrainingContexts:
    """Any bytes can be read. An empty context trains neither the experts nor the stacker."""
    size = _HEAD.itemsize
    heads = np.frombuffer(b"".join([context[:size].ljust(size, b"\0") for context in contexts]), _HEAD)
    responsibilities = heads["responsibilities"].astype(np.float32) / np.float32(255)
    return TrainingContexts(responsibilities, heads["label_row"].astype(np.int64), [each[size:] for each in contexts])
