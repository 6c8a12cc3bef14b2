"""A weighted sample of the labels, which travels in the chunks beside the balanced rows.

IUSDS leaves about as many common rows as rare ones, and removes those near the boundary. Boosted trees need more common
rows, and those most of all. So each label is also kept with a chance that grows with how rare its class is and how
wrong its prediction was, and weighs the inverse of that chance: local case-control sampling (Fithian and Hastie).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Doubles, Floats, Indices
from ..features.batches import select_entries
from ..features.hashing import WORD, Features, HashedBatch, entries, name_hash
from ..fleet.label_log import NOT_LEARNED
from ..history.derived import numbers_in
from ..labels import scrambled
from .training_set import Piece, join

SAMPLE_ROWS, MAX_MODELLED_CLASSES, MAX_ROW_WEIGHT, MAX_NAMED_FIELDS = 8000, 16, 1e4, 1024
# A class keeps about this many times the rarer classes' share of the labels. A young fleet keeps all.
_TIMES_RARE, _YOUNG_LABELS, _MIN_RARE_LABELS = 4.0, 300, 5
_CHANCE_IF_RIGHT, _HALF_LIFE_SHARE, _NAMING_ROWS = 0.3, 0.5, 64


def sample_weights(class_counts: Floats, labels: Indices, misses: Floats, serials: Sequence[int]) -> Doubles:
    """For each label its weight, or 0 if it is left out.

    `misses` are the probability that its prediction gave to the other classes, or -1 if that is unknown.
    """
    counts = np.sort(class_counts)[:-1]
    rarer, total = counts[counts >= _MIN_RARE_LABELS], float(class_counts.sum())
    quota = max(_YOUNG_LABELS, _TIMES_RARE * float(np.exp(np.log(rarer).mean())) if len(rarer) else 0)
    own = class_counts.take(labels, mode="clip").astype(np.float64).clip(1)
    hardness = _CHANCE_IF_RIGHT + np.where(misses < 0, 1, misses / (1 - own / (total + 1)))
    chances = np.where(own <= quota, 1, (quota / own * hardness).clip(1 / MAX_ROW_WEIGHT, 1))
    return ((scrambled(serials) * 2.0**-64 < chances) & (labels != NOT_LEARNED)) / chances


def sample_of(chunk: Piece, features: Sequence[Features]) -> Piece:
    """The rows of a chunk that have a weight, without their words, and with the names of their commonest fields."""
    places = np.flatnonzero(chunk.weights)
    sample = chunk.take(places)
    rows = select_entries(sample.rows, sample.rows.kinds != WORD)
    names, firsts, counts = np.unique(rows.names, return_index=True, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MAX_NAMED_FIELDS]
    having = places[np.unique(np.searchsorted(rows.starts, firsts[commonest], "right") - 1)]
    fields = {name_hash(name): name for place in having.tolist() for name, _, _ in entries(features[place])}
    return sample._replace(rows=rows, fields={name: fields[name] for name in names[commonest].tolist()})


class TrainingSet(NamedTuple):
    """The sample as models are fitted to it. Rows are in their order of arrival."""

    classes: list[str]
    rows: HashedBatch
    derived: Sequence[bytes]  # Every row has them, or none.
    labels: NDArray[np.int32]
    weights: Doubles
    fields: Mapping[int, str]  # The names behind `rows.names`.

    def tracked_names(self) -> set[int]:
        """The hashes of the numbers that have a history, in a few rows that are evenly spread."""
        some = filter(None, self.derived[:: 1 + self.rows.size // _NAMING_ROWS])
        return {name for each in some for name in numbers_in(each)["name"].tolist()}


def training_set(pieces: Sequence[Piece], history: bool) -> TrainingSet | None:
    """The rows of the commonest classes, with newer ones weighing more. None unless there are two classes."""
    whole = join(pieces)
    totals = np.bincount(whole.labels, whole.weights, len(whole.stands_for))
    # Makes up for rows that were dropped with no regard to their weights, and for the luck of the draw.
    scales = np.maximum(np.array(list(whole.stands_for.values())) / totals.clip(1e-9), 0.5)
    modelled = np.isin(whole.labels, np.argsort(-totals, kind="stable")[:MAX_MODELLED_CLASSES])
    # Just after history is turned on, the rows without it are more use than the few with it.
    has_history = np.array(list(map(bool, whole.derived)))
    history = history and has_history.mean() >= 0.5
    whole = whole.take(np.flatnonzero(modelled & has_history if history else modelled))
    present, labels = np.unique(whole.labels, return_inverse=True)
    if len(present) < 2:
        return None
    ages = (whole.serials[-1] - whole.serials) / (whole.serials[-1] - whole.serials[0])
    recency, names = 0.5 ** (ages / _HALF_LIFE_SHARE), list(whole.stands_for)
    weights = whole.weights * scales[whole.labels] * recency / recency.mean()
    derived = whole.derived if history else [b""] * len(labels)
    classes = [names[label] for label in present.tolist()]
    return TrainingSet(classes, whole.rows, derived, labels.astype(np.int32), weights, whole.fields)
