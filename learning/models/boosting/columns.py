"""The columns of boosted trees: a record's own numbers and categories, and its derived features, as a dense matrix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...compiled.arrays import Doubles, Indices, Keys
from ...compiled.jit import as_int64, inline_kernel, kernel_no_alloc
from ...compiled.memory import view
from ...compiled.sorted_map import find
from ...features.hashing import WORD, HashedBatch
from ...history.derived import (
    COUNT_BYTES,
    FIRST_SIGNAL,
    GROUP,
    GROUP_BYTES,
    GROUP_FEATURES,
    MAX_TRACKED_NUMBERS,
    NAME_BYTES,
    NUMBER_FEATURES,
    RECORD_FEATURES,
    DerivedBatch,
)

# Missing is the lowest value, and so goes left at every split.
MISSING, MAX_VALUE = -1e299, 1e298
# A column's key is its source times 2**32, plus a hash: that of a record's own token, or of a number's name. The
# sources are the record itself, then each of NUMBER_FEATURES, and then each of RECORD_FEATURES.
OWN, FIRST_DERIVED, FIRST_OF_RECORD = 0, 1, 1 + len(NUMBER_FEATURES)
SOURCES = FIRST_OF_RECORD + len(RECORD_FEATURES)
MAX_OWN_NUMBERS, MAX_OWN_CATEGORIES = 96, 64
MAX_COLUMNS = MAX_OWN_NUMBERS + MAX_OWN_CATEGORIES + MAX_TRACKED_NUMBERS * len(NUMBER_FEATURES) + SOURCES


def column_keys(sources: NDArray[np.integer] | int, hashes: NDArray[np.integer] | int) -> Keys:
    return (np.asarray(sources, np.int64) << 32 | np.asarray(hashes, np.int64)).ravel()


def split_keys(keys: Keys) -> tuple[Keys, Keys]:
    """The sources and the hashes."""
    return keys >> 32, keys & 0xFFFFFFFF


class Layout(NamedTuple):
    """Where each feature goes. One that is not wanted goes to a last, spare column."""

    tokens: Keys  # Of the first columns.
    names: Keys
    of_numbers: Indices  # [name, feature]
    of_record: Indices


class Columns:
    """Column c is the feature `keys[c]`. The keys are in order."""

    def __init__(self, keys: Keys) -> None:
        (sources, hashes), places = split_keys(keys), np.arange(len(keys))
        derived, of_record = (sources >= FIRST_DERIVED) & (sources < FIRST_OF_RECORD), sources >= FIRST_OF_RECORD
        names, rows = np.unique(hashes[derived], return_inverse=True)
        self.keys, self.needs_history = keys, bool((sources != OWN).any())
        self.layout = Layout(
            hashes[sources == OWN],
            names,
            np.full((len(names), len(NUMBER_FEATURES)), len(keys)),
            np.full(len(RECORD_FEATURES), len(keys)),
        )
        self.layout.of_numbers[rows, sources[derived] - FIRST_DERIVED] = places[derived]
        self.layout.of_record[sources[of_record] - FIRST_OF_RECORD] = places[of_record]

    def gather(self, rows: HashedBatch, derived: DerivedBatch) -> Doubles:
        """[record, column], and the spare column."""
        matrix = np.empty((rows.size, len(self.keys) + 1))
        _gather(rows, derived, self.layout, matrix)
        return matrix


@kernel_no_alloc
def _gather(rows: HashedBatch, derived: DerivedBatch, layout: Layout, matrix: Doubles) -> None:
    for row in range(len(matrix)):
        gather_record(rows, derived, row, layout, matrix[row])


@inline_kernel
def gather_record(rows: HashedBatch, derived: DerivedBatch, row: int, layout: Layout, line: Doubles) -> None:
    """Write one record's value in each column."""
    tokens, names, of_numbers, of_record = layout
    for column in range(len(line)):
        line[column] = MISSING
    for entry in range(rows.starts[row], rows.starts[row + 1]):
        column = find(tokens, len(tokens), as_int64(rows.tokens[entry])) if rows.kinds[entry] != WORD else -1
        if column >= 0:
            line[column] = min(max(rows.values[entry], -MAX_VALUE), MAX_VALUE)
    start = derived.starts[row]
    if start < 0:
        return
    numbers, groups = derived.data[start], derived.data[start + 1]
    for feature in range(len(of_record) if numbers else FIRST_SIGNAL):
        line[of_record[feature]] = derived.data[start + COUNT_BYTES + feature]
    for number in range(numbers):
        at = start + COUNT_BYTES + len(of_record) + number * (NAME_BYTES + groups * GROUP_BYTES)
        address = as_int64(derived.data.ctypes.data) + at
        name = find(names, len(names), as_int64(view(address, 0, (1,), np.uint32)[0]))
        for part in range(groups if name >= 0 else 0):
            group = view(address, NAME_BYTES + part * GROUP_BYTES, (1,), GROUP)[0]
            places = of_numbers[name, part * GROUP_FEATURES :]
            # Damaged bytes could hold an infinity, which would pass a leaf's threshold.
            line[places[0]] = min(group.level, MAX_VALUE)
            line[places[1]] = min(np.uint32(group.coarse << 16).view(np.float32), MAX_VALUE)
            for code in range(GROUP_FEATURES - 2):
                line[places[2 + code]] = group.codes[code]
