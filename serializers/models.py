"""The models topic: the fleet's snapshot, peers' models, and the models that have a key of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import CorruptError
from ..learning.compiled.arrays import Keys
from ..learning.ensemble import stacking
from ..learning.ensemble.deference import MAX_LEAD, MIN_LEAD
from ..learning.ensemble.meta_features import MAX_STACKED_INPUTS
from ..learning.features.quantiles import KNOTS, MAX_RANKED_NUMBERS, Quantiles
from ..learning.fleet.classes import MAX_CLASSES
from ..learning.fleet.peer_candidates import MAX_PEER_INPUTS
from ..learning.fleet.snapshots import BatchModel, FleetSnapshot, PeerModel
from ..learning.models import softmax as linear
from ..learning.models.fleet_linear import LINEAR_MODELS, MAX_INPUTS
from ..learning.models.local import MAX_OWN_CLASSES
from ..learning.models.prototypes import MAX_CENTROIDS, Centroids
from ..learning.models.registry import is_user_model
from .boosting import ANOMALY, BOOSTED, load_anomaly, load_boosted
from .forest import FOREST, load_forest
from .frames import Format, Frame
from .revised import RevisedFormat

FLEET = RevisedFormat("the fleet's model", b"CSfl", 2)
PEER = Format("a peer's model", b"CSpe", 1)
MAX_COUNT = 1e12  # Far above any count that fades, and far below overflow.
# The reader of each kind of model that has a key of its own on the topic.
BATCH_MODELS: dict[Format, Callable[[bytes], BatchModel]] = {
    FOREST: load_forest,
    BOOSTED: load_boosted,
    ANOMALY: load_anomaly,
}


def dump_model(model: FleetSnapshot | PeerModel) -> bytes:
    if isinstance(model, PeerModel):
        weights = model.cells[:, linear.WEIGHT :: 2]
        return PEER.pack({"device": model.device, "classes": model.classes}, keys=model.keys, weights=weights)
    return FLEET.pack(
        {"classes": model.classes, "models": LINEAR_MODELS},
        counts=model.counts,
        keys=model.keys,
        weights=model.weights,
        **stacking_arrays(model.stacking),
        **prefixed("scale", model.quantiles),
        **prefixed("centroid", model.centroids),
    )


def load_model(data: bytes) -> FleetSnapshot | PeerModel | BatchModel:
    for form, load in ({FLEET: _load_fleet, PEER: load_peer} | BATCH_MODELS).items():
        if data.startswith(form.tag):
            return load(data)
    raise CorruptError("a model is corrupt: it is of no known kind")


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
        read_quantiles(frame),
        keys,
        by_model(frame, frame.array("weights", np.int16, len(keys), None, len(classes)), LINEAR_MODELS),
        read_centroids(frame, len(classes)),
        read_stacking(frame),
    )


def prefixed(prefix: str, arrays: Any) -> dict[str, NDArray[Any]]:
    return {f"{prefix}_{name}": array for name, array in arrays._asdict().items()}


def read_classes(frame: Frame, most: int) -> list[str]:
    classes = frame.texts("classes")
    frame.require(len(set(classes)) == len(classes) <= most, "its classes repeat, or are too many")
    return classes


def read_keys(frame: Frame, name: str, most: int) -> Keys:
    keys = frame.array(name, np.int64, None, least=0)
    frame.require(len(keys) <= most and (keys[1:] > keys[:-1]).all(), f"{name} are out of order, or too many")
    return keys


def read_quantiles(frame: Frame) -> Quantiles:
    keys = read_keys(frame, "scale_keys", MAX_RANKED_NUMBERS)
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


def read_model_ids(frame: Frame, name: str, most: int) -> tuple[int, ...]:
    ids = frame.array(name, np.int32, None, least=0).tolist()
    frame.require(len(set(ids)) == len(ids) <= most, f"{name} repeat, or are too many")
    return tuple(ids)


def by_model(frame: Frame, array: NDArray[Any], wanted: Sequence[str]) -> NDArray[Any]:
    """`array[input, model, ...]` with the wanted models in place of the frame's. One that it lacks is all zeros."""
    stored = frame.texts("models")
    frame.require(len(stored) == array.shape[1], "its models do not match")
    if stored == list(wanted):
        return array
    remapped = np.zeros((len(array), len(wanted), *array.shape[2:]), array.dtype)
    for place, name in enumerate(wanted):
        if name in stored:
            remapped[:, place] = array[:, stored.index(name)]
    return remapped


def stacking_arrays(weights: stacking.StackingWeights) -> dict[str, NDArray[Any]]:
    leads = {"leads": weights.leads} if len(weights.leads) else {}
    return {"stacked_ids": np.array(weights.input_ids, np.int32), "calibration": weights.weights} | leads


def read_stacking(frame: Frame) -> stacking.StackingWeights:
    ids, most = read_model_ids(frame, "stacked_ids", MAX_STACKED_INPUTS), stacking.MAX_WEIGHT
    weights = stacking.StackingWeights(ids, frame.array("calibration", np.float32, len(ids), least=-most, most=most))
    if users := sum(map(is_user_model, ids)):
        return weights._replace(leads=frame.array("leads", np.float32, users, least=MIN_LEAD, most=MAX_LEAD))
    return weights
