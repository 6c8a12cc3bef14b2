"""A device's pool on one record: every model's probabilities, and the vote among them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.memory import inner
from ..compiled.sorted_map import Keys, find, wide
from ..device.layout import FIRST_PEER, INPUTS_USED, LAST_COLUMN, Device
from ..fleet.peers import Peers, peer_model
from ..models.blend import predict_blend
from ..models.experts import BLENDED, NOW, mix_experts
from ..models.fleet_linear import BAYES, DISCRIMINANT, EXPERTS, FIRST_EXPERT, LINEAR, POOLED
from ..models.local import MAX_OWN_CLASSES, predict_labels, spread_logits, sum_inputs
from ..models.softmax import Floats
from ..options import MAX_SEATS, MODELS

CONCEPTS, BLEND, OWN_LINEAR, RECENT, LAST = map(
    MODELS.index, ("fleet:concepts", "fleet:blend", "own:linear", "own:recent", "own:last")
)
# The fleet's answers come as [event, model, class]: the pooled models, then these. UNKNOWN marks a class new to one.
CENTROIDS, FOREST, BORROWED = POOLED, POOLED + 1, POOLED + 2
UNKNOWN = -1.0
_SOURCES = (LINEAR, -1, -1, FOREST, BAYES, DISCRIMINANT, CENTROIDS)  # In the order of MODELS.
MAX_MODELS = FIRST_PEER + MAX_SEATS + EXPERTS


class Pool(NamedTuple):
    """Scratch for one record."""

    prior: Floats
    answers: Floats  # [model, class]
    shares: Floats  # Each model's weight before any evidence; 0 if it is absent.
    columns: NDArray[np.uint8]  # Each class's column in the device's own models.
    logits: Floats
    odds: Floats  # [expert, class]


def new_pool(classes: int) -> Pool:
    answers, shares = np.zeros((MAX_MODELS, classes), np.float32), np.zeros(MAX_MODELS, np.float32)
    logits, odds = np.zeros(MAX_OWN_CLASSES + 1, np.float32), np.zeros((EXPERTS, classes), np.float32)
    return Pool(np.zeros(classes, np.float32), answers, shares, np.zeros(classes, np.uint8), logits, odds)


@inner
def complete(known: Floats, prior: Floats, probabilities: Floats) -> bool:
    """Fit a model's answer to the classes that are possible now; those new to it keep their prior.

    Returns whether it had anything to say.
    """
    total, room = 0.0, 0.0
    for label in range(len(prior)):
        if known[label] >= 0 and prior[label] > 0:
            total += known[label]
            room += prior[label]
    speaks = total > 1e-20
    for label in range(len(prior)):
        fitted = speaks and known[label] >= 0 and prior[label] > 0
        probabilities[label] = known[label] * room / total if fitted else prior[label]
    return speaks


@inner
def ask_fleet(borrowed: Floats, concepts: Floats, allowed: Floats, pool: Pool) -> None:
    prior, answers, experts = pool.prior, pool.answers, borrowed[FIRST_EXPERT : FIRST_EXPERT + EXPERTS]
    mix_experts(concepts[NOW], experts, answers[CONCEPTS])
    predict_blend(concepts[BLENDED], experts, prior, pool.odds, answers[BLEND])
    has_experts = complete(answers[CONCEPTS], prior, answers[CONCEPTS])
    for model in range(OWN_LINEAR):
        speaks = has_experts if _SOURCES[model] < 0 else complete(borrowed[_SOURCES[model]], prior, answers[model])
        pool.shares[model] = allowed[model] * speaks


@inner
def ask_experts(experts: Floats, models: int, pool: Pool) -> None:
    """Each expert by itself, as the last of so many `models`."""
    for expert in range(EXPERTS):
        complete(experts[expert], pool.prior, pool.answers[models - EXPERTS + expert])
        pool.shares[models - EXPERTS + expert] = pool.shares[CONCEPTS]


@inner
def ask_device(device: Device, peers: Peers, keys: Keys, values: Floats, allowed: Floats, pool: Pool) -> None:
    """The device's own models, and the peers in its seats."""
    prior, answers, shares, logits = pool.prior, pool.answers, pool.shares, pool.logits
    used = wide(device.head[INPUTS_USED])
    sum_inputs(device.keys, used, device.cells, keys, values, logits)
    spread_logits(logits, pool.columns, prior, answers[OWN_LINEAR])
    predict_labels(device.shares, wide(device.head[LAST_COLUMN]), pool.columns, prior, answers[RECENT], answers[LAST])
    for model in range(OWN_LINEAR, FIRST_PEER):
        shares[model] = allowed[model] * (used > 0)
    seated = 0
    for seat in range(len(device.peers)):
        peer = find(peers.ids, len(peers.ids), device.peers[seat])
        shares[FIRST_PEER + seat] = peer >= 0
        if peer >= 0:
            known, cells = peer_model(peers.places[peer])
            sum_inputs(known, len(known), cells, keys, values, logits)
            spread_logits(logits, peers.columns[peer], prior, answers[FIRST_PEER + seat])
            seated += 1
    for seat in range(len(device.peers)):
        shares[FIRST_PEER + seat] /= max(seated, 1)


@inner
def take_vote(weights: Floats, answers: Floats, prior: Floats, vote: Floats) -> None:
    total = 0.0
    for label in range(len(vote)):
        vote[label] = 0.0
    for model in range(len(weights)):
        if weights[model] > 0:
            total += weights[model]
            for label in range(len(vote)):
                vote[label] += weights[model] * answers[model, label]
    for label in range(len(vote) if total == 0 else 0):
        vote[label] = prior[label]
