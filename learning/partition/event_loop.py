"""The loop over a batch: each record is answered, and each label learned, by its own device and in order."""

import numpy as np
from numpy.typing import NDArray

from ..compiled.memory import inner
from ..compiled.sorted_map import Keys, find, lean, wide
from ..device.layout import (
    DRIFT_LEFT,
    FIRST_PEER,
    FOCUS,
    FOCUS_FEATURE,
    LESSONS,
    SEATS,
    WINDOW,
    Device,
    device_at,
    reshape,
    size_at,
    table_at,
)
from ..device.update import make_room, mark_unnamed, record_losses, try_peer
from ..ensemble.decision import choose, find_prior, recall, remember
from ..ensemble.drift import watch_drift
from ..ensemble.pool import BLEND, LAST, OWN_LINEAR, Pool, ask_device, ask_experts, ask_fleet, take_vote
from ..ensemble.region_gate import FULL_FOCUS, find_focus, weigh_in_focus
from ..ensemble.region_table import RECORDS, Table, add_record
from ..ensemble.selection import Rules, likeliest, published_vote, published_weights
from ..ensemble.stacking import FOCUSED, PREVIOUS, VOTE, Memo, calibrate, write_input, write_prior
from ..ensemble.weighting import score_models, weigh_models
from ..fleet.peers import Peers
from ..models.blend import learn_blend
from ..models.experts import BLENDED, NOW, follow_experts, move_concepts, start_concepts
from ..models.fleet_linear import EXPERTS, FIRST_EXPERT
from ..models.local import learn_own, map_columns
from ..models.softmax import Floats
from .arrays import ANSWER, BYTES, DRIFTED, Events, Partition, Policy, Results, Scratch

_FOCUS_EVERY_LABELS = 16


@inner
def _prepare(address: int, device_id: int, window: int, seats: int) -> int:
    """A block for a device's first label, or after a change of settings."""
    inputs, columns = (len(device_at(address).keys), len(device_at(address).classes)) if address else (0, 1)
    prepared = reshape(address, window, seats, wide(0), inputs, columns)
    if not address:
        start_concepts(device_at(prepared).concepts, device_id)
    return prepared


@lean
def new_blank(window: int, seats: int) -> int:
    """Stands in for every device that has had no label."""
    address = _prepare(wide(0), wide(0), window, seats)
    for expert in range(EXPERTS):
        device_at(address).concepts[NOW, expert] = 1 / EXPERTS
    return address


@inner
def _vote(
    table: Table, regions: Keys, usual: Floats, pool: Pool, rules: Rules | None, scratch: Scratch, vote: Floats
) -> int:
    """Returns the model with the most weight, or -1 if none has anything to say."""
    voters = len(table.losses) - EXPERTS
    scores, weights = scratch.by_model[0, :voters], scratch.by_model[1, :voters]
    if rules is None:
        score_models(table, regions, usual, scores, scratch.by_place, scratch.places)
        weigh_models(scores, wide(table.sizes[RECORDS]), pool.shares, weights)
    else:
        published_weights(table, regions, pool.shares, rules, weights)
    best = likeliest(weights)
    take_vote(weights, pool.answers, pool.prior, vote)
    if rules is not None:  # noqa: SIM102 (numba drops the branch only if this is its whole test)
        if weights[best] > 0:
            published_vote(pool.answers, weights, rules, vote)
    return best if weights[best] > 0 else -1


@inner
def _write_memo(
    device: Device,
    table: Table,
    regions: Keys,
    experts: Floats,
    vote: Floats,
    recent: NDArray[np.uint8],
    pool: Pool,
    scratch: Scratch,
    memo: Memo,
) -> None:
    """The calibration's inputs."""
    prior, other, weights = pool.prior, scratch.by_class[1], scratch.by_model[1, : len(table.losses)]
    write_prior(memo, prior)
    write_input(memo, wide(VOTE), vote, prior, 1.0)
    for model in range(FIRST_PEER):
        if pool.shares[model] > 0:
            write_input(memo, model, pool.answers[model], prior, 1.0)
    if pool.shares[LAST] > 0:
        recall(recent, prior, other)
        write_input(memo, wide(PREVIOUS), other, prior, 1.0)
    if device.head[FOCUS]:
        ask_experts(experts, len(table.losses), pool)
        if weigh_in_focus(table, regions, wide(device.head[FOCUS_FEATURE]), pool.shares, scratch.places, weights):
            take_vote(weights, pool.answers, prior, other)
            write_input(memo, wide(FOCUSED), other, prior, device.head[FOCUS] / FULL_FOCUS)


@inner
def _learn(
    device: Device, keys: Keys, values: Floats, label: int, expert_shares: Floats, pool: Pool, scratch: Scratch
) -> None:
    learn_blend(device.concepts[BLENDED], pool.odds, pool.answers[BLEND], label, pool.logits)
    move_concepts(device.concepts, expert_shares)
    learn_own(device, keys, values, pool.answers[OWN_LINEAR], pool.columns, label, scratch.rows, pool.logits)
    device.head[LESSONS] = device.head[LESSONS] % (1 << 30) + 1


@inner
def _fit(partition: Partition, slot: int, policy: Policy, regions: Keys, keys: Keys, label: int, pool: Pool) -> int:
    """Fit a device's block to the settings and, given a label, to its record. Returns how many inputs it will learn."""
    address, taught = partition.addresses[slot], 0
    partition.totals[BYTES] -= size_at(address)
    if not address or _is_stale(address, policy):
        address = _prepare(address, partition.ids[slot], policy.window, policy.seats)
    if label >= 0:
        map_columns(device_at(address).classes, pool.columns)
        address, taught = make_room(address, regions, keys, label, not pool.columns[label])
    partition.addresses[slot] = address
    partition.totals[BYTES] += size_at(address)
    return taught


@inner
def _is_stale(address: int, policy: Policy) -> bool:
    head = device_at(address).head
    return head[WINDOW] != policy.window or head[SEATS] != policy.seats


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
    counts, published = scratch.by_class[0], rules is not None
    for event in range(len(events.slots)):
        slot, label = wide(events.slots[event]), wide(events.labels[event])
        start, end = events.inputs.starts[event], events.inputs.starts[event + 1]
        keys, values, borrowed = events.inputs.keys[start:end], events.inputs.values[start:end], events.borrowed[event]
        start, end = events.region_starts[event], events.region_starts[event + 1]
        regions, learns, taught = events.regions[start:end], label >= 0 and bool(events.windowed[event]), 0
        if learns or _is_stale(partition.addresses[slot] or blank, policy):
            taught = _fit(partition, slot, policy, regions, keys, label if learns else -1, pool)
        device, table = device_at(partition.addresses[slot] or blank), table_at(partition.addresses[slot] or blank)
        experts, expert_shares = borrowed[FIRST_EXPERT : FIRST_EXPERT + EXPERTS], results.expert_shares[event]
        if label >= 0:
            partition.counts[label] += 1
            follow_experts(device.concepts, experts, label, expert_shares)
        if label != ANSWER and not learns:
            continue

        map_columns(device.classes, pool.columns)
        shown = learns or not policy.has_fleet
        if not find_prior(policy.fleet_counts, partition.counts, pool.columns, shown, counts, pool.prior):
            continue
        ask_fleet(borrowed, device.concepts, policy.allowed, pool)
        ask_device(device, peers, keys, values, policy.allowed, pool)
        answer = results.probabilities[event]
        best = _vote(table, regions[-1:] if policy.grid else regions, partition.usual[0], pool, rules, scratch, answer)

        if learns:
            mark_unnamed(device, table, regions, results.unnamed[start:end])
            ask_experts(experts, len(table.losses), pool)
            record_losses(table, add_record(table, regions, label), pool, label, published, partition.usual)
            partition.totals[DRIFTED] += watch_drift(device, experts, expert_shares, label, likeliest(answer) != label)
            _learn(device, keys[:taught], values[:taught], label, expert_shares, pool, scratch)
            if device.head[LESSONS] % _FOCUS_EVERY_LABELS == 0:
                device.head[FOCUS_FEATURE], device.head[FOCUS] = find_focus(table, pool.shares, scratch.places)
            own_id = partition.ids[slot]
            try_peer(device, table, own_id, peers, pool, policy.bins, published, scratch.places, scratch.replayed)
            continue
        if not published:
            recent, memo = partition.recents[slot], results.memos[event]
            _write_memo(device, table, regions, experts, answer, recent, pool, scratch, memo)
            calibrate(policy.calibration, memo, answer)
            remember(answer, recent)
        if best >= FIRST_PEER:
            best = FIRST_PEER + find(peers.ids, len(peers.ids), device.peers[best - FIRST_PEER])
        results.answers[event] = choose(answer, counts, policy.balanced, policy.thresholds)
        results.models[event], results.drift[event] = best, device.head[DRIFT_LEFT] > 0
