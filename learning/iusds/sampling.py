"""IUSDS on one chunk: which rows of the common classes to remove."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import RefusedError
from .attributes import BINS, Attribute
from .neighbours import NEIGHBOURS, nearest
from .selection import strong_features

CLEANING_STEPS = ("noise", "outliers", "weak_ranges")
STEPS: tuple[str, ...] = (*CLEANING_STEPS, "random")
KEPT, RATIO, MAX_TABLE_CLASSES = -1, 1.2, 1000
# Cleaning takes no more of a class than this, since it removes the very rows that show where the class ends.
_MAX_CLEANED_SHARE = 0.1


class Sample(NamedTuple):
    fates: NDArray[np.int8]  # For each row, KEPT or the place in STEPS of the step that removed it.

    @property
    def kept(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.fates == KEPT)

    @property
    def removed(self) -> dict[str, int]:
        return {step: int((self.fates == place).sum()) for place, step in enumerate(STEPS)}


def numbered(labels: Iterable[Hashable]) -> tuple[list[Hashable], NDArray[np.int32]]:
    """A table's classes in order of appearance, and each label's place among them."""
    places: dict[Hashable, int] = {}
    numbers = np.fromiter((places.setdefault(label, len(places)) for label in labels), np.int32)
    if len(places) < 2:
        raise RefusedError("classes", f"balancing needs two classes or more, and the labels have {len(places)}")
    if len(places) > MAX_TABLE_CLASSES:
        raise RefusedError(
            "classes", f"the labels have {len(places):,} classes, over the limit of {MAX_TABLE_CLASSES:,}"
        )
    return list(places), numbers


def target_rows(sizes: Collection[int], ratio: float = RATIO) -> int:
    """The most rows that a class keeps. The floor stops a class of a few rows from emptying the others."""
    return max(int(np.ceil(round(ratio * min(sizes), 6))), 20 if len(sizes) <= 2 else 50)


def undersample(
    attributes: Sequence[Attribute],
    labels: NDArray[np.int32],
    rng: np.random.Generator,
    ratio: float = RATIO,
    steps: Collection[str] = CLEANING_STEPS,
) -> Sample:
    """Bring each class down to the target: first by the cleaning `steps`, worst rows first, and then at random.

    `labels` run from 0 and skip none.
    """
    sizes = np.bincount(labels)
    target, fates = target_rows(sizes.tolist(), ratio), np.full(len(labels), KEPT, np.int8)
    if sizes.max() <= target:
        return Sample(fates)
    # Every tie, and the random step, follows this one shuffle.
    order = rng.permutation(len(labels))
    labels = labels[order]
    members = [np.flatnonzero(labels == label) for label in np.flatnonzero(sizes > target)]
    faults = _faults(attributes, order, labels, members, steps)
    for rows in members:
        budget = min(len(rows) - target, int(len(rows) * _MAX_CLEANED_SHARE))
        for step, fault in faults.items():
            worst = np.argsort(-fault[rows], kind="stable")[:budget]
            worst = worst[fault[rows[worst]] > 0]
            fates[order[rows[worst]]] = STEPS.index(step)
            rows, budget = np.delete(rows, worst), budget - len(worst)
        fates[order[rows[target:]]] = STEPS.index("random")
    return Sample(fates)


def _faults(
    attributes: Sequence[Attribute],
    order: NDArray[np.int64],
    labels: NDArray[np.int32],
    members: list[NDArray[np.int64]],
    steps: Collection[str],
) -> dict[str, NDArray[np.float64]]:
    """How bad each step finds each row, 0 being not at all."""
    if not attributes or not steps:
        return {}
    bins = np.array([attribute.bins[order] for attribute in attributes])
    strong, faults = strong_features(bins, labels), {}
    points = np.array([attributes[place].positions[order] for place in strong], np.float32)
    if strong and "noise" in steps:
        faults["noise"] = noise(points, labels)
    if strong and "outliers" in steps:
        faults["outliers"] = np.zeros(len(labels))
        for rows in members:
            faults["outliers"][rows] = outliers(points.take(rows, axis=1))
    if "weak_ranges" in steps:
        faults["weak_ranges"] = weak_ranges(np.delete(bins, strong, axis=0), labels)
    return faults


def noise(points: NDArray[np.float32], labels: NDArray[np.int32]) -> NDArray[np.float64]:
    """Edited nearest neighbours: how many of a row's nearest are of another class, if most are."""
    strangers = (labels[nearest(points)[0]] != labels[:, None]).sum(axis=1, dtype=np.float64)
    return strangers * (2 * strangers > NEIGHBOURS)


def outliers(points: NDArray[np.float32]) -> NDArray[np.float64]:
    """How far a row's mean distance to its nearest classmates lies beyond Q3 + 3 IQR."""
    distances = nearest(points)[1].mean(axis=1, dtype=np.float64)
    lower, upper = np.quantile(distances, (0.25, 0.75))
    return (distances - (upper + 3 * (upper - lower))).clip(0)


def weak_ranges(bins: NDArray[np.uint8], labels: NDArray[np.int32]) -> NDArray[np.float64]:
    """How many times as often as its own class the others fill a row's worst bin, if at least twice."""
    sizes, worst = np.bincount(labels)[:, None], np.zeros(len(labels))
    for feature in bins:
        cells = labels.astype(np.int64) * BINS + feature
        own = np.bincount(cells, minlength=len(sizes) * BINS).reshape(-1, BINS)
        ratios = (own.sum(axis=0) - own) * sizes / ((len(labels) - sizes) * own).clip(1)
        np.maximum(worst, ratios.ravel()[cells], out=worst)
    return worst * (worst >= 2)
