"""The fleet learner's state: one frame, cut into rows that a topic can hold."""

from collections.abc import Mapping

import numpy as np

from ..errors import CorruptError
from ..learning.ensemble.rollback import CHECKPOINT_FIELDS, MAX_CHECKPOINTS, Checkpoints
from ..learning.ensemble.stacking import MAX_WEIGHT
from ..learning.features.quantiles import MAX_RANKED_NUMBERS, MAX_SEEN, RESERVOIR_VALUES
from ..learning.features.vocabulary import Vocabulary
from ..learning.fleet.admission import AGREEMENT_NUMBERS, BUCKETS
from ..learning.fleet.classes import MAX_CLASSES
from ..learning.fleet.learner import FleetLearner
from ..learning.models import softmax as linear
from ..learning.models.fleet_linear import EXPERT_NOISE, LINEAR, LINEAR_MODELS, MAX_INPUTS, NOISE, REGRESSIONS
from ..learning.models.lda import Moments
from ..learning.models.prototypes import MAX_CENTROIDS
from ..learning.options import LearningOptions
from .chunks import is_count
from .classes import read_register, register_arrays, register_fields
from .frames import Frame
from .models import (
    MAX_COUNT,
    by_model,
    prefixed,
    read_centroids,
    read_keys,
    read_quantiles,
    read_stacking,
    stacking_arrays,
)
from .revised import RevisedFormat

LEARNER = RevisedFormat("the fleet learner's state", b"CSle", 2, compressed=True)
_ROW_BYTES = 1 << 20
_REGRESSIONS = LINEAR_MODELS[:REGRESSIONS]


def dump_learner(learner: FleetLearner) -> dict[bytes, bytes]:
    samples, inputs = learner.samples, learner.inputs
    data = LEARNER.pack(
        register_fields(learner.classes)
        | {"learned": learner.learned, "reopened_at": learner.reopened_at, "models": _REGRESSIONS},
        **register_arrays(learner.classes),
        counts=learner.counts,
        numbered_at=learner.numbered_at,
        covariance=learner.stacker.covariance,
        checkpoint_counts=learner.stacker.checkpoints.counts,
        checkpoint_weights=learner.stacker.checkpoints.weights,
        taken=learner.taken,
        edges=learner.agreement,
        **stacking_arrays(learner.stacker.publish()),
        **prefixed("scale", learner.quantiles),
        **prefixed("centroid", learner.centroids),
        **prefixed("moment", learner.moments),
        **{f"sample_{name}": a for name, a in ({"keys": samples.keys, "uses": samples.uses} | samples.arrays).items()},
        **{f"input_{name}": a for name, a in ({"keys": inputs.keys, "uses": inputs.uses} | inputs.arrays).items()},
    )
    return {b"%03d" % (at // _ROW_BYTES): data[at : at + _ROW_BYTES] for at in range(0, len(data), _ROW_BYTES)}


def load_learner(rows: Mapping[bytes, bytes], options: LearningOptions) -> FleetLearner:
    """From the rows of one dump, and no others. With none, a new learner. Its log is loaded separately."""
    learner = FleetLearner(options)
    if not rows:
        return learner
    frame = LEARNER.unpack(b"".join(rows[key] for key in sorted(rows)))
    learner.classes = read_register(frame, options.exact_labels)
    learner.log.end, learner.reopened_at = frame.field("learned", int), frame.field("reopened_at", int)
    learner.counts = frame.array("counts", np.float32, None, least=0, most=MAX_COUNT)
    classes = len(learner.counts)
    learner.quantiles, learner.centroids = read_quantiles(frame), read_centroids(frame, classes)
    if (
        classes > len(learner.classes.names)
        or not is_count(learner.learned)
        or len(learner.centroids.counts) != MAX_CENTROIDS
    ):
        raise CorruptError(f"{LEARNER.name} is corrupt: its parts do not match")
    learner.classes.prefer(np.pad(learner.counts, (0, len(learner.classes.names) - classes)).tolist())
    learner.numbered_at = frame.array("numbered_at", np.int64, MAX_CLASSES, least=0)
    inputs = len((stacking := read_stacking(frame)).input_ids)
    covariance = frame.array("covariance", np.float64, inputs, inputs, least=-1, most=1)
    learner.stacker.restore(stacking, covariance, _read_checkpoints(frame, inputs), learner.learned)
    learner.taken = frame.array("taken", np.float32, BUCKETS, least=0, most=MAX_COUNT)
    learner.agreement = frame.array("edges", np.float32, AGREEMENT_NUMBERS, least=-1e4, most=1e4)
    learner.samples, learner.inputs = _read_samples(frame), _read_inputs(frame, classes)
    learner.moments = _read_moments(frame, classes)
    return learner


def _read_checkpoints(frame: Frame, inputs: int) -> Checkpoints:
    counts = frame.array("checkpoint_counts", np.int64, None, CHECKPOINT_FIELDS, least=0, most=2**53)
    frame.require(len(counts) <= MAX_CHECKPOINTS, "it has too many checkpoints")
    weights = frame.array("checkpoint_weights", np.float32, len(counts), inputs, least=-MAX_WEIGHT, most=MAX_WEIGHT)
    return Checkpoints(counts, weights)


def _read_moments(frame: Frame, classes: int) -> Moments:
    size = len(keys := read_keys(frame, "moment_keys", linear.MAX_DIMENSIONS))
    return Moments(
        keys,
        frame.array("moment_counts", np.float64, classes, least=0, most=MAX_COUNT),
        frame.array("moment_sums", np.float64, size, classes, least=-MAX_COUNT, most=MAX_COUNT),
        frame.array("moment_products", np.float64, size, size, least=-MAX_COUNT, most=MAX_COUNT),
    )


def _read_samples(frame: Frame) -> Vocabulary:
    size = len(keys := read_keys(frame, "sample_keys", MAX_RANKED_NUMBERS))
    return Vocabulary(
        keys,
        frame.array("sample_uses", np.float32, size, least=0, most=MAX_COUNT),
        values=frame.array("sample_values", np.float64, size, RESERVOIR_VALUES),
        counts=frame.array("sample_counts", np.int32, size, 2, least=0, most=MAX_SEEN),
        ranges=frame.array("sample_ranges", np.float64, size, 2),
    )


def _read_inputs(frame: Frame, classes: int) -> Vocabulary:
    size, most = len(keys := read_keys(frame, "input_keys", MAX_INPUTS)), linear.MAX_WEIGHT
    cells = frame.array("input_cells", np.float32, size, None, classes, 2, least=-most, most=most)
    counts = frame.array("input_counts", np.float32, size, None, classes, least=0, most=MAX_COUNT)
    cells, counts = by_model(frame, cells, _REGRESSIONS), by_model(frame, counts, _REGRESSIONS)
    certainty = cells[..., linear.CERTAINTY]
    valid = ((certainty >= 0) & (certainty < EXPERT_NOISE.variance)).all()
    frame.require(valid and (certainty[:, LINEAR] < NOISE.variance).all(), "a variance is out of range")
    uses = frame.array("input_uses", np.float32, size, least=0, most=MAX_COUNT)
    return Vocabulary(keys, uses, cells=cells, counts=counts)
