"""The structs that the event loop reads and writes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Flags, Floats, Indices
from ..device.update import PeerTrial, RunningMean
from ..ensemble.decision import ClassCounts
from ..ensemble.stacking import Levels
from ..ensemble.weighting import Weighing
from ..features.encoding import Regions
from ..features.quantiles import Sparse

# In place of a class's number. A repeat is predicted, and changes nothing.
PREDICT, NO_CLASS, REPEAT = -1, -2, -3


class Events(NamedTuple):
    """A batch. Each event is a record to predict, or a record with a label to learn."""

    slots: NDArray[np.int32]
    labels: NDArray[np.int32]  # NO_CLASS for a withdrawal, or a label that was not admitted.
    previous: NDArray[np.int32]  # The class that a label takes back.
    tags: NDArray[np.int32]  # Of labelled records.
    windowed: Flags
    inputs: Sparse
    regions: Regions
    shared: Floats  # [event, source, class]: the shared models' predictions.


class EventResults(NamedTuple):
    """What the loop finds, with a row for each event."""

    probabilities: Floats
    answers: NDArray[np.int32]
    # The model with the most weight: one of the registry's, or after those a peer in the order of `Peers`; or -1.
    models: NDArray[np.int32]
    drift: Flags  # Of a prediction, whether its device is flagged. Of a label, whether it raised the flag.
    meta_features: NDArray[np.int8]  # [event, class, input]
    responsibilities: Floats
    unnamed: Flags  # For each of `Events.regions.keys`.


class LoopState(NamedTuple):
    """The settings, what the devices of a partition have in common, and scratch."""

    grid: bool
    balanced: bool
    has_fleet: bool
    thresholds: Floats  # [class]; 0 for none.
    stacking: Levels
    class_counts: ClassCounts
    mean_loss: RunningMean
    weighing: Weighing
    trial: PeerTrial
    rows: Indices  # Scratch for a device's inputs.
