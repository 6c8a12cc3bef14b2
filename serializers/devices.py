"""Devices' state, and what the devices of a partition have in common."""

import struct

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptError
from ..learning.device.limits import MAX_MODELS
from ..learning.device.refit import generation_of, map_classes, renumber_recents
from ..learning.device.update import RunningMean
from ..learning.device.validation import is_valid_state
from ..learning.ensemble.decision import RECENT_BYTES, RECENT_CLASS, RECENT_FIELDS
from ..learning.fleet.classes import Classes
from ..learning.fleet.peer_candidates import MAX_PUBLISHED_PEERS, PeerCandidate
from ..learning.fleet.snapshots import PeerModel, SharedModels
from ..learning.history.state import is_valid_history
from ..learning.options import LearningOptions
from ..learning.partition.model import EXTRA_LOSS_ROWS, PartitionModel, PartitionState
from .classes import read_register, register_arrays, register_fields
from .models import MAX_COUNT, dump_model, load_peer, read_model_ids
from .revised import RevisedFormat

LEARNED = RevisedFormat("a device's learned state", b"CSdv", 2)
PARTITION_MODEL = RevisedFormat("a partition's state", b"CSco", 2)
_BLOCK_BYTES = struct.Struct("<I")
_GENERATION_BYTES = 4


def join_learned(block: bytes, feature_names: bytes) -> bytes:
    """The payload of a device's learned state."""
    return b"".join((_BLOCK_BYTES.pack(len(block)), block, feature_names))


def split_learned(payload: bytes) -> tuple[bytes, bytes]:
    """The inverse of `join_learned`."""
    end = _BLOCK_BYTES.size + int.from_bytes(payload[: _BLOCK_BYTES.size], "little")
    if end > len(payload):
        raise CorruptError(f"{LEARNED.name} is corrupt: it is cut short")
    return payload[_BLOCK_BYTES.size : end], payload[end:]


def dump_learned(partition_model: PartitionModel, slot: int) -> bytes:
    """What only a label changes in a device."""
    arena = partition_model.arena
    return LEARNED.seal(join_learned(arena.block(slot), arena.feature_names.get(slot, b"")))


def dump_recent(partition_model: PartitionModel, slots: NDArray[np.int32]) -> list[bytes]:
    """What predicting changes in each device: its last prediction, the generation of those classes, and its history.

    It has no envelope, since it travels inside a device's activity. Without a generation, that is 0.
    """
    arena = partition_model.arena
    generation = arena.template.generation.to_bytes(_GENERATION_BYTES, "little")
    rows = np.empty((len(slots), RECENT_BYTES + _GENERATION_BYTES), np.uint8)
    rows[:, :RECENT_BYTES], rows[:, RECENT_BYTES:] = (
        arena.arrays.recents[slots].reshape(-1, RECENT_BYTES),
        [*generation],
    )
    return list(partition_model.histories.blocks(slots, rows))


def with_history_of(recent: bytes, other: bytes) -> bytes:
    """Of two results of `dump_recent`, the first's last prediction and the other's history."""
    end = RECENT_BYTES + _GENERATION_BYTES
    return recent[:end].ljust(end, b"\0") + other[end:]


def load_device(
    partition_model: PartitionModel,
    device: str,
    learned: bytes | None,
    recent: bytes | None,
    source: Classes | None = None,
) -> int:
    """Open a device, and return its slot.

    For one that moves here, `source` is the classes of the partition that wrote its rows. It loses those that this
    partition has not adopted.
    """
    arena, source = partition_model.arena, source or partition_model.classes
    block, feature_names = split_learned(LEARNED.open(learned)) if learned else (b"", b"")
    classes = len(source.names)
    if block and not (
        is_valid_state(np.frombuffer(block, np.uint8), classes) and generation_of(block) <= source.generation
    ):
        raise CorruptError(f"{LEARNED.name} is corrupt: its parts do not match")
    recent, end = recent or b"", RECENT_BYTES + _GENERATION_BYTES
    previous, generation, history = (
        recent[:RECENT_BYTES],
        int.from_bytes(recent[RECENT_BYTES:end], "little"),
        recent[end:],
    )
    if history and not is_valid_history(history):
        raise CorruptError("a device's history is corrupt")
    if recent and (len(previous) < RECENT_BYTES or max(previous[RECENT_CLASS::RECENT_FIELDS]) >= max(1, classes)):
        raise CorruptError("a device's last prediction is corrupt")
    slot = arena.open(device)
    if history and partition_model.options.history:
        partition_model.histories.restore(slot, history)
    if block:
        arena.restore(slot, block, feature_names, source)
    if recent:
        arena.arrays.recents[slot].flat = np.frombuffer(previous, np.uint8)
        if source is not partition_model.classes or generation != source.generation:
            renumber_recents(arena.arrays.recents[slot], map_classes(source, generation, partition_model.classes))
    return slot


def dump_partition_model(partition_model: PartitionModel) -> bytes:
    """It changes with every label, so it leaves out the peers' models that the models topic already holds."""
    state = partition_model.state
    peers = state.published_peers
    unsent = {number: dump_model(peers[number].model) for number in peers if number in state.changed_peers}
    return PARTITION_MODEL.pack(
        register_fields(state.classes) | {"peer_devices": [peer.model.device for peer in peers.values()]},
        **register_arrays(state.classes),
        counts=state.class_counts,
        model_ids=np.array(state.model_ids, np.int32),
        usual=np.array(state.mean_loss),
        changed=np.array(sorted(state.changed_peers), np.uint8),
        offered=np.array(list(peers), np.uint8),
        losses=np.array([peer.loss for peer in peers.values()]),
        **{f"offer_{number}": np.frombuffer(model, np.uint8) for number, model in unsent.items()},
    )


def load_partition_model(
    data: bytes, options: LearningOptions, partition: int, shared: SharedModels | None = None
) -> PartitionModel:
    """Give the `shared` models that it will use, which hold its published peers and name the users' models."""
    frame = PARTITION_MODEL.unpack(data)
    classes, model_ids = read_register(frame, options.exact_labels), read_model_ids(frame, "model_ids", MAX_MODELS)
    counts = frame.array("counts", np.float32, None, least=0, most=MAX_COUNT)
    mean_loss = RunningMean(
        *frame.array("usual", np.float32, 2, len(model_ids) + EXTRA_LOSS_ROWS, least=0, most=MAX_COUNT)
    )
    frame.require(len(counts) <= len(classes.names) and mean_loss.means.max() <= 1, "its counts do not match")
    changed, numbers = (
        frame.array(name, np.uint8, None, most=MAX_PUBLISHED_PEERS - 1).tolist() for name in ("changed", "offered")
    )
    devices, losses = frame.texts("peer_devices"), frame.array("losses", np.float64, len(numbers), least=0).tolist()
    frame.require(len(devices) == len(numbers), "its peers do not match")
    sent, peers = {model.device: model for model in shared.peers.values()} if shared else {}, {}
    for number, device, loss in zip(numbers, devices, losses, strict=True):
        if f"offer_{number}" in frame.arrays:
            model = load_peer(frame.array(f"offer_{number}", np.uint8, None).tobytes())
        else:  # One that has yet to arrive keeps its number, and is only compared as if it said nothing.
            model = sent.get(device) or PeerModel(device, [], np.zeros(0, np.int64), np.zeros((0, 2), np.float32))
        peers[number] = PeerCandidate(model, loss)
    state = PartitionState(classes, counts, model_ids, mean_loss, peers, set(changed))
    return PartitionModel(options, partition, state, shared)
