"""The models of a device's pool. docs/learning.md shows how to add one.

Stored state knows a model by `model_id`, never by its place in this list, so entries may be added, removed and
reordered. This module imports no model, so that reading the settings does not load the compiler.
"""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

FLEET_KEY = "fleet"
# Models under such keys come and go while the workers run, and need no entry here.
USER_PREFIX, MAX_USER_MODELS = "user:", 8
_USER_BIT = 1 << 30


class StackingPrior(NamedTuple):
    """What the stacker believes of an input before it has seen a label.

    The second and third are directions in which fleets differ, and so in which the weights are quick to move together.
    """

    weight: float = 0.2  # About where it ends up on most fleets.
    when_devices_disagree: float = 0.0
    when_labels_run: float = 0.0
    second_level: bool = False  # For a model that reads the device's history.


class ModelSpec(NamedTuple):
    """One model of the pool."""

    name: str
    # The key of the message on the models topic that holds it. None is a model that each device keeps for itself,
    # which `ensemble.pool` computes.
    key: str | None
    stacking: StackingPrior = StackingPrior()


MODELS = [
    ModelSpec("fleet:linear", FLEET_KEY, StackingPrior(0.25, -0.25)),
    ModelSpec("fleet:concepts", None, StackingPrior(0.1, 0.15)),
    ModelSpec("fleet:blend", None, StackingPrior(0.15, 0.1)),
    ModelSpec("fleet:forest", "forest", StackingPrior(0.35, -0.15)),
    ModelSpec("fleet:boost", "boost", StackingPrior(0.275, second_level=True)),
    ModelSpec("fleet:extra", "extra", StackingPrior(0.275, second_level=True)),
    ModelSpec("fleet:anomaly", "anomaly", StackingPrior(0.5, second_level=True)),
    ModelSpec("fleet:bayes", FLEET_KEY, StackingPrior(0.12, -0.12, -0.1)),
    ModelSpec("fleet:discriminant", FLEET_KEY, StackingPrior(0.2, -0.15)),
    ModelSpec("fleet:centroids", FLEET_KEY, StackingPrior(0.08, -0.05)),
    ModelSpec("own:linear", None, StackingPrior(0.05, 0.25)),
    ModelSpec("own:recent", None, StackingPrior(-0.1, -0.2, -0.3)),
    ModelSpec("own:last", None, StackingPrior(0.02, 0, 0.3)),
]
BOOSTED_MODELS, ANOMALY_MODEL = ("fleet:boost", "fleet:extra"), "fleet:anomaly"


def model_names() -> list[str]:
    return [spec.name for spec in MODELS]


def pool_models(published_keys: Iterable[str]) -> list[ModelSpec]:
    """The registered models, and then the users' own among those that the models topic now holds."""
    users = sorted(key for key in published_keys if key.startswith(USER_PREFIX))
    return [*MODELS, *(ModelSpec(key, key) for key in users[:MAX_USER_MODELS])]


def model_id(name: str) -> int:
    """The 31-bit hash by which stored state knows a model, or another input of the stacker."""
    return zlib.crc32(name.encode()) % _USER_BIT + _USER_BIT * name.startswith(USER_PREFIX)


def is_user_model(id_: int) -> bool:
    return id_ >= _USER_BIT


def find_models(stored: Iterable[int], wanted: Iterable[int]) -> list[int]:
    """For each wanted id, its place among the stored ones, or -1."""
    places = {id_: place for place, id_ in enumerate(stored)}
    return [places.get(id_, -1) for id_ in wanted]
