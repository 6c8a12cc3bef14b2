"""Trains the pool's two boosted models with LightGBM.

`fleet:extra` has extremely randomised trees (Geurts, Ernst and Wehenkel), which can weigh many weak features without
learning one incident by heart. A sharp rule in a few features drowns among so many. So `fleet:boost` has ordinary trees
with fine bins, on the record itself, its changes, and the few derived features that the first found most useful.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from ...compiled.arrays import Doubles, Flags, Keys
from ...features.hashing import CATEGORY, NUMBER
from ...history.derived import CHANGE, GAP, HOUR, MAX_TRACKED_NUMBERS, DerivedBatch
from ...iusds.weighted_sample import TrainingSet
from ..forest.columns import MAX_NUMBERS, commonest, is_clock, most_telling
from .columns import (
    FIRST_DERIVED,
    FIRST_OF_RECORD,
    MAX_OWN_CATEGORIES,
    MAX_OWN_NUMBERS,
    MISSING,
    OWN,
    SOURCES,
    Columns,
    column_keys,
    split_keys,
)
from .model import DEPTH, LEAF_THRESHOLD, MAX_LEAF_VALUE, BoostedTrees, Trees, constant_trees

_ROUNDS, _MULTICLASS_TREES = 50, 160
_PATIENCE_ROUNDS, _FEW_ROWS, _MIN_SKILL = 10, 400, 0.05  # Skill is the share of the prior's log loss that is saved.
_MAX_CHOSEN, _MIN_GAIN_SHARE = 10, 0.15  # Of the greatest gain.
_SETTINGS = {
    "max_depth": DEPTH,
    "max_delta_step": 10,  # Newton's first steps overshoot for a very rare class.
    "use_missing": False,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}
_EXTRA = {"extra_trees": True, "learning_rate": 0.15, "num_leaves": 24, "max_bin": 31, "lambda_l2": 1}
_BOOST = {"learning_rate": 0.1, "num_leaves": 12, "max_bin": 255, "lambda_l2": 2}


def train_boosted(
    lightgbm: ModuleType, data: TrainingSet, seed: int, independent: bool = False
) -> dict[str, BoostedTrees]:
    """The two models by key, or none if the records have no number or category to split on.

    Where a device's readings are `independent` of each other, all that they keep of its history is the timing. The
    randomised trees then have no weak features to weigh, and say nothing.
    """
    derived = DerivedBatch.of(data.derived)
    keys, fields = _choose_columns(data)
    if independent:
        keys = keys[np.isin(split_keys(keys)[0], (OWN, FIRST_OF_RECORD + GAP, FIRST_OF_RECORD + HOUR))]
    matrix = np.nan_to_num(Columns(keys).gather(data.rows, derived)[:, :-1], copy=False, nan=MISSING)
    varies = (matrix != matrix[0]).any(axis=0)
    keys, matrix = keys[varies], matrix[:, varies]
    sources = split_keys(keys)[0]
    if not (sources == OWN).any():
        return {}
    extra = None if independent else _fit(lightgbm, matrix, data, _EXTRA | {"feature_fraction": 0.4, "seed": seed})
    chosen = independent | (sources == OWN) | (sources == FIRST_DERIVED + CHANGE)
    if extra:
        gains = extra.feature_importance("gain")
        best = np.argsort(-gains * ~chosen, kind="stable")[:_MAX_CHOSEN]
        chosen[best[gains[best] >= _MIN_GAIN_SHARE * gains.max()]] = True
    boost = _fit(lightgbm, matrix[:, chosen], data, _BOOST | {"feature_fraction": 0.5, "seed": seed}, independent)
    return {
        "extra": _flattened(extra, keys, data.classes, fields),
        "boost": _flattened(boost, keys[chosen], data.classes, fields),
    }


def _choose_columns(data: TrainingSet) -> tuple[Keys, dict[int, str]]:
    """The keys of the most telling numbers and categories and of what is derived from them, and each hash's field."""
    rows, classes = data.rows, len(data.classes)
    labels = np.repeat(data.labels, np.diff(rows.starts))
    prior = np.bincount(data.labels, data.weights, classes).astype(np.float64)
    scores: dict[int, float] = {}
    for entries in commonest(rows.tokens, np.flatnonzero(rows.kinds == NUMBER), MAX_NUMBERS):
        values, own = rows.values[entries], labels[entries]
        if not is_clock(values, order := np.argsort(values), own, prior):
            # Kruskal and Wallis's statistic, and as for categories a bonus for being common.
            ranks = np.searchsorted(values[order], values) / len(values)
            sums = np.bincount(own, ranks - ranks.mean(), classes)
            between = (sums**2 / np.bincount(own, minlength=classes).clip(1)).sum() / (ranks.var() + 1e-9)
            scores[int(rows.tokens[entries[0]])] = between + np.sqrt(len(values))
    numbers = sorted(scores, key=scores.__getitem__, reverse=True)[:MAX_OWN_NUMBERS]
    is_category = rows.kinds == CATEGORY
    categories = most_telling(
        rows.tokens[is_category], labels[is_category], np.bincount(data.labels), MAX_OWN_CATEGORIES
    )
    keys = [column_keys(OWN, np.array(numbers, np.int64)), column_keys(OWN, categories)]
    if any(data.derived):
        tracked = data.tracked_names()
        names = np.array([name for name in numbers if name in tracked][:MAX_TRACKED_NUMBERS], np.int64)
        keys.append(column_keys(np.arange(FIRST_DERIVED, FIRST_OF_RECORD)[:, None], names))
        keys.append(column_keys(np.arange(FIRST_OF_RECORD, SOURCES), 0))
    found = np.flatnonzero(is_category & np.isin(rows.tokens, categories))
    name_of = dict(zip(rows.tokens[found].tolist(), rows.names[found].tolist(), strict=True))
    name_of |= zip(numbers, numbers, strict=True)
    return np.unique(np.concatenate(keys)), {token: data.fields.get(name, "") for token, name in name_of.items()}


def _fit(
    lightgbm: ModuleType, matrix: Doubles, data: TrainingSet, settings: Mapping[str, Any], independent: bool = False
) -> Any:
    """A booster, or None if held-out rows show that it has no skill.

    That is tried where rows are independent or few. Elsewhere the rows of one incident give each other away. The trial
    does not choose the rounds, since it would stop before a rule in a tail is sure.
    """
    classes, rounds = len(data.classes), _ROUNDS
    settings = {**_SETTINGS, **settings, "objective": "binary", "min_data_in_leaf": min(max(len(matrix) // 50, 2), 10)}
    if classes > 2:  # Each round has a tree for each class, so there are fewer rounds, with longer steps.
        rounds = min(_ROUNDS, _MULTICLASS_TREES // classes)
        rate = settings["learning_rate"] * (_ROUNDS / rounds) ** 0.75
        settings |= {"objective": "multiclass", "num_class": classes, "learning_rate": rate}

    def dataset(rows: Flags | slice) -> Any:
        return lightgbm.Dataset(matrix[rows], data.labels[rows], weight=data.weights[rows])

    if independent or len(matrix) < _FEW_ROWS:
        held_out, stop = np.arange(len(matrix)) % 4 == 0, lightgbm.early_stopping(_PATIENCE_ROUNDS, verbose=False)
        trial = lightgbm.train(settings, dataset(~held_out), rounds, [dataset(held_out)], callbacks=[stop])
        (loss,), prior = trial.best_score["valid_0"].values(), np.bincount(data.labels, data.weights)
        prior_loss = np.average(-np.log(prior / prior.sum())[data.labels[held_out]], weights=data.weights[held_out])
        if loss > (1 - _MIN_SKILL) * prior_loss:
            return None
    return lightgbm.train(settings, dataset(slice(None)), rounds)


def _flattened(booster: Any, keys: Keys, classes: list[str], fields: Mapping[int, str]) -> BoostedTrees:
    """LightGBM's trees as flat arrays, with only the columns that they use."""
    if booster is None:
        return constant_trees(classes)
    nodes = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    roots, table = np.arange(len(nodes)), []
    for place, node in enumerate(nodes):  # Children join the end of the list, side by side.
        if "leaf_value" in node:
            table.append((-1, LEAF_THRESHOLD, place, node["leaf_value"]))
        else:
            table.append((node["split_feature"], node["threshold"], len(nodes), 0.0))
            nodes += node["left_child"], node["right_child"]
    features, thresholds, lefts, values = map(np.array, zip(*table, strict=True))
    used = np.unique(features[features >= 0])
    trees = Trees(
        roots.astype(np.uint16),
        (roots % len(classes) if len(classes) > 2 else np.ones(len(roots))).astype(np.uint8),
        np.searchsorted(used, features).astype(np.uint16),
        thresholds,
        lefts.astype(np.uint16),
        values.clip(-MAX_LEAF_VALUE, MAX_LEAF_VALUE).astype(np.float32),
    )
    gains = booster.feature_importance("gain")[used].astype(np.float32)
    named = [fields.get(hash_, "") for hash_ in split_keys(keys[used])[1].tolist()]
    return BoostedTrees(classes, Columns(keys[used]), trees, gains, named)
