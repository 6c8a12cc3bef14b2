"""What a team with River would try: one model for each device, or one for them all that is told the device."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fleets_runs import Event, Row, accuracy, balanced_accuracy
from river import dummy, forest, linear_model, naive_bayes, optim, preprocessing, tree

Record = dict[str, Any]
Scores = dict[str, float]


def score_river(rows: Sequence[Row], events: Sequence[Event]) -> dict[str, Scores]:
    scores = {}
    for name, make, flat in _learners(rows):
        for scope in ("alone", "pooled") if name != "last label" else ("alone",):
            records = [row.features | {"device": row.device} if scope == "pooled" else row.features for row in rows]
            owners = [row.device * (scope == "alone") for row in rows]
            scores[f"{scope}/{name}"] = _score(rows, events, make, _flatten(records) if flat else records, owners)
    return scores


def _learners(rows: Sequence[Row]) -> Iterator[tuple[str, Callable[[], Any], bool]]:
    """Each one's name and maker, and whether it takes numbers only."""
    yield "last label", dummy.NoChangeClassifier, False
    yield "linear", lambda: linear_model.SoftmaxRegression(optim.AdaGrad(0.1)), True
    if any("text" in row.features for row in rows):
        yield "bayes", naive_bayes.MultinomialNB, True
    else:
        nominal = list({name for row in rows for name, x in row.features.items() if isinstance(x, str)} | {"device"})
        yield "tree", lambda: tree.HoeffdingTreeClassifier(nominal_attributes=nominal), False
        yield "forest", lambda: forest.ARFClassifier(nominal_attributes=nominal, seed=0), False


def _flatten(records: Sequence[Record]) -> list[Record]:
    """Numbers are standardised as they come, and each category or word is a 1."""
    scaler, flat = preprocessing.StandardScaler(), []
    for record in records:
        scaler.learn_one(numbers := {name: x for name, x in record.items() if not isinstance(x, str)})
        tokens = [f"{name}={x}" for name, x in record.items() if name not in numbers and name != "text"]
        tokens += re.findall(r"\w+", record.get("text", "").lower())
        flat.append(scaler.transform_one(numbers) | dict.fromkeys(tokens, 1.0))
    return flat


def _score(
    rows: Sequence[Row], events: Sequence[Event], make: Callable[[], Any], records: list[Record], owners: list[str]
) -> Scores:
    """For balanced accuracy a model gets the better of its own answers and of those corrected for the class counts."""
    models, counts, own, corrected = defaultdict(make), defaultdict[str, Counter[str]](Counter), [], []
    for late, number in events:
        model, count = models[owners[number]], counts[owners[number]]
        if late:
            model.learn_one(records[number], rows[number].label)
            count[rows[number].label] += 1
        else:
            shares = model.predict_proba_one(records[number]) if count else {}
            lifts = {label: share / (count[label] + 1) for label, share in shares.items()}
            own.append(max(shares, key=shares.get, default=None))
            corrected.append(max(lifts, key=lifts.__getitem__, default=None))
    balanced = max(balanced_accuracy(rows, own), balanced_accuracy(rows, corrected))
    return {"accuracy": accuracy(rows, own), "balanced": balanced}
