"""A forest as bytes."""

import numpy as np

from ..learning.models.forest.calibration import MAX_POWER, MIN_POWER, MIN_SCALE, Calibration
from ..learning.models.forest.columns import MAX_CUTS, MAX_NUMBERS, MAX_TOKENS, Columns
from ..learning.models.forest.model import LEAF, MAX_TREES, Forest, Trees
from .frames import Format

FOREST = Format("a forest", b"CSRF", 1, compressed=True, most_bytes=16 << 20)


def dump_forest(forest: Forest) -> bytes:
    columns, trees = forest.columns, forest.trees
    return FOREST.pack(
        {"classes": forest.classes},
        keys=columns.keys,
        cut_counts=columns.cut_counts,
        cuts=columns.cuts,
        power=np.array([forest.calibration.power]),
        scales=forest.calibration.scales,
        roots=trees.roots,
        columns=trees.columns,
        lows=trees.lows,
        spans=trees.spans,
        lefts=trees.lefts,
        shares=trees.leaf_votes,
    )


def load_forest(data: bytes) -> Forest:
    frame = FOREST.unpack(data)
    classes = frame.texts("classes")
    frame.require(classes and len(set(classes)) == len(classes), "its classes are none, or repeat")
    keys = frame.array("keys", np.uint32, None)
    frame.require(len(keys) <= MAX_NUMBERS + MAX_TOKENS, "it has too many columns")
    cut_counts = frame.array("cut_counts", np.uint8, len(keys), most=MAX_CUTS)
    cuts = frame.array("cuts", np.float64, int(cut_counts.sum()))
    spans = frame.array("spans", np.uint8, None)
    nodes, is_leaf = len(spans), spans == LEAF
    trees = Trees(
        frame.array("roots", np.uint32, None, most=nodes - 1),
        frame.array("columns", np.uint16, nodes, most=max(0, len(keys) - 1)),
        frame.array("lows", np.uint8, nodes, most=1),
        spans,
        frame.array("lefts", np.uint32, nodes, most=nodes - 1),
        frame.array("shares", np.uint16, int(is_leaf.sum()), len(classes)),
    )
    frame.require(0 < len(trees.roots) <= MAX_TREES and is_leaf.any(), "it has no trees, or too many")
    frame.require((trees.lefts[~is_leaf] < nodes - 1).all(), "a node lacks its right child")
    power = frame.array("power", np.float64, 1, least=MIN_POWER, most=MAX_POWER).item()
    scales = frame.array("scales", np.float64, len(classes), least=MIN_SCALE, most=1)
    return Forest(classes, Columns(keys, cut_counts, cuts), trees, Calibration(power, scales))
