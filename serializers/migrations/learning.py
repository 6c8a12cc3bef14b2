"""Version 1 of what devices and the fleet have learned. It knew models by their order, and recycled no class."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from ...errors import CorruptError
from ...learning.device import layout
from ...learning.ensemble.meta_features import HEADERLESS_INPUTS
from ...learning.ensemble.rollback import CHECKPOINT_FIELDS
from ...learning.fleet.classes import MAX_CLASSES, NOBODY, PROVING_LABELS, SEVERAL, Classes, Usage
from ...learning.models.registry import model_id
from ..classes import register_arrays, register_fields
from ..devices import LEARNED, PARTITION_MODEL, join_learned, split_learned
from ..frames import Frame, read_frame, write_frame
from ..learner import LEARNER
from ..models import FLEET, load_peer

LEARNED_1, PARTITION_MODEL_1, FLEET_1, LEARNER_1 = (
    replace(form, version=1) for form in (LEARNED, PARTITION_MODEL, FLEET, LEARNER)
)
_INPUT_IDS = np.array([model_id(name) for name in HEADERLESS_INPUTS], np.int32)
_MODELS, _EXPERTS = 10, 8
_REGRESSIONS = ["fleet:linear", *(f"expert:{number}" for number in range(_EXPERTS))]
# A block's head had its shape, then these counters, and then the three sizes of its table.
_SHAPE = "window", "peer_slots", "regions", "inputs", "columns"
_COUNTERS = (
    layout.INPUTS_USED,
    layout.LABELS_LEARNED,
    layout.LAST_COLUMN,
    layout.DRIFT_LEFT,
    layout.GATING_FEATURE,
    layout.GATING_STRENGTH,
)
_REGISTER_NUMBERS = "owners", "deferred", "deferred_by", "first_devices"
_HEAD = len(_SHAPE) + len(_COUNTERS) + 3


def upgrade_learned(payload: bytes) -> bytes:
    block, feature_names = split_learned(payload)
    return join_learned(block and _upgrade_block(block), feature_names)


def _upgrade_block(block: bytes) -> bytes:
    head = np.frombuffer(block[: 4 * _HEAD].ljust(4 * _HEAD, b"\0"), np.uint32).tolist()
    shape = layout.Shape(models=_MODELS, **dict(zip(_SHAPE, head, strict=False)))
    window, peer_slots, _, regions, inputs, columns = shape
    parts = {
        "head": (np.int32, _HEAD),
        "gate": (np.float32, _EXPERTS),
        "steady_gate": (np.float32, _EXPERTS),
        "blend": (np.float32, _EXPERTS),
        "drift": (np.float32, 4),
        "peers": (np.int64, peer_slots),
        "table.keys": (np.int64, regions),
        "table.members": (np.uint64, regions, math.ceil(window / 64)),
        "keys": (np.int64, inputs),
        "cells": (np.float32, inputs, 2 * columns),
        "label_counts": (np.float32, columns),
        "classes": (np.uint8, columns),
        "table.labels": (np.uint8, window),
        "table.losses": (np.uint8, _MODELS + peer_slots + _EXPERTS, window),
    }
    if sum(np.dtype(dtype).itemsize * math.prod(lengths) for dtype, *lengths in parts.values()) != len(block):
        raise CorruptError(f"{LEARNED.name} is corrupt: its parts do not match")
    old, at = {}, 0
    for name, (dtype, *lengths) in parts.items():
        old[name] = np.ndarray(lengths, dtype, block, at)
        at += old[name].nbytes

    new = layout.new_block(shape)
    device, table = layout.device_of(new), layout.table_of(new)
    device.head[list(_COUNTERS)], table.sizes[:] = np.split(old.pop("head")[len(_SHAPE) :], [len(_COUNTERS)])
    device.model_ids[:] = _INPUT_IDS[:_MODELS]
    for name, array in old.items():
        getattr(table if name.startswith("table.") else device, name.removeprefix("table."))[:] = array
    return bytes(new)


def upgrade_partition_model(payload: bytes) -> bytes:
    frame = _with_register(read_frame(PARTITION_MODEL.name, payload))
    peers = (frame.array(f"offer_{number}", np.uint8, None) for number in frame.array("offered", np.uint8, None))
    fields = frame.fields | {"peer_devices": [load_peer(peer.tobytes()).device for peer in peers]}
    return write_frame(fields, **frame.arrays | {"model_ids": _INPUT_IDS[:_MODELS]})


def upgrade_fleet(payload: bytes) -> bytes:
    frame, models = read_frame(FLEET.name, payload), [*_REGRESSIONS, "fleet:discriminant", "fleet:bayes"]
    return write_frame(frame.fields | {"models": models}, **frame.arrays | {"stacked_ids": _INPUT_IDS})


def upgrade_learner(payload: bytes) -> bytes:
    frame = _with_register(read_frame(LEARNER.name, payload))
    added = {
        "stacked_ids": _INPUT_IDS,
        "numbered_at": np.zeros(MAX_CLASSES, np.int64),
        "checkpoint_counts": np.zeros((0, CHECKPOINT_FIELDS), np.int64),
        "checkpoint_weights": np.zeros((0, len(_INPUT_IDS)), np.float32),
    }
    return write_frame(frame.fields | {"models": _REGRESSIONS, "reopened_at": 0}, **frame.arrays | added)


def _with_register(frame: Frame) -> Frame:
    """The frame with today's register of classes.

    A class that had come twice is proven, unless its device was suspected of inventing them. The rarest counts as the
    stalest.
    """
    names, repeated = frame.texts("classes"), frame.field("repeated", list)
    owners, deferred, senders, devices = (frame.field(name, list) for name in _REGISTER_NUMBERS)
    numbers = [*owners, *deferred, *senders, *devices]
    valid = all(type(number) is int and 0 <= number <= 2**32 for number in numbers) and len(deferred) == len(senders)
    frame.require(valid and len({*names}) == len(names) == len(owners) == len(repeated), "its classes do not match")
    owned, pending, allowance = Counter(owners), Counter(senders), max(16, 128 // max(1, len(devices)))
    suspects = {each for each in owned if len(devices) > 1 and (pending[each] >= 32 or owned[each] >= allowance)}
    counts = frame.array("counts", np.float32, None).tolist() + [0] * len(names)
    ranks = np.argsort(np.argsort(counts[: len(names)])).tolist()
    usage = {
        name: Usage(owner, PROVING_LABELS if again and owner not in suspects else 1, runs=1, last_used=rank)
        for name, owner, again, rank in zip(names, owners, repeated, ranks, strict=True)
    }
    # Those hashes were one more than today's.
    candidates = {key - 1: Usage(sender, labels=1, runs=1) for key, sender in zip(deferred, senders, strict=True)}
    sole_sender = SEVERAL if len(devices) > 1 else devices[0] if devices else NOBODY
    classes = Classes(False, usage, candidates, sole_sender)
    return Frame(frame.name, frame.fields | register_fields(classes), frame.arrays | register_arrays(classes))
