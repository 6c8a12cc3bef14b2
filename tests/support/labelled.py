"""Generated labelled records, for the forest, IUSDS and their stages."""

import numpy as np

from collstream.learning.features.columns import encode
from collstream.learning.models.forest import train

ODD_VALUES = [None, 0, -1.7e308, 1.7e308, 5e-324, True, "", "eco", "a b c", ["x", "y"], [1, 2], {"in": 3}]


def plant(seed, size, fault_share=0.1):
    """Faults run hot. Load and mode say nothing."""
    rng = np.random.default_rng(seed)
    return [
        (
            {"heat": rng.normal(2.5 * fault), "load": rng.random(), "mode": "abc"[rng.integers(3)]},
            "fault" if fault else "ok",
        )
        for fault in (rng.random(size) < fault_share).tolist()
    ]


def jumble(seed, size):
    """Any number of classes in any proportions, and features that come, go and change type."""
    rng = np.random.default_rng(seed)
    classes, names = rng.integers(2, 7), rng.integers(0, 7)
    labels = rng.choice(classes, size, p=rng.dirichlet(np.full(classes, 0.7))).tolist()

    def value(label):
        return ODD_VALUES[rng.integers(len(ODD_VALUES))] if rng.random() < 0.3 else rng.normal(label)

    return [({f"f{n}": value(label) for n in range(names) if rng.random() < 0.9}, f"c{label}") for label in labels]


def rows_and_labels(records):
    classes = sorted({label for _, label in records})
    labels = np.array([classes.index(label) for _, label in records], np.int32)
    return encode(features for features, _ in records), labels, classes


def forest_of(records, stands_for=None, **settings):
    rows, labels, classes = rows_and_labels(records)
    counts = stands_for or dict(zip(classes, np.bincount(labels).tolist(), strict=True))
    return train(rows, labels, {label: counts[label] for label in classes}, **settings)


def chances(forest, records, label="fault"):
    return forest.predict(encode(features for features, _ in records))[:, forest.classes.index(label)]


def accuracy(forest, records):
    answers = forest.predict(encode(features for features, _ in records)).argmax(axis=1)
    return np.mean([forest.classes[answer] == label for answer, (_, label) in zip(answers, records, strict=True)])


def changed(records, change):
    """With what `change` makes of each record's place and features put over those features."""
    return [(features | change(place, features), label) for place, (features, label) in enumerate(records)]
