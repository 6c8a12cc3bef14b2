"""The peers' model: a River Hoeffding tree for each device, in memory.

This favours the peers. They store the records that wait, but never their trees, which a restart would lose.
"""

from collections import defaultdict
from typing import Any

from river.tree import HoeffdingTreeClassifier

_trees: dict[bytes, HoeffdingTreeClassifier] = defaultdict(
    lambda: HoeffdingTreeClassifier(nominal_attributes=["shift", "line"])
)


def answer(device: bytes, record: dict[str, Any]) -> dict[str, Any]:
    shares = _trees[device].predict_proba_one(record["features"])
    return {"id": record["id"], "label": max(shares, key=shares.__getitem__) if shares else None, "shares": shares}


def learn(device: bytes, features: dict[str, Any], label: str) -> None:
    _trees[device].learn_one(features, label)
