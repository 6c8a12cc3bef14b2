"""The loop over a batch: each record is answered, and each label learned, by its own device and in order."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .answering import calibrated_answer, choose, find_prior, remember
from .blend import learn_blend
from .concepts import BLENDED, NOW, follow_experts, move_concepts, start_concepts
from .device import DRIFT_LEFT, FIRST_PEER, LESSONS, SEATS, WINDOW, device_at, reshape, size_at, table_at
from .drift import watch_drift
from .keyed import Keys, find, lean
from .linear import Floats
from .memory import inner
from .own import learn_own, map_columns
from .paper.scoring import Rules, likeliest, published_vote, published_weights
from .peers import Peers
from .pool import BLEND, OWN_LINEAR, Pool, ask_device, ask_fleet, take_vote
from .pooled import EXPERTS, FIRST_EXPERT
from .ranks import Sparse
from .regions import RECORDS, WORST_LOSS, Table, add_record
from .teaching import loss_of, make_room, mark_unnamed, try_peer
from .vote import score_models, weigh_models

ANSWER, SKIP = -1, -2  # In place of an event's label.
BYTES, DRIFTED = 0, 1
_USUAL_MEMORY = 500


class Events(NamedTuple):
    slots: NDArray[np.int32]
    labels: NDArray[np.int32]
    windowed: NDArray[np.bool_]
    inputs: Sparse
    region_starts: Keys
    regions: Keys
    borrowed: Floats  # [event, model, class]


class Results(NamedTuple):
    probabilities: Floats
    answers: NDArray[np.int32]
    models: NDArray[np.int32]  # The one with the most weight; from FIRST_PEER on, in the order of `Peers`.
    drift: NDArray[np.bool_]
    memos: NDArray[np.int8]
    expert_shares: Floats
    unnamed: NDArray[np.bool_]  # For each of `Events.regions`.


class Partition(NamedTuple):
    """The devices' state by slot, and what they have in common. A device with no label has the address 0."""

    addresses: Keys
    ids: Keys
    recents: NDArray[np.uint8]
    counts: Floats  # Of the labels that this partition has seen.
    usual: Floats  # [2, model]: each one's mean loss here, and over how many labels.
    totals: Keys


class Policy(NamedTuple):
    window: int
    seats: int
    bins: int
    grid: bool
    balanced: bool
    has_fleet: bool
    allowed: Floats  # 1 for each model in the pool.
    thresholds: Floats
    fleet_counts: Floats
    calibration: Floats


class Scratch(NamedTuple):
    by_class: Floats  # [2, class]
    by_model: Floats  # [2, model]
    by_place: Floats
    places: NDArray[np.int32]
    replayed: Floats  # [place, column]
    rows: Keys


@inner
def _vote(
    table: Table, regions: Keys, usual: Floats, pool: Pool, rules: Rules | None, scratch: Scratch, vote: Floats
) -> int:
    """Returns the model with the most weight."""
    models = len(table.losses)
    scores, weights = scratch.by_model[0, :models], scratch.by_model[1, :models]
    if rules is None:
        score_models(table, regions, usual, scores, scratch.by_place, scratch.places)
        weigh_models(scores, np.int64(table.sizes[RECORDS]), pool.shares, weights)
    else:
        published_weights(table, regions, pool.shares, rules, weights)
    best = likeliest(weights)
    take_vote(weights, pool.answers, pool.prior, vote)
    if rules is not None:  # noqa: SIM102 (numba drops the branch only if this is its whole test)
        if weights[best] > 0:
            published_vote(pool.answers, weights, rules, vote)
    return best


@inner
def _record_losses(table: Table, place: int, pool: Pool, label: int, published: bool, usual: Floats) -> None:
    for model in range(len(table.losses)):
        present = pool.shares[model] > 0
        loss = loss_of(pool.answers[model] if present else pool.prior, label, published)
        table.losses[model, place] = int(WORST_LOSS * loss + 0.5)
        if present:
            usual[1, model] = min(usual[1, model] + 1, _USUAL_MEMORY)
            usual[0, model] += (loss - usual[0, model]) / (usual[1, model] + 1)


@inner
def _prepare(address: int, device_id: int, window: int, seats: int) -> int:
    """A block for a device's first label, or after a change of settings."""
    if address:
        device = device_at(address)
        return reshape(address, window, seats, np.int64(0), len(device.keys), len(device.classes))
    address = reshape(address, window, seats, np.int64(0), np.int64(0), np.int64(1))
    start_concepts(device_at(address).concepts, device_id)
    return address


@lean
def new_blank(window: int, seats: int) -> int:
    """Stands in for every device that has had no label."""
    address = _prepare(np.int64(0), np.int64(0), window, seats)
    for expert in range(EXPERTS):
        device_at(address).concepts[NOW, expert] = 1 / EXPERTS
    return address


@lean
def run_events(
    events: Events,
    partition: Partition,
    blank: int,
    policy: Policy,
    rules: Rules | None,
    peers: Peers,
    pool: Pool,
    scratch: Scratch,
    results: Results,
) -> None:
    """`rules` are those of the published method, if that is in use."""
    counts, vote, published = scratch.by_class[0], scratch.by_class[1], rules is not None
    for event in range(len(events.slots)):
        slot, label = events.slots[event], np.int64(events.labels[event])
        if label == SKIP:
            continue
        start, end = events.inputs.starts[event], events.inputs.starts[event + 1]
        keys, values, borrowed = events.inputs.keys[start:end], events.inputs.values[start:end], events.borrowed[event]
        start, end = events.region_starts[event], events.region_starts[event + 1]
        regions, learns, taught = events.regions[start:end], label >= 0 and events.windowed[event], 0
        address = partition.addresses[slot]
        head = device_at(address or blank).head
        stale = head[WINDOW] != policy.window or head[SEATS] != policy.seats
        if learns or stale:
            partition.totals[BYTES] -= size_at(address)
            if stale or not address:
                address = _prepare(address, partition.ids[slot], policy.window, policy.seats)
            if learns:
                map_columns(device_at(address).classes, pool.columns)
                address, taught = make_room(address, regions, keys, label, not pool.columns[label])
            partition.addresses[slot] = address
            partition.totals[BYTES] += size_at(address)
        device, table = device_at(address or blank), table_at(address or blank)
        experts = borrowed[FIRST_EXPERT : FIRST_EXPERT + EXPERTS]
        if label >= 0:
            partition.counts[label] += 1
            follow_experts(device.concepts, experts, label, results.expert_shares[event])
            if not learns:
                continue
        map_columns(device.classes, pool.columns)
        shown = learns or not policy.has_fleet
        if not find_prior(policy.fleet_counts, partition.counts, pool.columns, shown, counts, pool.prior):
            continue
        ask_fleet(borrowed, device.concepts, policy.allowed, pool)
        ask_device(device, peers, keys, values, policy.allowed, pool)
        answer = vote if learns else results.probabilities[event]
        best = _vote(table, regions[-1:] if policy.grid else regions, partition.usual[0], pool, rules, scratch, answer)
        if learns:
            mark_unnamed(device, table, regions, results.unnamed[start:end])
            _record_losses(table, add_record(table, regions, label), pool, label, published, partition.usual)
            partition.totals[DRIFTED] += watch_drift(device, experts, label, likeliest(vote) != label)
            learn_blend(device.concepts[BLENDED], pool.odds, pool.answers[BLEND], label, pool.logits)
            move_concepts(device.concepts, results.expert_shares[event])
            own = pool.answers[OWN_LINEAR]
            learn_own(device, keys[:taught], values[:taught], own, pool.columns, label, scratch.rows, pool.logits)
            device.head[LESSONS] = device.head[LESSONS] % (1 << 30) + 1
            own_id = partition.ids[slot]
            try_peer(device, table, own_id, peers, pool, policy.bins, published, scratch.places, scratch.replayed)
            continue
        if not published:
            recent, memo = partition.recents[slot], results.memos[event]
            calibrated_answer(pool.answers, pool.shares, pool.prior, recent, policy.calibration, memo, answer)
            remember(answer, recent)
        if best >= FIRST_PEER:
            best = FIRST_PEER + find(peers.ids, len(peers.ids), device.peers[best - FIRST_PEER])
        results.answers[event] = choose(answer, counts, policy.balanced, policy.thresholds)
        results.models[event], results.drift[event] = best, device.head[DRIFT_LEFT] > 0
