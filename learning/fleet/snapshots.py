"""What travels on the models topic. It holds parameters, never records."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..compiled.sorted_map import Keys
from ..features.quantiles import Quantiles, Sparse
from ..models.fleet_linear import POOLED, predict_pooled
from ..models.forest import Forest
from ..models.prototypes import Centroids, predict_centroids
from ..models.softmax import Floats
from .classes import device_id


@dataclass(frozen=True, eq=False)
class FleetSnapshot:
    """What the fleet learner knows."""

    classes: list[str]
    counts: Floats  # 0 for a class that is kept from other devices.
    scales: Quantiles
    keys: Keys
    weights: NDArray[np.int16]  # [key, pooled model, class]
    centroids: Centroids
    calibration: Floats

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.keys, self.weights, *self.scales, *self.centroids))

    def predict_pooled(self, inputs: Sparse) -> Floats:
        """[record, pooled model, class]"""
        records, classes = len(inputs.starts) - 1, len(self.classes)
        answers = np.zeros((records, POOLED * classes), np.float32)
        weights = self.weights.reshape(len(self.keys), POOLED * classes)
        predict_pooled(self.keys, weights, np.log(self.counts + 1), *inputs, answers)
        return answers.reshape(records, POOLED, classes)

    def predict_centroids(self, inputs: Sparse) -> Floats:
        """[record, class], in proportion to the probabilities."""
        answers = np.zeros((len(inputs.starts) - 1, len(self.classes)), np.float32)
        point, distances = (np.empty(size, np.float32) for size in self.centroids.centres.shape)
        predict_centroids(self.centroids, *inputs, point, distances, answers)
        return answers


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
    def place(self) -> tuple[int, ...]:
        """Where a kernel finds it: the addresses of its keys and cells, and their shape."""
        return self.keys.ctypes.data, self.cells.ctypes.data, *self.cells.shape


@dataclass(frozen=True)
class Shared:
    """Replaced whole on any change. Peers are keyed by their slot on the topic."""

    fleet: FleetSnapshot | None = None
    forest: Forest | None = None
    peers: Mapping[str, PeerModel] = field(default_factory=dict)
