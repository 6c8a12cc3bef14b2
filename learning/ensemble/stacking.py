"""Stacking, the last step of a prediction: a softmax regression on the models' log odds against the prior.

One set of weights serves every class and the whole fleet. A Kalman filter with a full covariance trains it, on the
inputs as they were when each record was predicted, so its probabilities come true however late the labels are.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Doubles, Floats, Indices
from ..compiled.jit import as_int64, helper_kernel, inline_kernel, kernel_no_alloc
from ..compiled.memory import view
from ..models import registry
from ..models.registry import MAX_USER_MODELS, StackingPrior, find_models, is_user_model, model_id
from ..models.softmax import softmax
from .meta_features import GENERATION_BYTES, MetaFeatures, read_meta_features, write_header
from .rollback import CHECKPOINT_FIELDS, Checkpoints

# The inputs after the models'. Kernels count them from the end.
_LAST_INPUTS = {
    "vote": StackingPrior(0.45, 0.1),
    "gated vote": StackingPrior(0.8),
    "previous prediction": StackingPrior(0, 0, 0.3),
    "prior": StackingPrior(1),
}
VOTE, GATED_VOTE, PREVIOUS, PRIOR = range(-len(_LAST_INPUTS), 0)
FIRST_VARIANCE, MAX_WEIGHT = 0.03, 20.0
_PARTS, _FLOOR = 16, 0.03  # An input is a whole number of sixteenths.
_FORGETTING, _MIN_CURVATURE, _TRUSTED_LABELS = 2e-6, 0.15, 300
Inputs = NDArray[np.int8]  # [class, input]. A class that was no possible answer has a prior of 0.


class StackingWeights(NamedTuple):
    """The stacker as it is published."""

    input_ids: tuple[int, ...]
    weights: Floats

    def for_inputs(self, input_ids: Sequence[int]) -> Floats:
        """The weights of these inputs. One that it was trained without has none, until labels say otherwise."""
        return np.append(self.weights, np.float32(0))[find_models(self.input_ids, input_ids)]


def stacked_inputs(model_ids: Iterable[int]) -> tuple[int, ...]:
    """The ids of the inputs, for a pool of these models."""
    return *model_ids, *map(model_id, _LAST_INPUTS)


def untrained(input_ids: tuple[int, ...]) -> StackingWeights:
    return StackingWeights(input_ids, np.array([prior.weight for prior in _priors(input_ids)], np.float32))


def _priors(input_ids: Iterable[int]) -> list[StackingPrior]:
    named = {spec.name: spec.stacking for spec in registry.MODELS} | _LAST_INPUTS
    known = {model_id(name): prior for name, prior in named.items()}
    return [known.get(id_, StackingPrior()) for id_ in input_ids]


def _first_covariance(input_ids: Sequence[int]) -> Doubles:
    _, *directions = np.array(_priors(input_ids), np.float32).T
    covariance = FIRST_VARIANCE * np.eye(len(input_ids)) + sum(np.outer(way, way) for way in directions)
    # While classes are even, nothing holds the prior's weight, and a new rare one would then be far too likely.
    covariance[PRIOR, PRIOR] /= 10
    return covariance


def _trust(labels: int) -> float:
    """How much of the first covariance a fleet has had by then. Its first hundred labels would only fit noise."""
    return np.interp(labels, (100, _TRUSTED_LABELS), (0.1, 1))


class Stacker:
    """The stacker as the fleet learner trains it. It hears of users' models from the examples that they predicted."""

    def __init__(self) -> None:
        self.input_ids, self.weights = untrained(stacked_inputs(map(model_id, registry.model_names())))
        self._first_covariance = _first_covariance(self.input_ids)
        self.covariance = self._first_covariance * _trust(0)
        self.checkpoints = Checkpoints(np.zeros((0, CHECKPOINT_FIELDS), np.int64), self.weights[None][:0])

    def publish(self) -> StackingWeights:
        return StackingWeights(self.input_ids, self.weights.copy())

    def restore(self, stored: StackingWeights, covariance: Doubles, checkpoints: Checkpoints, labels: int) -> None:
        """Go on from stored state, which may have had other inputs, after so many labels."""
        self.input_ids, self.weights, self.covariance = stored.input_ids, stored.weights, covariance
        self.checkpoints = checkpoints
        self._arrange([], labels)

    def _arrange(self, seen_ids: Iterable[int], labels: int) -> None:
        """Take as inputs the registry's models, and the users' models that were seen last."""
        seen = list(filter(is_user_model, seen_ids))
        users = [id_ for id_ in self.input_ids if is_user_model(id_) and id_ not in seen] + seen
        users = sorted(list(dict.fromkeys(users))[-2 * MAX_USER_MODELS :])
        input_ids = stacked_inputs([*map(model_id, registry.model_names()), *users])
        sources = np.array(find_models(self.input_ids, input_ids))
        known = sources >= 0
        self._first_covariance = _first_covariance(input_ids)
        covariance = np.diag(self._first_covariance.diagonal() * _trust(labels))
        covariance[np.ix_(known, known)] = self.covariance[np.ix_(sources[known], sources[known])]
        weights = self.publish().for_inputs(input_ids) if labels else untrained(input_ids).weights
        self.input_ids, self.weights, self.covariance = input_ids, weights, covariance
        self.checkpoints.weights = self.checkpoints.weights[:, sources] * known

    def reopen(self) -> None:
        """Be as ready to learn as at first."""
        self.covariance = self._first_covariance.copy()

    def retract(self, serials: Sequence[int]) -> None:
        """Hear that the labels with these serials were corrected or withdrawn."""
        if (weights := self.checkpoints.retract(serials)) is not None:
            self.weights = weights
            self.reopen()

    def learn(self, served: Sequence[bytes], labels: Indices, labels_before: int) -> None:
        """Learn from records' meta-features, and the row in each of its true class."""
        header = write_header(self.input_ids)
        ours = header[:-GENERATION_BYTES]
        others = {at: read_meta_features(data) for at, data in enumerate(served) if not data.startswith(ours)}
        seen = sorted({id_ for input_ids in {each.input_ids for each in others.values()} for id_ in input_ids})
        if any(is_user_model(id_) and id_ not in self.input_ids for id_ in seen):
            self._arrange(seen, labels_before)
            others = dict(enumerate(map(read_meta_features, served)))
        if labels_before < _TRUSTED_LABELS:
            first = self._first_covariance
            self.covariance += first * _trust(labels_before + len(served)) - first * _trust(labels_before)
        size, width = len(header), len(self.input_ids)
        parts = [self._aligned(others[at]) if at in others else data[size:] for at, data in enumerate(served)]
        sizes, values = np.fromiter(map(len, parts), np.int64), np.frombuffer(bytearray().join(parts), np.int8)
        scratch = np.empty(sizes.max() // width, np.float32), *np.empty((2, width), np.float32)
        _learn_all(sizes, values, labels, _Filter(self.weights, self.covariance, *scratch))

    def _aligned(self, served: MetaFeatures) -> bytes:
        """Its values as [class, our input]. An input that it lacks is 0, which is a model with nothing to say."""
        sources = np.array(find_models(served.input_ids, self.input_ids))
        return (served.values[:, sources] * (sources >= 0)).tobytes()


class _Filter(NamedTuple):
    weights: Floats
    covariance: Doubles
    # Scratch.
    probabilities: Floats
    gradient: Floats
    cov_x: Floats


@helper_kernel
def write_input(inputs: Inputs, number: int, probabilities: Floats, prior: Floats, scale: float) -> None:
    """Write one input: for each class, `scale` times the log of its probability over its prior."""
    for label in range(len(prior)):
        if prior[label] > 0:
            log_odds = math.log(probabilities[label] / prior[label] + np.float32(_FLOOR))
            inputs[label, number] = min(max(math.floor(scale * log_odds * _PARTS + 0.5), -127), 127)


@inline_kernel
def write_prior(inputs: Inputs, prior: Floats) -> None:
    """Write the log prior, which is never 0 for a possible class."""
    for label in range(len(prior)):
        if prior[label] > 0:
            inputs[label, PRIOR] = min(max(math.floor(math.log(prior[label]) * _PARTS + 0.5), -127), -1)


@inline_kernel
def predict_stacked(weights: Floats, inputs: Inputs, probabilities: Floats) -> None:
    """Write the final probabilities."""
    for label in range(len(probabilities)):
        logit = np.float32(0)
        for number in range(len(weights)):
            logit += weights[number] * np.float32(inputs[label, number])
        probabilities[label] = logit / _PARTS if inputs[label, PRIOR] else -1e30
    softmax(probabilities)


@inline_kernel
def _kalman_step(inputs: Inputs, label: int, state: _Filter) -> None:
    """Learn from one record, as a choice between its true class and all the others."""
    weights, covariance, probabilities, gradient, cov_x = state
    predict_stacked(weights, inputs, probabilities[: len(inputs)])
    right = float(probabilities[label])
    if not inputs[label, PRIOR] or right > 0.99999:
        return
    for number in range(len(weights)):
        others = 0.0
        for other in range(len(inputs)):
            others += probabilities[other] * inputs[other, number] * (other != label)
        gradient[number] = (inputs[label, number] - others / (1 - right)) / _PARTS
    curvature, logit_variance = max(right * (1 - right), _MIN_CURVATURE), 0.0
    for number in range(len(weights)):
        total = 0.0
        for other in range(len(weights)):
            total += covariance[number, other] * gradient[other]
        cov_x[number] = total
        logit_variance += total * gradient[number]
    gain = 1 / (1 + curvature * max(logit_variance, 0.0))
    for number in range(len(weights)):
        weights[number] = min(max(weights[number] + cov_x[number] * (1 - right) * gain, -MAX_WEIGHT), MAX_WEIGHT)
        for other in range(len(weights)):
            kept = covariance[number, other] - curvature * gain * cov_x[number] * cov_x[other]
            covariance[number, other] = kept + _FORGETTING * (FIRST_VARIANCE * (number == other) - kept)


@kernel_no_alloc
def _learn_all(sizes: Indices, values: NDArray[np.int8], labels: Indices, state: _Filter) -> None:
    """`values` are the examples' inputs end to end, and `sizes` their lengths."""
    width, start = len(state.weights), 0
    for example in range(len(labels)):
        classes = sizes[example] // width
        if labels[example] < classes:
            _kalman_step(view(as_int64(values.ctypes.data), start, (classes, width), np.int8), labels[example], state)
        start += sizes[example]
