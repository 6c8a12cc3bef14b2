"""A user's model that is a Python object with `predict_proba`, as scikit-learn's and LightGBM's are."""

import contextlib
from typing import Any

import numpy as np

from ...learning.compiled.arrays import Floats
from ...learning.features.numbers import read_quantity
from .base import ModelError, Table, UserModel


class PythonModel(UserModel):
    """It is given a data frame if it was fitted on one, and otherwise an array. A missing value is NaN."""

    nbytes = 0

    def __init__(self, name: str, model: Any, features: list[str], classes: list[str]) -> None:
        super().__init__(name, features, classes)
        fitted_on = list(getattr(model, "feature_names_in_", ()))
        self._model, self._columns = model, fitted_on if len(fitted_on) == len(features) else None

    def run(self, table: Table) -> Floats:
        cells = table.numbers.astype(object) if table.texts else table.numbers
        for column, texts in table.texts.items():
            for row, text in enumerate(texts):
                if text is not None and (np.isnan(table.numbers[row, column]) or _may_be_code(text)):
                    cells[row, column] = text
        try:
            return self._call(cells)
        except ModelError as error:
            failure = error
        # Many models refuse a whole batch for one missing value or unknown category.
        probabilities = np.zeros((len(cells), len(self.classes)), np.float32)
        complete = np.flatnonzero((cells == cells).all(axis=1))
        try:
            probabilities[complete] = self._call(cells[complete])
        except ModelError:
            for row in complete.tolist():
                with contextlib.suppress(ModelError):
                    probabilities[row] = self._call(cells[row : row + 1])
        if not probabilities.any():
            raise failure
        return probabilities

    def _call(self, cells: Any) -> Floats:
        shape = len(cells), len(self.classes)
        try:
            if self._columns:
                import pandas

                cells = pandas.DataFrame(cells, columns=self._columns).infer_objects()
            probabilities = np.asarray(self._model.predict_proba(cells), np.float32)
        except Exception as error:
            raise ModelError(f"predict_proba raised {type(error).__name__}: {str(error).strip()[:200]!r}") from error
        if probabilities.shape != shape:
            raise ModelError(f"predict_proba must give a column for each of its {len(self.classes)} classes")
        return probabilities


def _may_be_code(text: str) -> bool:
    return (quantity := read_quantity(text)) is not None and not quantity.certain
