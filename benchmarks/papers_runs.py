"""Every run that the Coll-Stream tables need, for one stream and one seed. All go through the public library."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from papers_baselines import AdaHoeffNB, MajVote
from papers_streams import GENERATED, Remembered, Stream, Trial, corpus, generated, text, trained

from collstream import CollStream, HoeffdingTree, NaiveBayes

WINDOW, TREE_WORDS = 100, 30
PUBLISHED, SOFT = "Coll-Stream", "soft vote"
METHODS = ("AdaHoeffNB", "NBayes", "Window", "MajVote", PUBLISHED, SOFT)
BINS, NOISES = (10, 7, 5, 3, 2), (0.1, 0.2, 0.3)
LENGTHS = (5000, 25_000, 100_000, 250_000, 500_000)
VARIATION_SEEDS = 3  # The paper has no table of them, and more would not fit in the time.
VARIATIONS: dict[str, dict[str, Any]] = {
    "vote of the best 5": {"voters": 5},
    "information gain": {"relevance": "gain"},
    "chi-squared": {"relevance": "chi2"},
    "local naive Bayes": {"local": True},
    "grid": {"grid": True},
}
# The paper's own: two counts and two thresholds.
SELECTIONS = {
    "stagger": (1, 2, 0.13, 0.05),
    "sea": (1, 2, 0.08, 0.06),
    "web": (100, 300, 0.08, 0.02),
    "reuters": (100, 300, 0.08, 0.02),
}
SELECTION_NAMES = ("Fixed(1)", "Fixed(2)", "Threshold(1)", "Threshold(2)", "WithoutFS")


class Run(NamedTuple):
    hits: np.ndarray  # Whether each answer was right. No answer is a wrong one.
    size: int = 0  # Regions in the table, or features in the pool.


def race(models: dict[str, Any], stream: Stream) -> dict[str, Run]:
    """Test, then train. The models take turns at each stretch, so that they share the pool's remembered answers."""
    hits = {name: bytearray() for name in models}
    for start in range(0, len(stream), 5000):
        for name, model in models.items():
            for x, y in stream[start : start + 5000]:
                hits[name].append(model.predict_one(x) == y)
                model.learn_one(x, y)
    return {name: Run(np.array(found, bool)) for name, found in hits.items()}


def device(pool: Sequence[Any], **settings: Any) -> CollStream:
    ranges = dict.fromkeys(("f1", "f2", "f3"), (0, 10))
    return CollStream(pool, **{"local": False, "window": WINDOW, "bins": 10, "ranges": ranges} | settings)


def pairs(trial: Trial) -> list[Remembered]:
    """A naive Bayes and a Hoeffding tree for each concept, in turn."""
    both = zip(trained(NaiveBayes, trial.training), trained(HoeffdingTree, trial.training), strict=True)
    return [Remembered(model) for pair in both for model in pair]


def methods(pool: Sequence[Any], seed: int, numeric: bool = True, words: Sequence[str] = ()) -> dict[str, Any]:
    baselines = AdaHoeffNB(numeric, words, seed), NaiveBayes(), NaiveBayes(WINDOW), MajVote(pool, WINDOW)
    return dict(zip(METHODS, (*baselines, device(pool), device(pool, scoring="soft")), strict=True))


def run_tables(name: str, seed: int, data: Path) -> dict[str, Run]:
    trial = generated(name, seed) if name in GENERATED else text(name, seed, data)
    whole = pairs(trial)
    # Table 1 has the last concept in the pool for the generated streams, and not for the text.
    pool, other = (whole, whole[:-2]) if name in GENERATED else (whole[:-2], whole)
    words = () if name in GENERATED else telling_words(name, data)
    models = methods(pool, seed, name == "sea", words) | {"other pool": device(other)}
    for variation, settings in VARIATIONS.items():
        if seed < VARIATION_SEEDS and (name in GENERATED or variation != "grid"):
            models[variation] = device(pool, **settings)
    bayes = trained(NaiveBayes, trial.training[: len(pool) // 2])
    sizes = {}
    for selection, value in zip(SELECTION_NAMES, (*SELECTIONS[name], None), strict=True):
        rule = {"threshold": value} if isinstance(value, float) else {"count": value}
        selected = [model.select_features(**rule) for model in bayes]
        models[selection] = device([Remembered(model) for model in selected])
        sizes[selection] = sum(len(model.features) for model in selected)
    if name == "sea":
        models |= {f"{bins} bins": device(pool, bins=bins) for bins in BINS[1:]}
    runs = race(models, trial.stream)
    if name == "sea":
        sizes |= {run: len(models[run].regions()) for run in models if run == PUBLISHED or run.endswith("bins")}
        for noise in NOISES:
            noisy = generated(name, seed, noise)
            runs |= {f"{run} {noise}": found for run, found in race(methods(pairs(noisy), seed), noisy.stream).items()}
    return {run: found._replace(size=sizes.get(run, 0)) for run, found in runs.items()}


def run_length(records: int) -> dict[str, Run]:
    """Section 5.9."""
    trial = generated("sea", 0, records=records)
    models = methods(pairs(trial), 0)
    del models[SOFT]
    return race(models, trial.stream)


@functools.cache
def telling_words(name: str, data: Path) -> list[str]:
    """Those that say most about the topics of the training half."""
    selected = trained(NaiveBayes, corpus(name, data)[:1])[0].select_features(TREE_WORDS)
    return [feature.removeprefix("text:") for feature in selected.features]
