"""What travels on the models topic. It holds parameters, never records."""

import abc
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Floats, Keys
from ..ensemble.stacking import StackingWeights
from ..features.hashing import Features, HashedBatch
from ..features.quantiles import Quantiles, Sparse
from ..history.derived import DerivedBatch
from ..models.fleet_linear import LINEAR_COUNT, predict_linear
from ..models.prototypes import Centroids, Prototypes
from ..models.registry import FLEET_KEY, ModelSpec
from .classes import device_id


class BatchModel(Protocol):
    """A trained model that every device shares, and that predicts a whole batch at once."""

    @property
    def classes(self) -> list[str]: ...

    @property
    def nbytes(self) -> int: ...

    def predict(self, rows: HashedBatch, inputs: Sparse, derived: DerivedBatch, /) -> Floats:
        """[record, class], finite and in proportion to the probabilities. A row of zeros has nothing to say.

        `rows` are the records as they came, `inputs` the same records as the linear models see them, and `derived`
        what they gained from their devices' histories.
        """
        ...


class RecordModel(abc.ABC):
    """A shared model that was trained elsewhere, and so reads fields by name and categories as text."""

    features: list[str]
    classes: list[str]
    nbytes: int

    @abc.abstractmethod
    def predict_records(self, rows: HashedBatch, records: Mapping[int, Features]) -> Floats:
        """As `BatchModel.predict`. `records` are the same rows as they were sent, unless they are made up."""


@dataclass(frozen=True, eq=False)
class FleetSnapshot:
    """What the fleet learner publishes."""

    classes: list[str]
    counts: Floats  # 0 for a class that is kept from other devices.
    quantiles: Quantiles
    keys: Keys
    weights: NDArray[np.int16]  # [key, linear model, class]
    centroids: Centroids
    stacking: StackingWeights

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.keys, self.weights, *self.quantiles, *self.centroids))

    @property
    def offered_classes(self) -> list[str]:
        """The classes that any device may answer."""
        return [name for name, count in zip(self.classes, self.counts.tolist(), strict=True) if count > 0]

    @property
    def batch_models(self) -> dict[str, BatchModel]:
        """Its models apart from the linear ones, by name."""
        return {"fleet:centroids": Prototypes(self.classes, self.centroids)} if self.centroids.centres.size else {}

    def predict_linear(self, inputs: Sparse) -> Floats:
        """[record, linear model, class]"""
        records, classes = len(inputs.starts) - 1, len(self.classes)
        probabilities = np.zeros((records, LINEAR_COUNT * classes), np.float32)
        weights = self.weights.reshape(len(self.keys), LINEAR_COUNT * classes)
        predict_linear(self.keys, weights, np.log(self.counts + 1), inputs, probabilities)
        return probabilities.reshape(records, LINEAR_COUNT, classes)


@dataclass(frozen=True, eq=False)
class PeerModel:
    """One device's linear model. Its first column stands for all the classes that it has not seen."""

    device: str
    classes: list[str]
    keys: Keys
    cells: Floats  # [key, 2 * column], as a device keeps them.

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.cells.nbytes

    @functools.cached_property
    def id(self) -> int:
        return device_id(self.device)

    @functools.cached_property
    def location(self) -> tuple[int, ...]:
        """Where a kernel finds it: the addresses of its keys and cells, and their shape."""
        return self.keys.ctypes.data, self.cells.ctypes.data, *self.cells.shape


@dataclass(frozen=True)
class SharedModels:
    """All that the models topic holds. It is replaced whole on any change. Mappings are by the topic's keys."""

    fleet: FleetSnapshot | None = None
    # Those with a key of their own, as the forest.
    trained: Mapping[str, BatchModel | RecordModel] = field(default_factory=dict)
    peers: Mapping[str, PeerModel] = field(default_factory=dict)

    def batch_model(self, spec: ModelSpec) -> BatchModel | RecordModel | None:
        if spec.key == FLEET_KEY:
            return self.fleet.batch_models.get(spec.name) if self.fleet else None
        return self.trained.get(spec.key) if spec.key else None
