"""Features in the form that IUSDS examines: bins for its counts, and positions for its distances."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..features.columns import encode
from ..features.hashing import CATEGORY, NUMBER, WORD, HashedBatch
from ..models.forest.columns import commonest, most_telling

BINS, NUMBER_BINS = 32, 10
MAX_NAMES, MAX_TAGS = 256, 64
MAX_CELL_CHARACTERS = 2000
_FAR = 1e5


class Attribute(NamedTuple):
    """Bin 0 is missing. Positions that are 1 or more apart are wholly unlike; a category's position is its bin."""

    bins: NDArray[np.uint8]
    positions: NDArray[np.float32] | NDArray[np.uint8]


def of_numbers(values: NDArray[np.float64]) -> Attribute:
    """Ten equal-frequency bins. What is not finite is missing."""
    present = np.isfinite(values)
    known = values[present] / 2  # So that no difference overflows.
    bins, positions = np.zeros(len(values), np.uint8), np.full(len(values), 2 * _FAR, np.float32)
    if size := len(known):
        ordered = np.sort(known)
        cuts = ordered[np.arange(1, NUMBER_BINS) * size // NUMBER_BINS]
        # Counting from both sides gives a value that fills many tenths, such as a usual zero, a bin of its own.
        bins[present] = 1 + np.searchsorted(cuts, known, "right") + _fills_a_tenth(cuts, ordered, known)
        # The span of the middle nine tenths is the unit, since one absurd value would stretch the whole range.
        unit = ordered[-1 - size // 20] - ordered[size // 20] or ordered[-1] - ordered[0] or 1.0
        with np.errstate(over="ignore"):
            positions[present] = ((known - ordered[size // 2]) / unit).clip(-_FAR, _FAR)
    return Attribute(bins, positions)


def _fills_a_tenth(
    cuts: NDArray[np.float64], ordered: NDArray[np.float64], values: NDArray[np.float64]
) -> NDArray[np.int64]:
    """For each value, how many cuts below it are held by a tenth of the rows or more."""
    ties = np.searchsorted(ordered, cuts, "right") - np.searchsorted(ordered, cuts)
    return np.searchsorted(cuts[(ties > 1) & (ties * NUMBER_BINS >= len(ordered))], values)


def of_cells(cells: Iterable[object], labels: NDArray[np.int32]) -> list[Attribute]:
    """Of a table's column, whose cells mean what a feature's value does in a message."""
    return of_rows(encode({"": cell[:MAX_CELL_CHARACTERS] if type(cell) is str else cell} for cell in cells), labels)


def of_rows(rows: HashedBatch, labels: NDArray[np.int32]) -> list[Attribute]:
    """One attribute for each common number and category, and one for each of the most telling words and tags."""
    row_of = np.repeat(np.arange(rows.size), np.diff(rows.starts))
    attributes, tags = [], [np.flatnonzero(rows.kinds == WORD)]
    for entries in commonest(rows.names, np.flatnonzero(rows.kinds == NUMBER), MAX_NAMES):
        values = np.full(rows.size, np.nan)
        values[row_of[entries]] = rows.values[entries]
        attributes.append(of_numbers(values))
    for entries in commonest(rows.names, np.flatnonzero(rows.kinds == CATEGORY), MAX_NAMES):
        if (np.diff(row_of[entries]) == 0).any():
            tags.append(entries)
        else:
            attributes.append(_of_categories(rows.tokens[entries], row_of[entries], rows.size))
    if len(entries := np.concatenate(tags)):
        tokens, holders = rows.tokens[entries], row_of[entries]
        chosen = most_telling(tokens, labels[holders], np.bincount(labels), MAX_TAGS)
        wanted = np.isin(tokens, chosen)
        tokens, holders = tokens[wanted], holders[wanted]
        for token in chosen:
            bins = np.zeros(rows.size, np.uint8)
            bins[holders[tokens == token]] = 1
            attributes.append(Attribute(bins, bins))
    return attributes


def _of_categories(tokens: NDArray[np.uint32], holders: NDArray[np.int64], size: int) -> Attribute:
    """Rare categories share bin 1, or an id would seem to tell the class."""
    _, firsts, category_of, counts = np.unique(tokens, return_index=True, return_inverse=True, return_counts=True)
    common = np.lexsort((firsts, -counts))[: min(BINS - 2, int((counts > 1).sum()))]
    bin_of = np.ones(len(counts), np.uint8)
    bin_of[common] = np.arange(len(common)) + 2
    bins = np.zeros(size, np.uint8)
    bins[holders] = bin_of[category_of]
    return Attribute(bins, bins)
