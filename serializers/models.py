"""The models topic: the fleet's snapshot, peers' models and the forest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..learning.ensemble import stacking as calibration
from ..learning.features.quantiles import KNOTS, MAX_SCALES, Quantiles
from ..learning.fleet.classes import MAX_CLASSES
from ..learning.fleet.peer_candidates import MAX_PEER_INPUTS
from ..learning.fleet.snapshots import FleetSnapshot, PeerModel
from ..learning.models import softmax as linear
from ..learning.models.fleet_linear import MAX_INPUTS, POOLED
from ..learning.models.forest import Forest
from ..learning.models.local import MAX_OWN_CLASSES
from ..learning.models.prototypes import MAX_CENTROIDS, Centroids
from .forest import FOREST, dump_forest, load_forest
from .frames import Format, Frame

FLEET = Format("the fleet's model", b"CSfl", 1)
PEER = Format("a peer's model", b"CSpe", 1)
MAX_COUNT = 1e12  # Far above any count that fades, and far below overflow.


def dump_model(model: FleetSnapshot | PeerModel | Forest) -> bytes:
    if isinstance(model, Forest):
        return dump_forest(model)
    if isinstance(model, PeerModel):
        weights = model.cells[:, linear.WEIGHT :: 2]
        return PEER.pack({"device": model.device, "classes": model.classes}, keys=model.keys, weights=weights)
    return FLEET.pack(
        {"classes": model.classes},
        counts=model.counts,
        keys=model.keys,
        weights=model.weights,
        calibration=model.calibration,
        **prefixed("scale", model.scales),
        **prefixed("centroid", model.centroids),
    )


def load_model(data: bytes) -> FleetSnapshot | PeerModel | Forest:
    if data.startswith(FOREST.tag):
        return load_forest(data)
    return load_peer(data) if data.startswith(PEER.tag) else _load_fleet(data)


def load_peer(data: bytes) -> PeerModel:
    frame = PEER.unpack(data)
    classes, keys = read_classes(frame, MAX_OWN_CLASSES), read_keys(frame, "keys", MAX_PEER_INPUTS)
    cells, most = np.zeros((len(keys), 2 * (len(classes) + 1)), np.float32), linear.MAX_WEIGHT
    cells[:, linear.WEIGHT :: 2] = frame.array(
        "weights", np.float32, len(keys), len(classes) + 1, least=-most, most=most
    )
    return PeerModel(frame.field("device", str), classes, keys, cells)


def _load_fleet(data: bytes) -> FleetSnapshot:
    frame = FLEET.unpack(data)
    classes, keys = read_classes(frame, MAX_CLASSES), read_keys(frame, "keys", MAX_INPUTS)
    return FleetSnapshot(
        classes,
        frame.array("counts", np.float32, len(classes), least=0, most=MAX_COUNT),
        read_scales(frame),
        keys,
        frame.array("weights", np.int16, len(keys), POOLED, len(classes)),
        read_centroids(frame, len(classes)),
        read_calibration(frame),
    )


def prefixed(prefix: str, arrays: Any) -> dict[str, NDArray[Any]]:
    return {f"{prefix}_{name}": array for name, array in arrays._asdict().items()}


def read_classes(frame: Frame, most: int) -> list[str]:
    classes = frame.texts("classes")
    frame.require(len(set(classes)) == len(classes) <= most, "its classes repeat, or are too many")
    return classes


def read_keys(frame: Frame, name: str, most: int) -> NDArray[np.int64]:
    keys = frame.array(name, np.int64, None, least=0)
    frame.require(len(keys) <= most and (keys[1:] > keys[:-1]).all(), f"{name} are out of order, or too many")
    return keys


def read_scales(frame: Frame) -> Quantiles:
    keys = read_keys(frame, "scale_keys", MAX_SCALES)
    ranks = frame.array("scale_ranks", np.float32, len(keys), KNOTS, least=0, most=1)
    return Quantiles(keys, frame.array("scale_knots", np.float64, len(keys), KNOTS), ranks)


def read_centroids(frame: Frame, classes: int) -> Centroids:
    keys = read_keys(frame, "centroid_keys", linear.MAX_DIMENSIONS)
    counts = frame.array("centroid_counts", np.float32, None, least=0, most=MAX_COUNT)
    labels = frame.array("centroid_labels", np.uint8, len(counts))
    frame.require(len(counts) <= MAX_CENTROIDS, "it has too many centroids")
    frame.require(((labels < classes) | ((counts == 0) & (labels == 0))).all(), "a centroid is of no class")
    centres = frame.array("centroid_centres", np.float32, len(keys), len(counts), least=-10, most=10)
    return Centroids(keys, centres, labels, counts, frame.array("centroid_spread", np.float32, 1, least=0, most=1e6))


def read_calibration(frame: Frame) -> NDArray[np.float32]:
    most = calibration.MAX_WEIGHT
    return frame.array("calibration", np.float32, calibration.INPUTS, least=-most, most=most)
