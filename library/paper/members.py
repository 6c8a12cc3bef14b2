"""One interface to any Python model."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ...errors import RefusedError
from .classifier import most_likely
from .records import Label, Record


class _Predicts(Protocol):
    def predict_one(self, x: Any, /) -> Any: ...


class _Estimates(Protocol):
    def predict_proba_one(self, x: Any, /) -> Any: ...


class Learner(Protocol):
    def learn_one(self, x: Any, y: Any, /) -> Any: ...


Model = _Predicts | _Estimates | Callable[[Any], Any]


class Member:
    """A model has `predict_one`, `predict_proba_one` or both, or is a function. None and {} mean no answer."""

    def __init__(self, model: Any) -> None:
        if isinstance(model, type):
            raise RefusedError("arguments", f"{model.__name__} is a class; a model is an instance of one")
        self.model = model
        self._estimates = hasattr(model, "predict_proba_one")
        self._predicts = hasattr(model, "predict_one")
        if not (self._predicts or self._estimates or callable(model)):
            reason = (
                f"a {type(model).__name__} is no model: it needs predict_one or predict_proba_one, or to be callable"
            )
            raise RefusedError("arguments", reason)

    def answer(self, x: Record) -> Label | None:
        if self._predicts:
            return self.model.predict_one(x)
        return most_likely(self.model.predict_proba_one(x) or {}) if self._estimates else self.model(x)

    def probabilities(self, x: Record) -> Mapping[Label, float]:
        if self._estimates:
            try:
                probabilities = self.model.predict_proba_one(x) or {}
            except NotImplementedError:  # River's way to say that a classifier gives only labels.
                self._estimates = False
            else:
                return probabilities if 0 < sum(probabilities.values()) < float("inf") else {}
        return self.ballot(x)

    def ballot(self, x: Record) -> Mapping[Label, float]:
        answer = self.answer(x)
        return {} if answer is None else {answer: 1.0}
