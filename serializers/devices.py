"""Devices' state, and what the devices of a partition have in common."""

import struct

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptError
from ..learning.device.validation import is_sound
from ..learning.ensemble.decision import RECENT_BYTES
from ..learning.fleet.peer_candidates import SLOTS, PeerCandidate
from ..learning.options import LearningOptions
from ..learning.partition.model import PartitionModel
from .classes import class_fields, read_register
from .frames import Format
from .models import MAX_COUNT, dump_model, load_peer

LEARNED = Format("a device's learned state", b"CSdv", 1)
PARTITION_MODEL = Format("a partition's state", b"CSco", 1)
_BLOCK_BYTES = struct.Struct("<I")


def dump_learned(partition_model: PartitionModel, slot: int) -> bytes:
    """What only a label changes."""
    block = partition_model.store.block(slot)
    return LEARNED.seal(_BLOCK_BYTES.pack(len(block)) + block + partition_model.store.glossaries.get(slot, b""))


def dump_recent(partition_model: PartitionModel, slots: NDArray[np.int32]) -> list[bytes]:
    """What answering changes. It has no envelope, since it travels inside a device's activity."""
    return partition_model.store.arrays.recents[slots].view(f"V{RECENT_BYTES}").ravel().tolist()


def load_device(partition_model: PartitionModel, device: str, learned: bytes | None, recent: bytes | None) -> int:
    """Open a device, and return its slot."""
    classes, block, glossary = len(partition_model.classes.names), b"", b""
    if learned:
        payload = LEARNED.open(learned)
        end = _BLOCK_BYTES.size + int.from_bytes(payload[: _BLOCK_BYTES.size], "little")
        block, glossary = payload[_BLOCK_BYTES.size : end], payload[end:]
        if end > len(payload) or (block and not is_sound(np.frombuffer(block, np.uint8), classes)):
            raise CorruptError(f"{LEARNED.name} is corrupt: its parts do not match")
    if recent and (len(recent) != RECENT_BYTES or max(recent[::2]) >= max(1, classes)):
        raise CorruptError("a device's last answer is corrupt")
    slot = partition_model.open(device)
    if block:
        partition_model.store.restore(slot, block, glossary)
    if recent:
        partition_model.store.arrays.recents[slot] = np.frombuffer(recent, np.uint8)
    return slot


def dump_partition_model(partition_model: PartitionModel) -> bytes:
    arrays, offered = partition_model.store.arrays, partition_model.offered
    return PARTITION_MODEL.pack(
        class_fields(partition_model.classes),
        counts=arrays.counts,
        usual=arrays.usual,
        changed=np.array(sorted(partition_model.changed_offers), np.uint8),
        offered=np.array(list(offered), np.uint8),
        losses=np.array([offer.loss for offer in offered.values()]),
        **{f"offer_{slot}": np.frombuffer(dump_model(offer.model), np.uint8) for slot, offer in offered.items()},
    )


def load_partition_model(data: bytes, options: LearningOptions, partition: int) -> PartitionModel:
    frame, partition_model = PARTITION_MODEL.unpack(data), PartitionModel(options, partition)
    partition_model.classes, arrays = read_register(frame), partition_model.store.arrays
    counts = frame.array("counts", np.float32, None, least=0, most=MAX_COUNT)
    usual = frame.array("usual", np.float32, *arrays.usual.shape, least=0, most=MAX_COUNT)
    frame.require(len(counts) <= len(partition_model.classes.names) and usual[0].max() <= 1, "its counts do not match")
    partition_model.store.arrays = arrays._replace(counts=counts, usual=usual)
    partition_model.changed_offers = set(frame.array("changed", np.uint8, None, most=SLOTS - 1).tolist())
    slots = frame.array("offered", np.uint8, None, most=SLOTS - 1).tolist()
    for slot, loss in zip(slots, frame.array("losses", np.float64, len(slots), least=0).tolist(), strict=True):
        partition_model.offered[slot] = PeerCandidate(
            load_peer(frame.array(f"offer_{slot}", np.uint8, None).tobytes()), loss
        )
    partition_model.use(partition_model.borrowing.shared)
    return partition_model
