"""`fleet:anomaly`: a softmax regression on how unusual a record is for its device, over all its numbers.

A fleet's rare labels come from a few incidents, and trees learn those by heart. This model cannot: it has few inputs,
a strong ridge, and no negative weight, so more unusual never means more like the commonest class. It therefore
carries over to a fault on a sensor that has had none.
"""

from dataclasses import dataclass

import numpy as np

from ..compiled.arrays import Floats
from ..features.hashing import HashedBatch
from ..history.derived import SIGNAL_BYTES, SIGNAL_PARTS, DerivedBatch
from ..iusds.weighted_sample import TrainingSet

_RIDGE, _STEPS, _MAX_COMMON_TO_RARE = 0.04, 60, 4.0
_MIN_DEVIATION = 0.03 * SIGNAL_PARTS
MAX_WEIGHT, MAX_BIAS = 10.0, 1e5


@dataclass(frozen=True, eq=False)
class AnomalyModel:
    classes: list[str]
    weights: Floats  # [signal, class]
    biases: Floats

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes + self.biases.nbytes

    def predict(self, _rows: HashedBatch, _inputs: object, derived: DerivedBatch, /) -> Floats:
        """[record, class]. It says nothing of a record with no history of numbers, nor if it has no weights."""
        signals, present = derived.signals()
        present &= self.weights.any()
        return (_odds(self.weights.T @ signals.T + self.biases[:, None]) * present).T


def _odds(logits: Floats) -> Floats:
    """Of [class, record], against the likeliest class."""
    return np.exp(logits - logits.max(axis=0))


def silent_anomaly(classes: list[str]) -> AnomalyModel:
    """A model with nothing to say, to take the place of one that was published."""
    return AnomalyModel(classes, np.zeros((SIGNAL_BYTES, len(classes)), np.float32), np.zeros(len(classes), np.float32))


def train_anomaly(data: TrainingSet) -> AnomalyModel | None:
    """Fit by accelerated projected gradient descent. None if no two classes have a history of numbers."""
    signals, present = DerivedBatch.of(data.derived).signals()
    signals, labels, weights = signals[present], data.labels[present], data.weights[present]
    totals = np.bincount(labels, weights, len(data.classes))
    if np.count_nonzero(totals) < 2:
        return None
    # The commonest class is weighed down, or the ridge would be too strong for a rare one. The biases make up for it.
    common, scales = totals.argmax(), np.ones(len(totals))
    scales[common] = min(1.0, _MAX_COMMON_TO_RARE * (totals.sum() - totals[common]) / totals[common])
    weights = (weights * scales[labels] / (totals @ scales)).astype(np.float32)
    means = weights @ signals
    deviations = np.sqrt(weights @ (signals - means) ** 2) + _MIN_DEVIATION
    inputs = np.vstack([((signals - means) / deviations).T, np.ones(len(signals), np.float32)])
    targets = np.arange(len(totals))[:, None] == labels
    step = 2 / np.linalg.eigvalsh(inputs * weights @ inputs.T)[-1]
    fitted = np.zeros((len(totals), len(inputs)), np.float32)
    fitted[:, -1] = np.log(totals * scales / (totals @ scales) + 1e-9)
    ahead = fitted
    for done in range(_STEPS):
        odds = _odds(ahead @ inputs)
        moved = ahead - step * ((odds / odds.sum(axis=0) - targets) * weights @ inputs.T)
        moved[:, :-1] = moved[:, :-1].clip(0) / (1 + step * _RIDGE)
        moved[common] = fitted[common]
        fitted, ahead = moved, moved + done / (done + 3) * (moved - fitted)
    slopes = (fitted[:, :-1] / deviations).clip(0, MAX_WEIGHT)
    biases = fitted[:, -1] - slopes @ means - np.log(scales)
    return AnomalyModel(data.classes, slopes.T.astype(np.float32), biases.astype(np.float32))
