"""The loop over a batch: each record is predicted, and each label learned, by its own device and in order."""

from typing import NamedTuple

from ..compiled.arrays import Bytes, Floats, Keys
from ..compiled.jit import as_int64, inline_kernel, kernel_no_alloc
from ..compiled.memory import prefetch
from ..compiled.sorted_map import find
from ..device.arena import DeviceArrays
from ..device.corrections import DROPPED, drop_records, find_record, recount_labels
from ..device.layout import (
    COLUMNS,
    DRIFT_LEFT,
    GATING_FEATURE,
    GATING_STRENGTH,
    LABELS_LEARNED,
    Device,
    device_of,
    resized,
    size_of,
    table_of,
)
from ..device.update import make_room, mark_unnamed, record_losses, try_peer
from ..ensemble.decision import choose_class, find_prior, recall_previous, remember
from ..ensemble.drift import detect_drift
from ..ensemble.pool import Pool, predict_experts, predict_fleet, predict_own, predict_peers, take_vote
from ..ensemble.region_gate import FULL_STRENGTH, find_gating_feature, gated_weights
from ..ensemble.region_table import RegionTable, add_record
from ..ensemble.selection import SelectionRules, likeliest, published_vote
from ..ensemble.stacking import GATED_VOTE, PREVIOUS, VOTE, Inputs, predict_stacked, write_input, write_prior
from ..ensemble.weighting import Weighing, weigh_pool
from ..models.blend import learn_blend
from ..models.experts import EXPERTS, assign_responsibilities, start_gate, update_gate
from ..models.fleet_linear import FIRST_EXPERT
from ..models.local import count_label, learn_linear, map_columns, sum_by_column
from .arrays import PREDICT, REPEAT, EventResults, Events, LoopState

_GATING_EVERY_LABELS, _LABELS_WRAP = 16, 1 << 30
_PREFETCHED_BYTES = 6144  # The whole block of a device with a dozen features.


class _Record(NamedTuple):
    """One event's part of the batch."""

    keys: Keys  # Of its inputs.
    values: Floats
    regions: Keys
    experts: Floats  # [expert, class]


@inline_kernel
def _make_room(devices: DeviceArrays, slot: int, record: _Record, label: int, class_columns: Bytes) -> int:
    """Fit a device's block, its first if need be, to a labelled record. Returns how many inputs it will learn."""
    address = devices.addresses[slot]
    devices.block_bytes[0] -= size_of(address)
    if not address:
        address = resized(devices.blank[0], as_int64(0), as_int64(0), as_int64(1))
        start_gate(device_of(address).gate, devices.ids[slot])
        start_gate(device_of(address).steady_gate, devices.ids[slot])
    map_columns(device_of(address).classes, class_columns)
    devices.addresses[slot], taken = make_room(address, record.regions, record.keys, label, not class_columns[label])
    devices.block_bytes[0] += size_of(devices.addresses[slot])
    return taken


@inline_kernel
def _vote(
    table: RegionTable, regions: Keys, pool: Pool, state: LoopState, rules: SelectionRules | None, vote: Floats
) -> int:
    """Write the pool's vote. Returns the row with the most weight, or -1 if none has anything to say."""
    voters = len(table.losses) - EXPERTS
    weigh_pool(table, regions, pool.prior_weights[:voters], state.mean_loss.means, rules, state.weighing)
    weights = state.weighing.weights[:voters]
    best = likeliest(weights)
    take_vote(weights, pool.probabilities, pool.prior, vote)
    if rules is not None:  # noqa: SIM102 (numba drops the branch only if this is its whole test)
        if weights[best] > 0:
            published_vote(pool.probabilities, weights, rules, vote)
    return best if weights[best] > 0 else -1


@inline_kernel
def _write_meta_features(vote: Floats, recent: Bytes, pool: Pool, inputs: Inputs) -> None:
    """Write the stacker's inputs, all but the gated vote."""
    prior = pool.prior
    write_prior(inputs, prior)
    write_input(inputs, as_int64(VOTE), vote, prior, 1.0)
    for model in range(len(pool.members.enabled)):
        if pool.prior_weights[model] > 0:
            write_input(inputs, model, pool.probabilities[model], prior, 1.0)
    if pool.prior_weights[pool.members.own_last] > 0:
        recall_previous(recent, prior, pool.spare)
        write_input(inputs, as_int64(PREVIOUS), pool.spare, prior, 1.0)


@inline_kernel
def _write_gated_vote(
    device: Device, table: RegionTable, record: _Record, pool: Pool, weighing: Weighing, inputs: Inputs
) -> None:
    """Write the stacker's input from the region gate."""
    predict_experts(record.experts, pool)
    feature = as_int64(device.head[GATING_FEATURE])
    if gated_weights(table, record.regions, feature, pool.prior_weights, weighing.places, weighing.weights):
        take_vote(weighing.weights, pool.probabilities, pool.prior, pool.spare)
        write_input(inputs, as_int64(GATED_VOTE), pool.spare, pool.prior, device.head[GATING_STRENGTH] / FULL_STRENGTH)


@inline_kernel
def _learn_weights(device: Device, keys: Keys, values: Floats, label: int, pool: Pool, rows: Keys) -> None:
    """Train the device's blend and its linear model, from what they have just predicted."""
    learn_blend(device.blend, pool.expert_log_odds, pool.probabilities[pool.members.blend], label, pool.logits)
    predicted = pool.logits[: device.head[COLUMNS]]
    sum_by_column(pool.probabilities[pool.members.own_linear], pool.class_columns, predicted)
    learn_linear(device, keys, values, as_int64(pool.class_columns[label]), predicted, rows)


@kernel_no_alloc
def run_events(
    events: Events,
    devices: DeviceArrays,
    pool: Pool,
    state: LoopState,
    rules: SelectionRules | None,
    results: EventResults,
) -> None:
    """Take a batch's events in order. `rules` are those of the published method, if that is in use."""
    published, inputs, first_peer = rules is not None, events.inputs, len(pool.members.enabled)
    for event in range(len(events.slots)):
        if event + 2 < len(events.slots):  # A block's head tells its size, so that is fetched a step sooner.
            prefetch(devices.addresses[as_int64(events.slots[event + 2])], as_int64(1))
            address = devices.addresses[as_int64(events.slots[event + 1])]
            prefetch(address, min(size_of(address), _PREFETCHED_BYTES))
        slot, label, shared = as_int64(events.slots[event]), as_int64(events.labels[event]), events.shared[event]
        start, end = inputs.starts[event], inputs.starts[event + 1]
        keys, values, experts = inputs.keys[start:end], inputs.values[start:end], shared[FIRST_EXPERT:][:EXPERTS]
        start, end = events.regions.starts[event], events.regions.starts[event + 1]
        record = _Record(keys, values, events.regions.keys[start:end], experts)
        corrects, place = events.previous[event] >= 0, as_int64(-1)
        if corrects:
            counts, previous = state.class_counts.partition, events.previous[event]
            counts[previous] = max(counts[previous] - 1, 0)
            place = find_record(table_of(devices.addresses[slot] or devices.blank[0]), as_int64(events.tags[event]))
        learns = label >= 0 and (place >= 0 or bool(events.windowed[event]))
        taken = _make_room(devices, slot, record, label, pool.class_columns) if learns else 0
        address, responsibilities = devices.addresses[slot] or devices.blank[0], results.responsibilities[event]
        device, table = device_of(address), table_of(address)
        if label >= 0:
            state.class_counts.partition[label] += 1
            assign_responsibilities(device.gate, experts, label, responsibilities)
        if label not in (PREDICT, REPEAT) and not learns and place < 0:
            continue

        map_columns(device.classes, pool.class_columns)
        if place >= 0 and not learns:
            table.labels[place] = DROPPED
            drop_records(table)
            recount_labels(device, table, pool.class_columns)
            continue
        if not find_prior(state.class_counts, pool.class_columns, learns or not state.has_fleet, pool.prior):
            continue
        predict_fleet(shared, device, pool)
        predict_own(device, keys, values, pool)
        predict_peers(device.peers, keys, values, pool)
        probabilities = results.probabilities[event]
        best = _vote(table, record.regions[-1:] if state.grid else record.regions, pool, state, rules, probabilities)

        if learns:
            mark_unnamed(device, table, record.regions, results.unnamed[start:end])
            predict_experts(experts, pool)
            if not corrects:
                place = add_record(table, record.regions, label)
                wrong = likeliest(probabilities) != label
                results.drift[event] = detect_drift(device, experts, responsibilities, label, wrong)
            if place >= 0:
                table.labels[place], table.tags[place] = label, events.tags[event]
                record_losses(table, place, pool, label, published, state.mean_loss)
            update_gate(device.gate, responsibilities)
            _learn_weights(device, keys[:taken], values[:taken], label, pool, state.rows)
            if corrects:  # It is not the device's latest label, so it says nothing of what comes next.
                if place >= 0:
                    recount_labels(device, table, pool.class_columns)
                continue
            count_label(device, as_int64(pool.class_columns[label]))
            device.head[LABELS_LEARNED] = device.head[LABELS_LEARNED] % _LABELS_WRAP + 1
            if device.head[LABELS_LEARNED] % _GATING_EVERY_LABELS == 0:
                feature, strength = find_gating_feature(table, pool.prior_weights, state.weighing.places)
                device.head[GATING_FEATURE], device.head[GATING_STRENGTH] = feature, strength
            try_peer(device, table, devices.ids[slot], pool, state.trial)
            continue

        if not published:
            meta_features = results.meta_features[event]
            _write_meta_features(probabilities, devices.recents[slot], pool, meta_features)
            if device.head[GATING_STRENGTH]:
                _write_gated_vote(device, table, record, pool, state.weighing, meta_features)
            predict_stacked(state.stacking, pool.prior_weights, meta_features, probabilities)
            if label == PREDICT:
                remember(probabilities, devices.recents[slot])
        if best >= first_peer:
            peer_ids = pool.members.peers.ids
            best = first_peer + find(peer_ids, len(peer_ids), device.peers[best - first_peer])
        results.answers[event] = choose_class(probabilities, state.class_counts.used, state.balanced, state.thresholds)
        results.models[event], results.drift[event] = best, device.head[DRIFT_LEFT] > 0
