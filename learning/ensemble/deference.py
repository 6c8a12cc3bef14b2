"""How far the fleet defers to a user's own model: Bayesian model averaging of each such model with the stacker.

The stacker needs hundreds of labels to learn a weight, while a good model should count in full from the start, and a
useless one not at all after a few. A model's lead is the log of its odds against the stacker. Each label adds the
difference of their log likelihoods, within bounds, so that the fleet can change its mind.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Floats, Indices
from ..compiled.jit import kernel_no_alloc
from .decision import choose_class

MIN_LEAD, MAX_LEAD = -50.0, 6.0
_FIRST_LEAD, _MIN_SHARE = 1.5, 0.005


class Deference(NamedTuple):
    """The users' models, as one partition sees them."""

    models: list[int]  # Their places in the pool.
    sources: list[int]  # And among the shared models' predictions.
    shares: Floats


def first_lead(labels: float) -> float:
    """Of a model that joins a fleet with so many labels."""
    return max(_FIRST_LEAD - math.log1p(labels), MIN_LEAD)


def lead_gained(lead: float, theirs: Floats, stackers: Floats) -> float:
    """How far some labels move a model's lead, from their log likelihoods.

    To count for more than half, it must beat an even mix of both. A model that only knows the base rates would
    otherwise win for as long as a young stacker is too sure of itself, and hide all that the stacker knows.
    """
    return float(np.sum(theirs - (np.logaddexp(theirs, stackers) - math.log(2) if lead > 0 else stackers)))


def moved_leads(leads: Floats, gains: Floats) -> Floats:
    """The leads after a batch of labels. The bound above is kept by lowering all, which keeps their order."""
    leads = leads + gains
    return (leads - max(leads.max() - MAX_LEAD, 0)).clip(MIN_LEAD, MAX_LEAD).astype(np.float32)


def shares_of(leads: Floats) -> Floats:
    """The posterior probability of each model. The rest is the stacker's."""
    odds = np.exp(leads)
    return odds / (1 + odds.sum())


def defer(deference: Deference, shared: Floats, probabilities: Floats, models: NDArray[np.int32]) -> bool:
    """Mix the users' models into a batch's final probabilities. Returns whether any has a say.

    Each shares out only what the stacker gives to the classes that it knows.
    """
    stacked, counted = probabilities.copy(), False
    for model, source, share in zip(*deference[:2], deference.shares.tolist(), strict=True):
        if share >= _MIN_SHARE:
            known, own = stacked * (shared[:, source] >= 0), shared[:, source].clip(0)
            totals, counted = own.sum(axis=1, keepdims=True), True
            speaks = totals > 1e-20
            probabilities += share * speaks * (own / totals.clip(1e-20) * known.sum(axis=1, keepdims=True) - known)
            if share > 0.5:
                models[speaks[:, 0]] = model
    return counted


@kernel_no_alloc
def choose_again(
    probabilities: Floats, counts: Floats, balanced: bool, thresholds: Floats, used: Floats, answers: NDArray[np.int32]
) -> None:
    """Choose the class of each event that had one. `used` is scratch."""
    for event in range(len(answers)):
        if answers[event] >= 0:
            for label in range(len(counts)):
                used[label] = counts[label] * (probabilities[event, label] > 0)
            answers[event] = choose_class(probabilities[event], used, balanced, thresholds)


def log_likelihoods(log_odds: Floats, log_priors: Floats, classes: Indices, labels: Indices) -> Floats:
    """Of each example's label, by one model. The first two have every example's classes, end to end."""
    owners, weights = np.repeat(np.arange(len(classes)), classes), np.exp(log_odds + log_priors)
    totals = np.bincount(owners, weights, len(classes))
    return np.log(weights[classes.cumsum() - classes + labels] / totals).astype(np.float32)
