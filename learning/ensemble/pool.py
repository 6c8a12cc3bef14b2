"""A device's pool on one record: the probabilities of each of its models, and their weighted vote.

Rows follow a region table's rows of losses: the registry's models, the peer slots, and last the experts, which vote
only in the region gate.
"""

from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Bytes, Floats, Indices, Keys
from ..compiled.jit import as_int64, inline_kernel
from ..compiled.sorted_map import find
from ..device.layout import INPUTS_USED, LAST_COLUMN, Device
from ..fleet.peers import Peers, peer_model
from ..models.blend import predict_blend
from ..models.experts import EXPERTS, mix_experts
from ..models.fleet_linear import FIRST_EXPERT
from ..models.local import MAX_OWN_CLASSES, Lookup, apply_logits, new_lookup, predict_last, predict_recent, sum_inputs

UNKNOWN = -1.0  # In a shared model's prediction, a class that it does not know.


class PoolMembers(NamedTuple):
    """Who is in the pool."""

    enabled: Floats  # [model]: 1 if the settings let devices use it.
    sources: Indices  # [model]: its row of the shared models' predictions, or -1.
    peers: Peers
    # The rows of the models that each device keeps for itself.
    concepts: int
    blend: int
    own_linear: int
    own_recent: int
    own_last: int


class Pool(NamedTuple):
    """The members, and what they say of the record at hand."""

    members: PoolMembers
    prior: Floats  # [class]; 0 for one that is no possible answer.
    probabilities: Floats  # [row, class]
    prior_weights: Floats  # [row]: its weight before any evidence; 0 if it is absent.
    class_columns: Bytes  # [class]: its column in the device's own models.
    expert_log_odds: Floats  # [expert, class]
    logits: Floats  # [column]: scratch.
    spare: Floats  # [class]: scratch.
    lookup: Lookup


def new_pool(members: PoolMembers, peer_slots: int, classes: int) -> Pool:
    rows = len(members.enabled) + peer_slots + EXPERTS
    return Pool(
        members,
        prior=np.zeros(classes, np.float32),
        probabilities=np.zeros((rows, classes), np.float32),
        prior_weights=np.zeros(rows, np.float32),
        class_columns=np.zeros(classes, np.uint8),
        expert_log_odds=np.zeros((EXPERTS, classes), np.float32),
        logits=np.zeros(MAX_OWN_CLASSES + 1, np.float32),
        spare=np.zeros(classes, np.float32),
        lookup=new_lookup(),
    )


@inline_kernel
def fit_to_prior(predicted: Floats, prior: Floats, probabilities: Floats) -> bool:
    """Renormalise a model's prediction over the classes that are possible now. Those new to it keep their prior.

    Returns whether it had anything to say.
    """
    total, room = 0.0, 0.0
    for label in range(len(prior)):
        if predicted[label] >= 0 and prior[label] > 0:
            total += predicted[label]
            room += prior[label]
    present = total > 1e-20
    for label in range(len(prior)):
        fitted = present and predicted[label] >= 0 and prior[label] > 0
        probabilities[label] = predicted[label] * room / total if fitted else prior[label]
    return present


@inline_kernel
def predict_fleet(shared: Floats, device: Device, pool: Pool) -> None:
    """Fill the rows of the shared models, from their predictions `shared[source, class]`, and of the experts' mixes."""
    members, prior, probabilities = pool.members, pool.prior, pool.probabilities
    for model in range(len(members.sources)):
        if members.sources[model] >= 0:
            present = fit_to_prior(shared[members.sources[model]], prior, probabilities[model])
            pool.prior_weights[model] = members.enabled[model] * present
    experts, mixture = shared[FIRST_EXPERT : FIRST_EXPERT + EXPERTS], probabilities[members.concepts]
    mix_experts(device.gate, experts, mixture)
    predict_blend(device.blend, experts, prior, pool.expert_log_odds, probabilities[members.blend])
    present = fit_to_prior(mixture, prior, mixture)
    for model in members.concepts, members.blend:
        pool.prior_weights[model] = members.enabled[model] * present


@inline_kernel
def predict_experts(experts: Floats, pool: Pool) -> None:
    """Fill the rows of the single experts."""
    first = len(pool.prior_weights) - EXPERTS
    for expert in range(EXPERTS):
        fit_to_prior(experts[expert], pool.prior, pool.probabilities[first + expert])
        pool.prior_weights[first + expert] = pool.prior_weights[pool.members.concepts]


@inline_kernel
def predict_own(device: Device, keys: Keys, values: Floats, pool: Pool) -> None:
    """Fill the rows of the device's own models."""
    members, prior, probabilities, columns = pool.members, pool.prior, pool.probabilities, pool.class_columns
    used = device.head[INPUTS_USED]
    sum_inputs(device.keys[:used], device.cells, keys, values, pool.lookup, pool.logits)
    apply_logits(pool.logits, columns, prior, probabilities[members.own_linear])
    predict_recent(device.label_counts, columns, prior, probabilities[members.own_recent])
    predict_last(as_int64(device.head[LAST_COLUMN]), columns, prior, probabilities[members.own_last])
    for model in members.own_linear, members.own_recent, members.own_last:
        pool.prior_weights[model] = members.enabled[model] * (used > 0)


@inline_kernel
def predict_peers(peer_ids: Keys, keys: Keys, values: Floats, pool: Pool) -> None:
    """Fill the rows of a device's peer slots. The peers share the prior weight of one model."""
    peers, first, present = pool.members.peers, len(pool.members.enabled), 0
    for peer_slot in range(len(peer_ids)):
        peer = find(peers.ids, len(peers.ids), peer_ids[peer_slot])
        pool.prior_weights[first + peer_slot] = peer >= 0
        if peer >= 0:
            known, cells = peer_model(peers.locations[peer])
            sum_inputs(known, cells, keys, values, pool.lookup, pool.logits)
            apply_logits(pool.logits, peers.class_columns[peer], pool.prior, pool.probabilities[first + peer_slot])
            present += 1
    for peer_slot in range(len(peer_ids)):
        pool.prior_weights[first + peer_slot] /= max(present, 1)


@inline_kernel
def take_vote(weights: Floats, probabilities: Floats, prior: Floats, vote: Floats) -> None:
    """Write the weighted mean of the models' probabilities, or the prior if none has any weight."""
    total = 0.0
    for label in range(len(vote)):
        vote[label] = 0.0
    for model in range(len(weights)):
        if weights[model] > 0:
            total += weights[model]
            for label in range(len(vote)):
                vote[label] += weights[model] * probabilities[model, label]
    for label in range(len(vote) if total == 0 else 0):
        vote[label] = prior[label]
