"""The changes that a label makes to its device's block and region table."""

from typing import NamedTuple

from ..compiled.arrays import Flags, Floats, Keys, Places
from ..compiled.jit import as_int64, helper_kernel, inline_kernel
from ..compiled.memory import free
from ..compiled.sorted_map import count_missing, find
from ..ensemble.pool import Pool
from ..ensemble.region_table import RECORDS, REGIONS, WORST_LOSS, RegionTable
from ..ensemble.selection import zero_one_loss
from ..ensemble.weighting import brier_loss
from ..features.hashing import NUMBER
from ..features.keys import WORD_PAIR, kind_of, unbinned
from ..fleet.peers import peer_model, replay
from ..models.local import MAX_OWN_CLASSES, apply_logits, max_inputs, prune
from .layout import COLUMNS, INPUT_ROOM, INPUTS_USED, LABELS_LEARNED, REGION_ROOM, Device, device_of, resized, table_of

_SLACK_ROWS, _TRIAL_EVERY_LABELS, _MIN_TRIAL_RECORDS, _MEAN_LOSS_LABELS = 64, 4, 8, 500


class RunningMean(NamedTuple):
    """Each model's mean loss over a partition's recent labels, in the order of a table's rows of losses."""

    means: Floats
    counts: Floats


class PeerTrial(NamedTuple):
    """The settings and scratch for scoring a peer's model on a window."""

    bins: int
    published: bool
    places: Places
    logits: Floats  # [place, column]


@inline_kernel
def loss_of(probabilities: Floats, label: int, published: bool) -> float:
    """The loss that the method in use keeps, from 0 to 1."""
    return zero_one_loss(probabilities, label) if published else brier_loss(probabilities, label)


@helper_kernel
def make_room(address: int, regions: Keys, keys: Keys, label: int, is_new_class: bool) -> tuple[int, int]:
    """Grow or shrink a block for a record. Returns its address, and how many of the inputs its linear model takes."""
    device, table = device_of(address), table_of(address)
    head = device.head
    columns = as_int64(head[COLUMNS]) + (is_new_class and head[COLUMNS] <= MAX_OWN_CLASSES)
    limit = max_inputs(columns)
    taken, used = min(len(keys), limit // 2), as_int64(head[INPUTS_USED])
    while kind_of(keys[taken - 1]) == WORD_PAIR:  # One device sees too few of them twice.
        taken -= 1
    if used + taken > limit and used + count_missing(device.keys, used, keys[:taken]) > limit:
        used = head[INPUTS_USED] = prune(device.keys, device.cells, used, limit - max(taken, limit // 4))
    inputs = used + count_missing(device.keys, used, keys[:taken])
    region_room = as_int64(table.sizes[REGIONS])
    region_room += count_missing(table.keys, region_room, regions)
    fits = 0 <= head[INPUT_ROOM] - inputs <= _SLACK_ROWS and 0 <= head[REGION_ROOM] - region_room <= _SLACK_ROWS
    grows = columns > head[COLUMNS]
    if grows or not fits:
        old, address = address, resized(address, region_room, inputs, columns)
        free(old)
        if grows:
            device_of(address).classes[columns - 1] = label
    return address, taken


@inline_kernel
def mark_unnamed(device: Device, table: RegionTable, regions: Keys, unnamed: Flags) -> None:
    """Flag the regions of a number, category or word that is new to the device, so that Python can store its name."""
    for at in range(len(regions)):
        if kind_of(regions[at]) == NUMBER:
            unnamed[at] = find(device.keys, as_int64(device.head[INPUTS_USED]), unbinned(regions[at])) < 0
        else:
            unnamed[at] = find(table.keys, as_int64(table.sizes[REGIONS]), regions[at]) < 0


@inline_kernel
def record_losses(
    table: RegionTable, place: int, pool: Pool, label: int, published: bool, mean_loss: RunningMean
) -> None:
    """Write each model's loss on a labelled record to its place in the window, scaled to 0..255.

    An absent model is charged the loss of the class prior.
    """
    means, counts = mean_loss
    for model in range(len(table.losses)):
        present = pool.prior_weights[model] > 0
        loss = loss_of(pool.probabilities[model] if present else pool.prior, label, published)
        table.losses[model, place] = int(WORST_LOSS * loss + 0.5)
        if present:
            counts[model] = min(counts[model] + 1, _MEAN_LOSS_LABELS)
            means[model] += (loss - means[model]) / (counts[model] + 1)


@inline_kernel
def try_peer(device: Device, table: RegionTable, own_id: int, pool: Pool, trial: PeerTrial) -> None:
    """Every few labels, score the next peer on the window. It replaces the device's worst peer if it does better.

    This is how Coll-Stream keeps its pool small (section 4.2.4).
    """
    peers, first_peer, own_recent = pool.members.peers, len(device.model_ids), pool.members.own_recent
    records, labels, places = table.sizes[RECORDS], device.head[LABELS_LEARNED], trial.places
    if not len(peers.ids) or records < min(_MIN_TRIAL_RECORDS, len(table.labels)) or labels % _TRIAL_EVERY_LABELS:
        return
    peer = (own_id + labels // _TRIAL_EVERY_LABELS) % len(peers.ids)
    worst, worst_loss = 0, -1
    for peer_slot in range(len(device.peers)):
        if peers.ids[peer] == own_id or peers.ids[peer] == device.peers[peer_slot]:
            return
        # An empty slot goes only to a model that beats `own:recent`.
        rival, loss = first_peer + peer_slot if pool.prior_weights[first_peer + peer_slot] > 0 else own_recent, 0
        for place in range(records):
            loss += table.losses[rival, place]
        if loss > worst_loss:
            worst, worst_loss = peer_slot, loss
    keys, cells = peer_model(peers.locations[peer])
    replay(table, trial.bins, keys, cells, places, trial.logits)
    loss, predicted, losses = 0, pool.spare, places
    for place in range(records):
        apply_logits(trial.logits[place], peers.class_columns[peer], pool.prior, predicted)
        losses[place] = int(WORST_LOSS * loss_of(predicted, as_int64(table.labels[place]), trial.published) + 0.5)
        loss += losses[place]
    if loss < worst_loss:
        device.peers[worst] = peers.ids[peer]
        for place in range(records):
            table.losses[first_peer + worst, place] = losses[place]
