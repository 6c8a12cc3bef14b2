"""Boosted trees and the anomaly model as bytes."""

import numpy as np

from ..learning.history.derived import SIGNAL_BYTES
from ..learning.iusds.weighted_sample import MAX_MODELLED_CLASSES
from ..learning.models.anomaly import MAX_BIAS, MAX_WEIGHT, AnomalyModel
from ..learning.models.boosting.columns import MAX_COLUMNS, SOURCES, Columns
from ..learning.models.boosting.model import LEAF_THRESHOLD, MAX_LEAF_VALUE, MAX_NODES, MAX_TREES, BoostedTrees, Trees
from .frames import Format, Frame

BOOSTED = Format("a boosted model", b"CSbt", 1, compressed=True, most_bytes=4 << 20)
ANOMALY = Format("the anomaly model", b"CSan", 1)


def dump_boosted(model: BoostedTrees) -> bytes:
    fields = {"classes": model.classes, "fields": model.fields}
    return BOOSTED.pack(fields, keys=model.columns.keys, gains=model.gains, **model.trees._asdict())


def load_boosted(data: bytes) -> BoostedTrees:
    frame = BOOSTED.unpack(data)
    classes, fields = _read_classes(frame), frame.texts("fields")
    keys = frame.array("keys", np.int64, len(fields), least=0, most=(SOURCES << 32) - 1)
    frame.require(
        len(keys) <= MAX_COLUMNS and (keys[1:] > keys[:-1]).all(), "its columns are out of order, or too many"
    )
    thresholds = frame.array("thresholds", np.float64, None, most=LEAF_THRESHOLD)
    nodes, roots = len(thresholds), frame.array("roots", np.uint16, None, most=len(thresholds) - 1)
    frame.require(len(roots) <= MAX_TREES and nodes <= MAX_NODES, "it has too many trees or nodes")
    trees = Trees(
        roots,
        frame.array("classes", np.uint8, len(roots), most=len(classes) - 1),
        frame.array("columns", np.uint16, nodes, most=max(0, len(keys) - 1)),
        thresholds,
        frame.array("lefts", np.uint16, nodes, most=nodes - 1),
        frame.array("values", np.float32, nodes, least=-MAX_LEAF_VALUE, most=MAX_LEAF_VALUE),
    )
    frame.require((trees.lefts[thresholds < LEAF_THRESHOLD] < nodes - 1).all(), "a node lacks its right child")
    return BoostedTrees(classes, Columns(keys), trees, frame.array("gains", np.float32, len(keys), least=0), fields)


def dump_anomaly(model: AnomalyModel) -> bytes:
    return ANOMALY.pack({"classes": model.classes}, weights=model.weights, biases=model.biases)


def load_anomaly(data: bytes) -> AnomalyModel:
    frame = ANOMALY.unpack(data)
    classes = _read_classes(frame)
    return AnomalyModel(
        classes,
        frame.array("weights", np.float32, SIGNAL_BYTES, len(classes), least=0, most=MAX_WEIGHT),
        frame.array("biases", np.float32, len(classes), least=-MAX_BIAS, most=MAX_BIAS),
    )


def _read_classes(frame: Frame) -> list[str]:
    classes = frame.texts("classes")
    frame.require(0 < len(set(classes)) == len(classes) <= MAX_MODELLED_CLASSES, "its classes repeat, or are too many")
    return classes
