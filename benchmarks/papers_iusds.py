"""Tables 3 to 11 of the IUSDS paper, beside other ways to treat imbalance, and with each step of IUSDS alone.

The paper's tables are running means, over 11 data sets, of 10-fold cross-validation. Only training folds are sampled.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from numpy.typing import NDArray
from papers_iusds_published import PUBLISHED, SUMMARY
from papers_tables import show
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.tree import DecisionTreeClassifier

from collstream import IUSDS, HoeffdingTree
from collstream.learning.features.columns import encode
from collstream.learning.iusds.sampling import CLEANING_STEPS
from collstream.learning.models.forest import train
from collstream.library.files import read_table

ELEVEN = ["breast-cancer", "breast-w", "colic", "credit-g", "diabetes", "hepatitis", "ionosphere", "labor", "sick"]
ELEVEN += ["sonar", "vote"]
OTHERS = ["heart-c", "heart-h", "heart-statlog", "kr-vs-kp", "mushroom"]
FOLDS, TREES, MAX_REPEATS = 10, 50, 2
TABLES = {
    "tn_rate": "TN rate",
    "accuracy": "accuracy",
    "fp_rate": "FP rate",
    "auc": "ROC AUC",
    "precision": "precision",
    "recall": "recall",
    "f": "F",
    "fn_rate": "FN rate",
}
HEADLINE = {key: TABLES[key] for key in ("accuracy", "tn_rate", "auc", "f")} | {
    "rare_recall": "rare-class recall",
    "balanced": "balanced accuracy",
}
MEASURES = list(TABLES | HEADLINE)
RIVALS = ("C4.5", "Hoeffding tree")


class Data(NamedTuple):
    """The same rows in the form that each method takes."""

    frame: pd.DataFrame
    records: NDArray[np.object_]
    matrix: NDArray[np.float32]  # Categories one-hot; NaN where a number is missing.
    positive: NDArray[np.bool_]  # As in Weka, the class that the file declares first.

    def take(self, places: NDArray[np.int64]) -> "Data":
        return Data(self.frame.iloc[places], self.records[places], self.matrix[places], self.positive[places])


# Given training rows, test rows and a seed, each test row's probability of being positive.
Method = Callable[[Data, Data, int], NDArray[np.floating]]


def load(path: Path) -> Data:
    table = read_table(path)
    label, rows = table.need_label(), [row.cells for row in table.rows()]
    records = [{table.columns[at].name: row[at] for at in table.features if row[at] is not None} for row in rows]
    frame = pd.DataFrame(records)
    classes = [row[label] for row in rows]
    first = next(name for name in table.columns[label].categories if name in classes)
    matrix = pd.get_dummies(frame).to_numpy(np.float32)
    return Data(frame, np.array(records), matrix, np.array(classes) == first)


def _filled(training: Data, test: Data) -> list[NDArray[np.float32]]:
    """With the training rows' means for missing numbers, which SMOTE needs; all of scikit-learn's models get them."""
    means = np.nansum(training.matrix, axis=0) / np.isfinite(training.matrix).sum(axis=0, dtype=np.float32).clip(1)
    return [np.where(np.isnan(data.matrix), means, data.matrix) for data in (training, test)]


def _sampled(training: Data, seed: int, cleaning: tuple[str, ...] = CLEANING_STEPS) -> Data:
    sampler = IUSDS(cleaning=cleaning, random_state=seed)
    sampler.fit_resample(training.frame, training.positive)
    return training.take(sampler.sample_indices_)


def _fitted(model: type, **settings: object) -> Method:
    def method(training: Data, test: Data, seed: int) -> NDArray[np.floating]:
        seen, unseen = _filled(training, test)
        return model(random_state=seed, **settings).fit(seen, training.positive).predict_proba(unseen)[:, 1]

    return method


_forest = _fitted(RandomForestClassifier, n_estimators=TREES)


def _iusds(*cleaning: str) -> Method:
    return lambda training, test, seed: _forest(_sampled(training, seed, cleaning), test, seed)


def _smote(training: Data, test: Data, seed: int) -> NDArray[np.floating]:
    seen, unseen = _filled(training, test)
    matrix, positive = SMOTE(random_state=seed).fit_resample(seen, training.positive)
    return _forest(training._replace(matrix=matrix, positive=positive), test._replace(matrix=unseen), seed)


def _hoeffding(training: Data, test: Data, seed: int) -> NDArray[np.floating]:
    tree = HoeffdingTree()
    for place in np.random.default_rng(seed).permutation(len(training.records)):  # Some files are sorted by class.
        tree.learn_one(training.records[place], bool(training.positive[place]))
    return np.array([tree.predict_proba_one(record).get(True, 0.0) for record in test.records])


def _workers_forest(training: Data, test: Data, seed: int) -> NDArray[np.floating]:
    """Shuffled, since a sorted file would look like a clock; and with the kept rows' class shares, like the others."""
    kept = _sampled(training, seed)
    kept = kept.take(np.random.default_rng(seed).permutation(len(kept.positive)))
    counts = {"negative": int((~kept.positive).sum()), "positive": int(kept.positive.sum())}
    forest = train(encode(kept.records), kept.positive.astype(np.int32), counts, seed, TREES)
    return forest.predict(encode(test.records))[:, 1]


COMPARED: dict[str, Method] = {
    "IUSDS": _iusds(*CLEANING_STEPS),
    "IUSDS, with the workers' forest": _workers_forest,
    "random under-sampling": _iusds(),
    "no balancing": _forest,
    "SMOTE": _smote,
    "balanced forest": _fitted(BalancedRandomForestClassifier, n_estimators=TREES),
    "C4.5": _fitted(DecisionTreeClassifier, criterion="entropy", min_samples_leaf=2),
    "Hoeffding tree": _hoeffding,
}
ALONE = {f"only {step}": _iusds(step) for step in CLEANING_STEPS}


def measured(positive: NDArray[np.bool_], chances: NDArray[np.floating], positive_is_rare: bool) -> dict[str, float]:
    said = chances >= 0.5
    recall, tn_rate, hits = said[positive].mean(), 1 - said[~positive].mean(), (said & positive).sum()
    ranks, positives = rankdata(chances), positive.sum()
    return {
        "accuracy": 100 * (said == positive).mean(),
        "tn_rate": tn_rate,
        "fp_rate": 1 - tn_rate,
        "auc": (ranks[positive].mean() - (positives + 1) / 2) / (len(positive) - positives),
        "precision": hits / max(1, said.sum()),
        "recall": recall,
        "f": 2 * hits / (said.sum() + positives),
        "fn_rate": 1 - recall,
        "rare_recall": recall if positive_is_rare else tn_rate,
        "balanced": (recall + tn_rate) / 2,
    }


def cross_validated(path: Path, methods: dict[str, Method], repeats: int) -> Iterator[dict[str, object]]:
    """One line for each repeat, fold and method. All methods meet the same folds."""
    data = load(path)
    for repeat in range(repeats):
        splits = StratifiedKFold(FOLDS, shuffle=True, random_state=repeat).split(data.matrix, data.positive)
        for fold, places in enumerate(splits):
            training, test = map(data.take, places)
            for name, method in methods.items():
                chances = method(training, test, repeat * FOLDS + fold)
                figures = measured(test.positive, chances, data.positive.mean() < 0.5)
                yield {"method": name, "file": path.stem, "repeat": repeat, **figures}


def run(folder: Path, seeds: int) -> dict[str, float]:
    """Print every table, and return the figures of IUSDS over the 11."""
    repeats = min(seeds, MAX_REPEATS)
    lines = [line for name in ELEVEN for line in cross_validated(folder / f"{name}.arff", COMPARED | ALONE, repeats)]
    lines += [line for name in OTHERS for line in cross_validated(folder / f"{name}.arff", COMPARED, 1)]
    return report(pd.DataFrame(lines), repeats)


def report(results: pd.DataFrame, repeats: int) -> dict[str, float]:
    eleven = results[results.file.isin(ELEVEN)]
    by_file = results.groupby(["method", "file"])[MEASURES].mean()
    means = eleven.groupby("method")[MEASURES].mean()
    _show_paper_tables({name: by_file.loc[name].loc[ELEVEN].expanding().mean() for name in (*RIVALS, "IUSDS")})

    header = ["", *HEADLINE.values()]
    paper = ["the paper's IUSDS", *(_text(key, PUBLISHED[key][2][-1]) if key in PUBLISHED else "" for key in HEADLINE)]
    title = f"IUSDS: means of the 11 files, {repeats} x {FOLDS}-fold cross-validation"
    show(title, header, [paper, *_lines(means.loc[list(COMPARED)])])
    others = results[results.file.isin(OTHERS)].groupby("method")[MEASURES].mean()
    show(f"IUSDS: means of the other five files, {FOLDS}-fold", header, _lines(others.loc[list(COMPARED)]))
    show("IUSDS on each file", header, _lines(by_file.loc["IUSDS"].loc[ELEVEN + OTHERS]))

    gains = {name: (by_file.loc[name] - by_file.loc["random under-sampling"]).loc[ELEVEN] for name in (*ALONE, "IUSDS")}
    rows = [
        [name, *(f"{_text(key, gain[key].mean(), '+')} ± {_text(key, gain[key].sem())}" for key in HEADLINE)]
        for name, gain in gains.items()
    ]
    show("IUSDS: what its steps add to random under-sampling, with the standard error over the 11 files", header, rows)
    return {key: round(float(means.loc["IUSDS", key]), 4) for key in HEADLINE if key != "balanced"}


def _show_paper_tables(running: dict[str, pd.DataFrame]) -> None:
    header = ["up to", *(f"{name}{whose}" for name in running for whose in ("", ", paper"))]
    for number, (key, title) in enumerate(TABLES.items(), 3):
        pairs = zip(running.values(), PUBLISHED[key], strict=True)
        columns = [[_text(key, value) for value in column] for ours, theirs in pairs for column in (ours[key], theirs)]
        show(f"IUSDS Table {number}: {title}, as a running mean", header, zip(ELEVEN, *columns, strict=True))
    rows = []
    for key, title in TABLES.items():
        better = -1 if key in ("fp_rate", "fn_rate") else 1
        for place, rival in enumerate(RIVALS):
            ours = _outcomes(key, better * running["IUSDS"][key], better * running[rival][key])
            recounted = _outcomes(key, *(better * np.array(PUBLISHED[key][at]) for at in (2, place)))
            rows.append([title, rival, ours, SUMMARY[key][place], recounted])
    header = ["measure", "against", "here", "paper", "paper's Tables 3 to 10, recounted"]
    show("IUSDS Table 11: wins-ties-losses over the 11 running means", header, rows)


def _outcomes(key: str, ours: NDArray[np.floating], theirs: NDArray[np.floating]) -> str:
    """A tie is equality as printed."""
    signs = np.sign(np.round(ours, _digits(key)) - np.round(theirs, _digits(key)))
    return "-".join(str((signs == sign).sum()) for sign in (1, 0, -1))


def _lines(means: pd.DataFrame) -> list[list[str]]:
    return [[str(name), *(_text(key, line[key]) for key in HEADLINE)] for name, line in means.iterrows()]


def _text(key: str, value: float, sign: str = "") -> str:
    return f"{value:{sign}.{_digits(key)}f}"


def _digits(key: str) -> int:
    return 2 if key == "accuracy" else 3
