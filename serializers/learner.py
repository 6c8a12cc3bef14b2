"""The fleet learner's state: one frame, cut into rows that a topic can hold."""

from collections.abc import Mapping

import numpy as np

from ..errors import CorruptError
from ..learning.ensemble.stacking import INPUTS
from ..learning.features.quantiles import MAX_SCALES, SAMPLE
from ..learning.features.vocabulary import Vocabulary
from ..learning.fleet.admission import BUCKETS, EDGES
from ..learning.fleet.learner import FleetLearner
from ..learning.models import softmax as linear
from ..learning.models.fleet_linear import EXPERT_VARIANCE, FIRST_EXPERT, MAX_INPUTS, STEPPED, VARIANCE
from ..learning.models.lda import Moments
from ..learning.models.prototypes import MAX_CENTROIDS
from ..learning.options import LearningOptions
from .classes import class_fields, read_register
from .frames import Format, Frame
from .models import MAX_COUNT, prefixed, read_calibration, read_centroids, read_keys, read_scales

LEARNER = Format("the fleet learner's state", b"CSle", 1, compressed=True)
_ROW_BYTES = 1 << 20


def dump_learner(learner: FleetLearner) -> dict[bytes, bytes]:
    samples, inputs = learner.samples, learner.inputs
    data = LEARNER.pack(
        class_fields(learner.classes) | {"learned": learner.learned},
        counts=learner.counts,
        calibration=learner.calibration,
        covariance=learner.covariance,
        taken=learner.taken,
        edges=learner.edges,
        **prefixed("scale", learner.scales),
        **prefixed("centroid", learner.centroids),
        **prefixed("moment", learner.moments),
        **{f"sample_{name}": a for name, a in ({"keys": samples.keys, "uses": samples.uses} | samples.arrays).items()},
        **{f"input_{name}": a for name, a in ({"keys": inputs.keys, "uses": inputs.uses} | inputs.arrays).items()},
    )
    return {b"%03d" % (at // _ROW_BYTES): data[at : at + _ROW_BYTES] for at in range(0, len(data), _ROW_BYTES)}


def load_learner(rows: Mapping[bytes, bytes], options: LearningOptions) -> FleetLearner:
    """From the rows of one dump, and no others. With none, a new learner."""
    learner = FleetLearner(options)
    if not rows:
        return learner
    frame = LEARNER.unpack(b"".join(rows[key] for key in sorted(rows)))
    learner.classes, learner.learned = read_register(frame), frame.field("learned", int)
    learner.counts = frame.array("counts", np.float32, None, least=0, most=MAX_COUNT)
    classes = len(learner.counts)
    learner.scales, learner.centroids = read_scales(frame), read_centroids(frame, classes)
    if classes > len(learner.classes.names) or learner.learned < 0 or len(learner.centroids.counts) != MAX_CENTROIDS:
        raise CorruptError(f"{LEARNER.name} is corrupt: its parts do not match")
    learner.calibration = read_calibration(frame)
    learner.covariance = frame.array("covariance", np.float64, INPUTS, INPUTS, least=-1, most=1)
    learner.taken = frame.array("taken", np.float32, BUCKETS, least=0, most=MAX_COUNT)
    learner.edges = frame.array("edges", np.float32, EDGES, least=-1e4, most=1e4)
    learner.samples, learner.inputs = _read_samples(frame), _read_inputs(frame, classes)
    learner.moments = _read_moments(frame, classes)
    return learner


def _read_moments(frame: Frame, classes: int) -> Moments:
    size = len(keys := read_keys(frame, "moment_keys", linear.MAX_DIMENSIONS))
    return Moments(
        keys,
        frame.array("moment_counts", np.float64, classes, least=0, most=MAX_COUNT),
        frame.array("moment_sums", np.float64, size, classes, least=-MAX_COUNT, most=MAX_COUNT),
        frame.array("moment_products", np.float64, size, size, least=-MAX_COUNT, most=MAX_COUNT),
    )


def _read_samples(frame: Frame) -> Vocabulary:
    size = len(keys := read_keys(frame, "sample_keys", MAX_SCALES))
    return Vocabulary(
        keys,
        frame.array("sample_uses", np.float32, size, least=0, most=MAX_COUNT),
        values=frame.array("sample_values", np.float64, size, SAMPLE),
        counts=frame.array("sample_counts", np.int32, size, 2, least=0, most=1 << 20),
        ranges=frame.array("sample_ranges", np.float64, size, 2),
    )


def _read_inputs(frame: Frame, classes: int) -> Vocabulary:
    size, most = len(keys := read_keys(frame, "input_keys", MAX_INPUTS)), linear.MAX_WEIGHT
    cells = frame.array("input_cells", np.float32, size, STEPPED, classes, 2, least=-most, most=most)
    certainty = cells[..., linear.CERTAINTY]
    sound = (certainty[:, :FIRST_EXPERT] < VARIANCE).all() and ((certainty >= 0) & (certainty < EXPERT_VARIANCE)).all()
    frame.require(sound, "a variance is out of range")
    return Vocabulary(
        keys,
        frame.array("input_uses", np.float32, size, least=0, most=MAX_COUNT),
        cells=cells,
        counts=frame.array("input_counts", np.float32, size, STEPPED, classes, least=0, most=MAX_COUNT),
    )
