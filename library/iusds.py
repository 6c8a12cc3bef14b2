"""IUSDS as a sampler in the manner of imbalanced-learn, which it does not need."""

import inspect
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..learning.features.columns import encode
from ..learning.features.hashing import as_category
from ..learning.iusds.attributes import MAX_NAMES, Attribute, of_cells, of_numbers, of_rows
from ..learning.iusds.sampling import CLEANING_STEPS, RATIO, numbered, undersample


class IUSDS:
    """Under-samples the common classes (Anupama and Jena 2018, section 3, Algorithm 1).

    Feature selection divides the features into strong and weak. A common class then loses its noise, its outliers
    and its rows in weak features' bad ranges, a tenth at most in all, and then random rows until it is small enough.

    Args:
        ratio: A class keeps at most this many times the rows of the smallest, but may always keep 20, or 50 where
            there are more than two classes.
        cleaning: The steps before the random one. With none, this is random under-sampling.
        categorical_features: Names or places of columns whose numbers are codes. Text, booleans and a data frame's
            `category` columns need not be named.
        random_state: A seed, a numpy generator, or None for a different sample each time.

    Attributes:
        sample_indices_: The places of the rows that the last `fit_resample` kept, in order.
        removed_: How many rows each step removed.

    >>> X = [[heat, "eco" if heat % 2 else None] for heat in range(300)]
    >>> y = ["fault" if heat >= 270 else "ok" for heat in range(300)]
    >>> sampler = IUSDS()
    >>> X_kept, y_kept = sampler.fit_resample(X, y)
    >>> y_kept.count("fault"), y_kept.count("ok"), sum(sampler.removed_.values())
    (30, 36, 234)
    >>> X_kept == [X[place] for place in sampler.sample_indices_]
    True
    """

    sample_indices_: NDArray[np.int64]
    removed_: dict[str, int]

    def __init__(
        self,
        *,
        ratio: float = RATIO,
        cleaning: Collection[str] = CLEANING_STEPS,
        categorical_features: Collection[int | str] = (),
        random_state: int | np.random.Generator | np.random.RandomState | None = 0,
    ) -> None:
        self.ratio, self.cleaning = ratio, cleaning
        self.categorical_features, self.random_state = categorical_features, random_state

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:  # noqa: N803
        """The chosen rows of `X` and `y`, unchanged, in their order and in the same kind of container.

        `X` is an array, a sparse matrix, a data frame, or a list of rows, of feature dicts or of texts. None, NaN
        and infinities are missing values.
        """
        if not isinstance(self.ratio, Real) or not 1 <= float(self.ratio) < math.inf:
            raise ValueError(f"ratio must be at least 1, not {self.ratio}")
        if not set(self.cleaning) <= set(CLEANING_STEPS):
            raise ValueError(f"cleaning must be a list of steps among {CLEANING_STEPS}, not {self.cleaning!r}")
        if not hasattr(X, "shape") and (not hasattr(X, "__len__") or isinstance(X, Mapping | str)):
            raise ValueError(f"X must be an array, a data frame or a list, not {type(X).__name__}")
        labels = _labels(y)
        if (size := X.shape[0] if hasattr(X, "shape") else len(X)) != len(labels):
            raise ValueError(f"X has {size} rows, but y has {len(labels)}")
        attributes, rng = list(self._attributes(X, labels)), np.random.default_rng(self.random_state)
        sample = undersample(attributes, labels, rng, self.ratio, self.cleaning)
        self.sample_indices_, self.removed_ = sample.kept, sample.removed
        return _take(X, sample.kept), _take(y, sample.kept)

    def _attributes(self, table: Any, labels: NDArray[np.int32]) -> Iterator[Attribute]:
        if isinstance(table, list | tuple) and isinstance(table[0], Mapping):
            codes = self._codes({name for row in table for name in row})
            records = ({str(name): _cell(cell, name in codes) for name, cell in row.items()} for row in table)
            yield from of_rows(encode(records), labels)
            return
        names, (width, columns) = (
            list(getattr(table, "column_names" if _is_arrow(table) else "columns", ())),
            _columns(table),
        )
        codes = self._codes({*names, *range(width)})
        for place, column in columns:
            is_code = place in codes or (bool(names) and names[place] in codes) or column.dtype.name == "category"
            if column.dtype.kind in "iuf" and not is_code:
                yield of_numbers(np.asarray(column, np.float64))
            else:
                yield from of_cells((_cell(cell, is_code) for cell in column), labels)

    def _codes(self, known: set[Any]) -> set[int | str]:
        if unknown := [name for name in self.categorical_features if name not in known]:
            raise ValueError(f"categorical_features names no column of X: {unknown!r}")
        return set(self.categorical_features)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"IUSDS has no parameter {min(unknown)!r}, only {', '.join(self.get_params())}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        shown, defaults = ([f"{key}={value!r}" for key, value in each.get_params().items()] for each in (self, IUSDS()))
        return f"{type(self).__name__}({', '.join(param for param in shown if param not in defaults)})"


def _labels(y: Any) -> NDArray[np.int32]:
    column = np.asarray(y, object)
    if column.shape[1:] not in ((), (1,)) or not column.ndim:
        raise ValueError(f"y must hold one label for each row, but its shape is {column.shape}")
    if any(isinstance(label, list | dict) for label in column.ravel()):
        raise ValueError("y must hold one label for each row, not a list or a dict")
    classes, labels = numbered(str(cell) if type(cell) is list else cell for cell in map(_cell, column.ravel()))
    if None in classes:
        raise ValueError(f"y has a missing label, in row {np.argmax(labels == classes.index(None))}")
    return labels


def _columns(table: Any) -> tuple[int, Iterable[tuple[int, Any]]]:
    """How many there are, and each with its place. A sparse matrix gives only its fullest, made dense."""
    if hasattr(table, "tocsc"):
        table = table.tocsc()
        fullest = np.argsort(-np.diff(table.indptr), kind="stable")[:MAX_NAMES].tolist()
        return table.shape[1], ((place, table[:, [place]].toarray().ravel()) for place in sorted(fullest))
    if _is_arrow(table):
        return table.shape[1], enumerate(np.array(column.to_pylist(), object) for column in table.columns)
    if hasattr(table, "iloc") and table.ndim == 2:
        return table.shape[1], enumerate(column for _, column in table.items())
    array = np.asarray(table, None if hasattr(table, "shape") else object)
    if array.ndim == 1 and any(isinstance(row, list | tuple | np.ndarray) for row in array):
        raise ValueError("the rows of X differ in length")
    columns = array.reshape(len(array), -1).T
    return len(columns), enumerate(columns)


def _cell(cell: Any, is_code: bool = False) -> Any:
    """As a value in a message."""
    if isinstance(cell, np.generic):
        cell = cell.item()
    if hasattr(cell, "as_py"):  # An Arrow scalar.
        cell = cell.as_py()
    if is_code and isinstance(cell, str):
        return as_category(cell)
    if isinstance(cell, str | bool | list | dict | None):
        return cell
    if type(cell).__name__ in ("NAType", "NaTType") or cell != cell:  # Those of pandas, and NaN.
        return None
    if isinstance(cell, date | timedelta):
        return _seconds(cell)
    if isinstance(cell, Real | Decimal) and not is_code:
        return cell if isinstance(cell, int) else float(cell)
    return as_category(str(cell))


def _seconds(time: Any) -> float:
    if isinstance(time, timedelta):
        return time.total_seconds()
    return time.timestamp() if hasattr(time, "timestamp") else time.toordinal() * 86_400.0


def _take(rows: Any, places: NDArray[np.int64]) -> Any:
    if isinstance(rows, list | tuple):
        return [rows[place] for place in places]
    if hasattr(rows, "tocsr"):
        return rows.tocsr()[places].asformat(rows.format)
    return rows.take(places) if _is_arrow(rows) else getattr(rows, "iloc", rows)[places]


def _is_arrow(data: Any) -> bool:
    return type(data).__module__.startswith("pyarrow")
