"""The peers' model: a River Hoeffding tree for each device."""

from typing import Any

from river.tree import HoeffdingTreeClassifier


def new_tree() -> HoeffdingTreeClassifier:
    return HoeffdingTreeClassifier(nominal_attributes=["shift", "line"])


def answer(tree: HoeffdingTreeClassifier, record: dict[str, Any]) -> dict[str, Any]:
    shares = tree.predict_proba_one(record["features"])
    return {"id": record["id"], "label": max(shares, key=shares.__getitem__) if shares else None, "shares": shares}
