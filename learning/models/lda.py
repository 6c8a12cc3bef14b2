"""`fleet:discriminant`: linear discriminant analysis, with shrinkage, over the commonest numbers and categories.

It is solved outright, correlations included, so it learns far more from a young fleet's few labels than a step for
each label can. The result is one more linear model. Its loops are kernels because BLAS would start threads.
"""

import math
from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Doubles, Floats, Indices, Keys
from ..compiled.jit import helper_kernel, kernel_no_alloc
from ..compiled.sorted_map import find
from ..features.encoding import BIAS, CATEGORY_SIZE, SCORE_SIZE
from ..features.hashing import CATEGORY, NUMBER
from ..features.keys import BIAS_KEY, UNBINNED, bin_of, kind_of
from ..features.vocabulary import Vocabulary, rows_of, take_rows
from .softmax import MAX_DIMENSIONS, MAX_WEIGHT, SparseExample

_MIN_SHARE, _MIN_CATEGORY_RECORDS = 0.02, 3
# The covariance is shrunk to the identity as if by a record for each dimension and a few more, and always a little.
_SHRINKAGE_RECORDS, _RIDGE = 5.0, 0.02
# Gives an even category the variance of a number.
_CATEGORY_SCALE = 2.0
_MAX_SIZE = 2.4  # Of a category, or of a normal score.


class Moments(NamedTuple):
    """The sufficient statistics."""

    keys: Keys
    counts: Doubles  # [class]
    sums: Doubles  # [dimension, class]
    products: Doubles  # [dimension, dimension], below the diagonal.


def new_moments() -> Moments:
    return Moments(np.zeros(0, np.int64), np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)))


def follow_inputs(moments: Moments, inputs: Vocabulary, learned: int, classes: int) -> Moments:
    """Take as dimensions what records commonly have. A new one counts as having been 0."""
    kinds, everywhere = kind_of(inputs.keys), inputs.uses[0]  # The bias is first, and in every record.
    least = np.where(kinds == CATEGORY, max(_MIN_SHARE, _MIN_CATEGORY_RECORDS / learned), _MIN_SHARE)
    numbers = (kinds == NUMBER) & (bin_of(inputs.keys) == UNBINNED) & (inputs.keys != BIAS_KEY)
    common = np.flatnonzero((numbers | (kinds == CATEGORY)) & (inputs.uses >= 0.99 * least * everywhere))
    keys = inputs.keys[np.sort(common[np.argsort(-inputs.uses[common], kind="stable")[:MAX_DIMENSIONS]])]
    more = classes - len(moments.counts)
    if not more and np.array_equal(keys, moments.keys):
        return moments
    sources = rows_of(moments.keys, keys)
    products = np.ascontiguousarray(take_rows(take_rows(moments.products, sources).T, sources).T)
    sums = np.pad(take_rows(moments.sums, sources), ((0, 0), (0, more)))
    return Moments(keys, np.pad(moments.counts, (0, more)), sums, products)


@helper_kernel
def learn_moments(moments: Moments, keys: Keys, example: SparseExample, rows: Indices, sizes: Floats) -> None:
    """Add one record, or with a negative weight take it out again. `rows` and `sizes` are scratch."""
    (_, values, label, weight), present = example, 0
    for dimension in range(len(moments.keys)):
        entry = find(keys, len(keys), moments.keys[dimension])
        if entry >= 0:
            rows[present] = dimension
            sizes[present] = values[entry] / SCORE_SIZE if kind_of(keys[entry]) == NUMBER else _CATEGORY_SCALE
            present += 1
    moments.counts[label] = max(moments.counts[label] + weight, 0.0)
    for first in range(present):
        moments.sums[rows[first], label] += weight * sizes[first]
        for second in range(first + 1):
            moments.products[rows[first], rows[second]] += weight * (sizes[first] * sizes[second])
    # The quantiles have moved since it was added, and what is left over must not make a small class's mean absurd.
    for dimension in range(len(moments.keys) if weight < 0 else 0):
        limit = _MAX_SIZE * moments.counts[label]
        moments.sums[dimension, label] = min(max(moments.sums[dimension, label], -limit), limit)


def forget_moments(moments: Moments, classes: list[int]) -> None:
    """Take these classes' means out. Their scatter about those means cannot be told from the rest, and stays."""
    sums = moments.sums[:, classes]
    moments.products[:] -= np.tril(np.einsum("ic,jc->ij", sums / moments.counts[classes].clip(1e-9), sums))
    moments.sums[:, classes] = moments.counts[classes] = 0


def solve(moments: Moments) -> tuple[Keys, Doubles]:
    """The discriminant: the keys of its inputs, and their weights as [input, class]. The prior is left out."""
    _, counts, sums, products = moments
    total = counts.sum() + 1e-9
    mean = sums.sum(axis=1, keepdims=True) / total
    shrinkage = _SHRINKAGE_RECORDS + max(0.0, products.trace() / total - (mean**2).sum())
    scatter = products - np.einsum("ic,jc->ij", sums / counts.clip(1e-9), sums)
    scatter[np.diag_indices(len(scatter))] += shrinkage + _RIDGE * total
    offsets = (sums - counts * mean) / (counts + 1)
    weights = offsets.copy()
    _solve_in_place(scatter / (max(0.0, total - len(counts)) + shrinkage), weights)
    bias = -(weights * (offsets / 2 + mean)).sum(axis=0) / BIAS
    scales = np.where(kind_of(moments.keys) == NUMBER, 1 / SCORE_SIZE, _CATEGORY_SCALE / CATEGORY_SIZE)
    weights = np.nan_to_num(np.vstack((bias - bias.mean(), weights * scales[:, None])))
    # Classes that lie very far apart are tempered as a whole, which keeps their order.
    return np.append(BIAS_KEY, moments.keys), weights / max(1.0, np.abs(weights).max() / MAX_WEIGHT)


@kernel_no_alloc
def _solve_in_place(lower: Doubles, columns: Doubles) -> None:
    """Solve for `columns` by Cholesky's method. The matrix is symmetric, and given below its diagonal."""
    size = len(lower)
    for row in range(size):
        for column in range(row + 1):
            rest = lower[row, column]
            for before in range(column):
                rest -= lower[row, before] * lower[column, before]
            lower[row, column] = math.sqrt(max(rest, 1e-3)) if row == column else rest / lower[column, column]
    for label in range(columns.shape[1]):
        for row in range(size):
            for before in range(row):
                columns[row, label] -= lower[row, before] * columns[before, label]
            columns[row, label] /= lower[row, row]
        for row in range(size - 1, -1, -1):
            for after in range(row + 1, size):
                columns[row, label] -= lower[after, row] * columns[after, label]
            columns[row, label] /= lower[row, row]
