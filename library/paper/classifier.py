"""What the library's classifiers have in common."""

import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .records import Label, Record

# River's metrics and pipelines take only subclasses of its Classifier. Nothing else here needs River.
if not TYPE_CHECKING and importlib.util.find_spec("river"):
    from river.base import Classifier as _Base
else:
    _Base = object


class Classifier(_Base):
    _supervised = _multiclass = True

    def predict_proba_one(self, x: Record) -> dict[Label, float]:
        raise NotImplementedError

    def predict_one(self, x: Record) -> Label | None:
        """The most probable class, or None if there is nothing to go by."""
        return most_likely(self.predict_proba_one(x))


def most_likely(probabilities: Mapping[Label, float]) -> Label | None:
    return max(probabilities, key=probabilities.__getitem__, default=None)
