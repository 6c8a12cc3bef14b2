"""What one label changes in its device."""

import numpy as np
from numpy.typing import NDArray

from ..compiled.memory import inner
from ..compiled.sorted_map import Keys, count_missing, find, wide
from ..ensemble.pool import RECENT, Pool
from ..ensemble.region_table import RECORDS, REGIONS, WORST_LOSS, Table
from ..ensemble.selection import miss_loss
from ..ensemble.weighting import brier_loss
from ..features.hashing import NUMBER
from ..features.quantiles import PAIR, SLOPE
from ..fleet.peers import Peers, peer_model, replay
from ..models.local import MAX_OWN_CLASSES, most_inputs, prune, spread_logits
from ..models.softmax import Floats
from .layout import (
    COLUMNS,
    FIRST_PEER,
    INPUT_ROOM,
    INPUTS_USED,
    LESSONS,
    REGION_ROOM,
    Device,
    device_at,
    reshape,
    table_at,
)

_SLACK_ROWS, _TRIAL_EVERY, _MIN_TRIAL_RECORDS, _USUAL_MEMORY = 64, 4, 8, 500


@inner
def loss_of(probabilities: Floats, label: int, published: bool) -> float:
    return miss_loss(probabilities, label) if published else brier_loss(probabilities, label)


@inner
def make_room(address: int, regions: Keys, keys: Keys, label: int, is_new: bool) -> tuple[int, int]:
    """Returns the device's address, and how many of the record's inputs its own model will learn."""
    device, table = device_at(address), table_at(address)
    head = device.head
    columns = wide(head[COLUMNS]) + (is_new and head[COLUMNS] <= MAX_OWN_CLASSES)
    most = most_inputs(columns)
    taught, used = min(len(keys), most >> 1), wide(head[INPUTS_USED])
    while keys[taught - 1] >> 60 == PAIR:  # One device sees too few of them twice.
        taught -= 1
    if used + taught > most and used + count_missing(device.keys, used, keys[:taught]) > most:
        used = head[INPUTS_USED] = prune(device.keys, device.cells, used, most - max(taught, most >> 2))
    inputs = used + count_missing(device.keys, used, keys[:taught])
    region_room = wide(table.sizes[REGIONS])
    region_room += count_missing(table.keys, region_room, regions)
    fits = 0 <= head[INPUT_ROOM] - inputs <= _SLACK_ROWS and 0 <= head[REGION_ROOM] - region_room <= _SLACK_ROWS
    grows = columns > head[COLUMNS]
    if grows or not fits:
        address = reshape(address, len(table.labels), len(device.peers), region_room, inputs, columns)
        if grows:
            device_at(address).classes[columns - 1] = label
    return address, taught


@inner
def mark_unnamed(device: Device, table: Table, regions: Keys, unnamed: NDArray[np.bool_]) -> None:
    """Which regions are of a number, category or word that is new to the device."""
    for at in range(len(regions)):
        if regions[at] >> 60 == NUMBER:
            unnamed[at] = find(device.keys, wide(device.head[INPUTS_USED]), regions[at] | SLOPE) < 0
        else:
            unnamed[at] = find(table.keys, wide(table.sizes[REGIONS]), regions[at]) < 0


@inner
def record_losses(table: Table, place: int, pool: Pool, label: int, published: bool, usual: Floats) -> None:
    """A model that is absent loses what the prior would have."""
    for model in range(len(table.losses)):
        present = pool.shares[model] > 0
        loss = loss_of(pool.answers[model] if present else pool.prior, label, published)
        table.losses[model, place] = int(WORST_LOSS * loss + 0.5)
        if present:
            usual[1, model] = min(usual[1, model] + 1, _USUAL_MEMORY)
            usual[0, model] += (loss - usual[0, model]) / (usual[1, model] + 1)


@inner
def try_peer(
    device: Device,
    table: Table,
    own_id: int,
    peers: Peers,
    pool: Pool,
    bins: int,
    published: bool,
    places: NDArray[np.int32],
    logits: Floats,
) -> None:
    """Every few labels, score the next peer on the window. It takes the worst seat if it does better there."""
    records, lessons = table.sizes[RECORDS], device.head[LESSONS]
    if not len(peers.ids) or records < min(_MIN_TRIAL_RECORDS, len(table.labels)) or lessons % _TRIAL_EVERY:
        return
    peer = (own_id + lessons // _TRIAL_EVERY) % len(peers.ids)
    worst, worst_loss = 0, -1
    for seat in range(len(device.peers)):
        if peers.ids[peer] in (own_id, device.peers[seat]):
            return
        # An empty seat goes only to a model that beats the device's label shares.
        taken, loss = pool.shares[FIRST_PEER + seat] > 0, 0
        for place in range(records):
            loss += table.losses[FIRST_PEER + seat if taken else RECENT, place]
        if loss > worst_loss:
            worst, worst_loss = seat, loss
    keys, cells = peer_model(peers.places[peer])
    replay(table, bins, keys, cells, places, logits)
    loss, answer = 0, pool.answers[RECENT]
    for place in range(records):
        spread_logits(logits[place], peers.columns[peer], pool.prior, answer)
        places[place] = int(WORST_LOSS * loss_of(answer, wide(table.labels[place]), published) + 0.5)
        loss += places[place]
    if loss < worst_loss:
        device.peers[worst] = peers.ids[peer]
        for place in range(records):
            table.losses[FIRST_PEER + worst, place] = places[place]
