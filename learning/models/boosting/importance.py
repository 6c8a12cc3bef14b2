"""Which features the fleet's boosted trees rely on."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ...history.derived import RECORD_FEATURES
from ...history.explain import derived_name
from .columns import FIRST_DERIVED, FIRST_OF_RECORD, OWN, split_keys
from .model import BoostedTrees


class Importance(NamedTuple):
    feature: str  # A field, which stands for all of its categories too, or a derived feature.
    field: str  # The record's own field that it comes from; empty if it comes from them all, or from the time.
    share: float  # Of the trees' gain in training.


def importances(models: Iterable[object]) -> list[Importance]:
    """The greatest first, with each of the boosted models among these counting the same."""
    boosted = [model for model in models if isinstance(model, BoostedTrees) and model.gains.sum() > 0]
    shares = defaultdict[tuple[str, str], float](float)
    for model in boosted:
        sources, gains = split_keys(model.columns.keys)[0].tolist(), (model.gains / model.gains.sum()).tolist()
        for source, field, gain in zip(sources, model.fields, gains, strict=True):
            shares[_name(source, field or "?"), field] += gain / len(boosted)
    return _ranked(shares)


def by_field(found: Iterable[Importance]) -> list[Importance]:
    """Each field together with what is derived from it. Features of no one field stay as they are."""
    shares = defaultdict[tuple[str, str], float](float)
    for feature, field, share in found:
        shares[field or feature, field] += share
    return _ranked(shares)


def _ranked(shares: dict[tuple[str, str], float]) -> list[Importance]:
    return sorted((Importance(*key, share) for key, share in shares.items()), key=lambda each: -each.share)


def _name(source: int, field: str) -> str:
    if source >= FIRST_OF_RECORD:
        return RECORD_FEATURES[source - FIRST_OF_RECORD]
    return field if source == OWN else derived_name(field, source - FIRST_DERIVED)
