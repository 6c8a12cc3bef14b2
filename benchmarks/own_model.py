"""What a user's own model adds to a fleet, and what a useless one costs. Prints the table in docs/your-model.md."""

import argparse
from statistics import fmean
from typing import Any

import numpy as np
from fleets_generated import NUMBERS, World, deal
from fleets_runs import Backtest, Row, late_labels
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from collstream.pipeline.user_models.opening import open_model

FEATURES = [f"x{place}" for place in range(NUMBERS)]
DEVICES, ROUNDS, FIRST_RECORDS = 50, 120, 500
# The number of concepts, the share of faults, the share of records that get a label, and its delay in records.
FLEETS = {
    "one concept": (1, 0.5, 1.0, 0),
    "two concepts": (2, 0.5, 1.0, 0),
    "5% faults, 1 in 5 labelled, late": (1, 0.05, 0.2, 100),
}


def columns(rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([list(row.features.values()) for row in rows]), np.array([row.label for row in rows])


def balanced_accuracy(truths: np.ndarray, answers: np.ndarray) -> float:
    return 100 * fmean((answers[truths == label] == label).mean() for label in set(truths))


def trial(seed: int, concepts: int, fault_share: float, rate: float, delay: int) -> dict[str, list[float]]:
    """For each contender, its score on the first records and on all. The good model knows only the first concept."""
    world = World(seed)
    planes = [world.plane(fault_share) for _ in range(concepts)]
    x, y = columns(world.rounds({"past": planes[0]}, 3000))
    shuffled = np.random.default_rng(seed).permutation(y)
    models: dict[str, Any] = {
        "no model": None,
        "good": LogisticRegression().fit(x, y),
        "sure and random": DecisionTreeClassifier(random_state=seed).fit(x, shuffled),
        "unsure and random": LogisticRegression().fit(x, shuffled),
        "constant": DummyClassifier().fit(x, y),
        "always wrong": LogisticRegression().fit(x, np.where(y == "ok", "fault", "ok")),
    }
    rows = world.rounds(deal("pump", DEVICES, planes), ROUNDS)
    x, truths = columns(rows)
    answers = {"good, alone": models["good"].predict(x)}
    for name, model in models.items():
        backtest = Backtest(lag_records=100)
        if model is not None:
            backtest.driver.add_model(open_model("mine", model, FEATURES))
        answers[name] = np.array([each["label"] for each in backtest.replay(rows, late_labels(len(rows), rate, delay))])
    parts = slice(FIRST_RECORDS), slice(None)
    return {name: [balanced_accuracy(truths[part], given[part]) for part in parts] for name, given in answers.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    seeds = parser.parse_args().seeds
    for place, (fleet, shape) in enumerate(FLEETS.items()):
        trials = [trial(seed, *shape) for seed in seeds]
        if not place:
            print("| fleet |", " | ".join(trials[0]), "|\n" + "|---" * (len(trials[0]) + 1) + "|")
        means = (np.mean([each[name] for each in trials], axis=0) for name in trials[0])
        print(f"| {fleet} |", " | ".join(f"{whole:.1f} ({first:.0f})" for first, whole in means), "|", flush=True)


if __name__ == "__main__":
    main()
