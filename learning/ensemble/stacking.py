"""Stacking, the last step of a prediction: a softmax regression on the models' log odds against the prior.

One set of weights serves every class and the whole fleet. A Kalman filter with a full covariance trains it, on the
inputs as they were when each record was predicted, so its probabilities come true however late the labels are.

It has two levels. The first weighs the many models that see a record alone. The second weighs that result against the
few that also read the device's history, and has no negative weight, as in Breiman's stacked regressions. Those models
matter where rare labels come in a few long runs, and one level with every input would fit the last run.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Doubles, Flags, Floats, Indices
from ..compiled.jit import helper_kernel, inline_kernel, kernel_no_alloc
from ..models import registry
from ..models.registry import BOOSTED_MODELS, MAX_USER_MODELS, StackingPrior, find_models, is_user_model, model_id
from ..models.softmax import softmax
from .deference import first_lead, lead_gained, log_likelihoods, moved_leads
from .meta_features import GENERATION_BYTES, MetaFeatures, read_meta_features, write_header
from .rollback import CHECKPOINT_FIELDS, Checkpoints

# The inputs after the models'. Kernels count them from the end.
_LAST_INPUTS = {
    "vote": StackingPrior(0.45, 0.1),
    "gated vote": StackingPrior(0.8),
    "previous prediction": StackingPrior(0, 0, 0.3),
    "first level": StackingPrior(0.45, second_level=True),
    "vote again": StackingPrior(0, second_level=True),
    "previous prediction again": StackingPrior(0, second_level=True),
    "prior": StackingPrior(1),
}
VOTE, GATED_VOTE, PREVIOUS, FIRST_LEVEL, VOTE_AGAIN, PREVIOUS_AGAIN, PRIOR = range(-len(_LAST_INPUTS), 0)
_FIRST_LEVEL_ID, _BOOSTED = model_id("first level"), len(BOOSTED_MODELS)
FIRST_VARIANCE, _SECOND_VARIANCE, MAX_WEIGHT = 0.03, 0.02, 20.0
_HALF_TRUST_LABELS, _MIN_LIKELIHOOD = 3, 1e-5
_PARTS, _FLOOR = 16, 0.03  # An input is a whole number of sixteenths.
_FORGETTING, _MIN_CURVATURE, _TRUSTED_LABELS = 2e-6, 0.15, 300
Inputs = NDArray[np.int8]  # [class, input]. A class that was no possible answer has a prior of 0.


class StackingWeights(NamedTuple):
    """The stacker as it is published."""

    input_ids: tuple[int, ...]
    weights: Floats
    leads: Floats = np.zeros(0, np.float32)  # Of the users' models among the inputs; see `deference`.

    @property
    def user_ids(self) -> list[int]:
        return list(filter(is_user_model, self.input_ids))

    def for_inputs(self, input_ids: Sequence[int]) -> Floats:
        """The weights of these inputs. One that it was trained without changes nothing, until labels say otherwise."""
        weights = np.append(self.weights, np.float32(0))[find_models(self.input_ids, input_ids)]
        if _FIRST_LEVEL_ID not in self.input_ids:
            weights[FIRST_LEVEL] = 1
        return weights

    def by_level(self, input_ids: tuple[int, ...]) -> Floats:
        """[level, input]. The second level takes the prior as it is."""
        second = _second_level(input_ids)
        weights = self.for_inputs(input_ids) * np.array([~second, second])
        weights[1, PRIOR] = 1
        return weights


class Levels(NamedTuple):
    """The stacker as a partition applies it.

    As far as a boosted model is not trusted, the first level speaks for it, so that its weight is not lost.
    """

    weights: Floats  # [level, input]
    models: Indices  # The inputs of the boosted models, and then of the anomaly model.
    trusts: Floats  # [one of those, class]


def trust_in_history(class_counts: Floats) -> float:
    """How far to believe the second level's models, which need many labels, and far more for many classes."""
    counts = class_counts.astype(np.float64)
    if not (rarer := counts.sum() - counts.max(initial=0)):
        return 0.0
    effective_classes = counts.sum() ** 2 / (counts @ counts)
    return rarer / (rarer + _HALF_TRUST_LABELS * effective_classes**3)


def stacked_inputs(model_ids: Iterable[int]) -> tuple[int, ...]:
    """The ids of the inputs, for a pool of these models."""
    return *model_ids, *map(model_id, _LAST_INPUTS)


def untrained(input_ids: tuple[int, ...]) -> StackingWeights:
    return StackingWeights(input_ids, np.array([prior.weight for prior in _priors(input_ids)], np.float32))


def _priors(input_ids: Iterable[int]) -> list[StackingPrior]:
    named = {spec.name: spec.stacking for spec in registry.MODELS} | _LAST_INPUTS
    known = {model_id(name): prior for name, prior in named.items()}
    return [known.get(id_, StackingPrior()) for id_ in input_ids]


def _second_level(input_ids: Iterable[int]) -> Flags:
    return np.array([prior.second_level for prior in _priors(input_ids)])


def _first_covariance(input_ids: Sequence[int]) -> Doubles:
    _, *directions, second = np.array(_priors(input_ids), np.float32).T
    covariance = np.diag(np.where(second, _SECOND_VARIANCE, FIRST_VARIANCE)) + sum(
        np.outer(way, way) for way in directions
    )
    # While classes are even, nothing holds the prior's weight, and a new rare one would then be far too likely.
    covariance[PRIOR, PRIOR] /= 10
    return covariance


def _trust(labels: int) -> float:
    """How much of the first covariance a fleet has had by then. Its first hundred labels would only fit noise."""
    return np.interp(labels, (100, _TRUSTED_LABELS), (0.1, 1))


class Stacker:
    """The stacker as the fleet learner trains it. It hears of users' models from the examples that they predicted."""

    def __init__(self) -> None:
        self.input_ids, self.weights, self.leads = untrained(stacked_inputs(map(model_id, registry.model_names())))
        self._first_covariance = _first_covariance(self.input_ids)
        self.covariance = self._first_covariance * _trust(0)
        self.checkpoints = Checkpoints(np.zeros((0, CHECKPOINT_FIELDS), np.int64), self.weights[None][:0])

    def publish(self) -> StackingWeights:
        return StackingWeights(self.input_ids, self.weights.copy(), self.leads)

    def restore(self, stored: StackingWeights, covariance: Doubles, checkpoints: Checkpoints, labels: int) -> None:
        """Go on from stored state, which may have had other inputs, after so many labels."""
        (self.input_ids, self.weights, self.leads), self.covariance = stored, covariance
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
        leads = dict(zip(self.publish().user_ids, self.leads.tolist(), strict=True))
        self.leads = np.array([leads.get(id_, first_lead(labels)) for id_ in users], np.float32)
        weights = self.publish().for_inputs(input_ids) if labels else untrained(input_ids).weights
        self.input_ids, self.weights, self.covariance = input_ids, weights, covariance
        self.checkpoints.weights = np.where(known, self.checkpoints.weights[:, sources], weights)

    def reopen(self) -> None:
        """Be as ready to learn as at first."""
        self.covariance = self._first_covariance.copy()

    def retract(self, serials: Sequence[int]) -> None:
        """Hear that the labels with these serials were corrected or withdrawn."""
        if (weights := self.checkpoints.retract(serials)) is not None:
            self.weights = weights
            self.reopen()

    def learn(self, served: Sequence[bytes], labels: Indices, labels_before: int) -> Floats:
        """Learn from records' meta-features, and the row in each of its true class.

        Returns the probability that each gave to the other classes, or -1 where it had no such row.
        """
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
        classes = np.fromiter(map(len, parts), np.int64) // width
        whole = b"".join([part[:size] for part, size in zip(parts, (classes * width).tolist(), strict=True)])
        values, second = np.frombuffer(whole, np.int8).reshape(-1, width), _second_level(self.input_ids)
        misses = np.full(len(served), -1, np.float32)
        for own, variance, min_weight in (~second, FIRST_VARIANCE, -MAX_WEIGHT), (second, _SECOND_VARIANCE, 0.0):
            # Both levels end with the prior. Where it is not the level's own, its weight is 1 and does not move.
            places = np.append(np.flatnonzero(own[:PRIOR]), width + PRIOR)
            moves, square = own[places], np.ix_(places, places)
            weights, covariance = (
                np.where(moves, self.weights[places], 1),
                self.covariance[square] * np.outer(moves, moves),
            )
            scratch = np.empty(classes.max(), np.float32), *np.empty((2, len(places)), np.float32)
            state = _Filter(weights, covariance, np.where(moves, variance, 0.0), min_weight, *scratch)
            _learn_all(classes, values.take(places, axis=1), labels, state, misses)
            self.weights[own], self.covariance[np.ix_(own, own)] = weights[moves], covariance[np.ix_(moves, moves)]
        if len(self.leads) and (misses >= 0).any():
            inputs_then = [others[at].input_ids if at in others else self.input_ids for at in range(len(served))]
            self._move_leads(values, classes, labels, misses, inputs_then)
        return misses

    def _move_leads(
        self, values: Inputs, classes: Indices, labels: Indices, misses: Floats, inputs_then: list[tuple[int, ...]]
    ) -> None:
        """Compare each user's model with the stacker, on the records that it was in the pool for."""
        scored = misses >= 0
        logs = values[np.repeat(scored, classes)].astype(np.float32) / _PARTS
        log_priors = np.where(logs[:, PRIOR] < 0, logs[:, PRIOR], -np.inf)
        ours, gains = np.log((1 - misses[scored]).clip(_MIN_LIKELIHOOD)), []
        for id_, lead in zip(self.publish().user_ids, self.leads.tolist(), strict=True):
            odds = (np.exp(logs[:, self.input_ids.index(id_)]) - _FLOOR).clip(_FLOOR / 10)
            theirs = log_likelihoods(np.log(odds), log_priors, classes[scored], labels[scored])
            joined = np.array([id_ in ids for ids in inputs_then])[scored]
            gains.append(lead_gained(lead, theirs[joined], ours[joined]))
        self.leads = moved_leads(self.leads, np.array(gains, np.float32))

    def _aligned(self, served: MetaFeatures) -> bytes:
        """Its values as [class, our input]. An input that it lacks is 0, which is a model with nothing to say."""
        sources = np.array(find_models(served.input_ids, self.input_ids))
        return (served.values[:, sources] * (sources >= 0)).tobytes()


class _Filter(NamedTuple):
    weights: Floats
    covariance: Doubles
    resting: Doubles  # The variances to which forgetting returns.
    min_weight: float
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


@helper_kernel
def _predict_level(weights: Floats, inputs: Inputs, probabilities: Floats) -> None:
    """`probabilities` start as what to add to each logit, in parts."""
    for label in range(len(probabilities)):
        logit = probabilities[label]
        for number in range(len(weights)):
            logit += weights[number] * np.float32(inputs[label, number])
        probabilities[label] = logit / _PARTS if inputs[label, PRIOR] else -1e30
    softmax(probabilities)


@inline_kernel
def predict_stacked(levels: Levels, present: Floats, inputs: Inputs, probabilities: Floats) -> None:
    """Write the second level's inputs, and the final probabilities. `present` is 0 for a model that said nothing."""
    weights, models, trusts = levels
    for label in range(len(inputs)):
        probabilities[label] = 0.0
    _predict_level(weights[0], inputs, probabilities)
    for label in range(len(inputs)):
        own = inputs[label]
        log_odds = _PARTS * math.log(max(probabilities[label], 1e-30)) - own[PRIOR] if own[PRIOR] else 0.0
        own[FIRST_LEVEL] = min(max(math.floor(log_odds + 0.5), -127), 127)
        # What rounding took away is put back, so a second level that has learned nothing changes nothing.
        probabilities[label] = weights[1, FIRST_LEVEL] * (log_odds - own[FIRST_LEVEL])
        own[VOTE_AGAIN], own[PREVIOUS_AGAIN] = own[VOTE], own[PREVIOUS]
        for at in range(len(models)):
            trust, fallback = trusts[at, label] * (present[models[at]] > 0), own[FIRST_LEVEL] * (at < _BOOSTED)
            own[models[at]] = math.floor(trust * own[models[at]] + (1 - trust) * fallback + 0.5)
    _predict_level(weights[1], inputs, probabilities)


@inline_kernel
def _kalman_step(inputs: Inputs, label: int, state: _Filter) -> None:
    """Learn from one record, as a choice between its true class and all the others."""
    weights, covariance, resting, min_weight, probabilities, gradient, cov_x = state
    for other in range(len(inputs)):
        probabilities[other] = 0.0
    _predict_level(weights, inputs, probabilities[: len(inputs)])
    right = float(probabilities[label])
    if right > 0.99999:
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
        weights[number] = min(max(weights[number] + cov_x[number] * (1 - right) * gain, min_weight), MAX_WEIGHT)
        for other in range(len(weights)):
            kept = covariance[number, other] - curvature * gain * cov_x[number] * cov_x[other]
            covariance[number, other] = kept + _FORGETTING * (resting[number] * (number == other) - kept)


@kernel_no_alloc
def _learn_all(classes: Indices, values: Inputs, labels: Indices, state: _Filter, misses: Floats) -> None:
    """`values` are the examples' inputs end to end, and `classes` how many rows each has."""
    start = 0
    for example in range(len(labels)):
        inputs, label = values[start : start + classes[example]], labels[example]
        if label < len(inputs) and inputs[label, PRIOR]:
            _kalman_step(inputs, label, state)
            misses[example] = 1 - state.probabilities[label]
        start += len(inputs)
