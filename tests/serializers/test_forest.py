from pathlib import Path

import numpy as np
import pytest

from collstream.errors import CorruptError, NewerVersionError
from collstream.learning.features.columns import encode
from collstream.learning.models.forest.model import LEAF
from collstream.serializers.forest import FOREST, dump_forest, load_forest
from support.labelled import forest_of, jumble, rows_and_labels

GOLDEN = (Path(__file__).parents[1] / "golden" / "forest-1.bin").read_bytes()


def edited(fields=None, **edits):
    frame = FOREST.unpack(GOLDEN)
    arrays = {name: edits.get(name, np.asarray)(array.copy()) for name, array in frame.arrays.items()}
    return FOREST.pack(fields or frame.fields, **arrays)


@pytest.mark.parametrize("seed", range(8))
def test_a_loaded_forest_answers_alike(seed):
    forest, rows = forest_of(jumble(seed, [1, 300][seed % 2]), trees=4), rows_and_labels(jumble(seed, 50))[0]
    loaded = load_forest(dump_forest(forest))
    assert (loaded.classes, loaded.predict(rows).tolist()) == (forest.classes, forest.predict(rows).tolist())


def test_the_golden_forest_still_finds_hot_devices():
    forest = load_forest(GOLDEN)
    assert forest.classes == ["fault", "ok"]
    answers = forest.predict(encode([{"heat": 4, "load": 0.5, "mode": "a"}, {"heat": -1, "mode": "b"}]))
    assert answers[:, 0] == pytest.approx([0.9558, 0.0133], abs=1e-3)


@pytest.mark.parametrize(
    "edits",
    [
        {"fields": {"classes": ["ok", "ok"]}},
        {"fields": {"classes": ["ok"]}},
        {"keys": lambda keys: keys[:1]},
        {"cut_counts": lambda counts: counts + 1},
        {"cuts": lambda cuts: cuts * np.nan},
        {"roots": lambda roots: roots + 10_000},
        {"roots": lambda roots: roots[:0]},
        {"roots": lambda roots: roots.repeat(1000)},
        {"columns": lambda columns: columns + 5},
        {"lefts": lambda lefts: lefts + 1},
        {"lefts": lambda lefts: lefts * 0 + len(lefts) - 1},
        {"spans": lambda spans: spans | LEAF},
        {"spans": lambda spans: spans * 0, "shares": lambda shares: shares[:0]},
        {"scales": lambda scales: scales * 0},
        {"power": lambda power: power * 100},
    ],
)
def test_what_a_kernel_could_not_follow_is_refused(edits):
    with pytest.raises(CorruptError):
        load_forest(edited(**edits))


def test_trees_with_loops_and_empty_leaves_still_give_probabilities():
    forest = load_forest(edited(lefts=lambda lefts: lefts * 0, shares=lambda shares: shares * 0))
    assert forest.predict(encode([{"heat": 1}])).sum() == pytest.approx(1)


def test_a_newer_forest_is_told_apart():
    with pytest.raises(NewerVersionError):
        load_forest(GOLDEN[:4] + b"\2" + GOLDEN[5:])
