"""The register of classes, as part of another format's frame."""

import dataclasses
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..learning.fleet.classes import MAX_CANDIDATES, MAX_CLASSES, Classes, Usage
from .frames import Frame
from .models import read_classes

MAX_GENERATION = 2**31 - 2**20  # A device's block keeps it in 31 bits.
_USAGE_FIELDS = [field.name for field in dataclasses.fields(Usage)]


def register_fields(classes: Classes) -> dict[str, Any]:
    return {"classes": classes.names, "sole_sender": classes.sole_sender}


def register_arrays(classes: Classes) -> dict[str, NDArray[np.int64]]:
    """`usage` has a row for each class, and then for each candidate."""
    usage = list(map(operator.attrgetter(*_USAGE_FIELDS), (*classes.usage, *classes.candidates.values())))
    return {
        "usage": np.array(usage, np.int64).reshape(-1, len(_USAGE_FIELDS)),
        "candidates": np.array(list(classes.candidates), np.int64),
    }


def read_register(frame: Frame, exact_labels: bool) -> Classes:
    names, hashes = read_classes(frame, MAX_CLASSES), frame.array("candidates", np.int64, None).tolist()
    rows = frame.array("usage", np.int64, len(names) + len(hashes), len(_USAGE_FIELDS), least=0, most=2**53)
    usage = [Usage(*row) for row in rows.tolist()]
    valid = len(hashes) <= MAX_CANDIDATES and all(each.generation <= MAX_GENERATION for each in usage)
    frame.require(valid, "its classes do not match")
    candidates = dict(zip(hashes, usage[len(names) :], strict=True))
    return Classes(exact_labels, dict(zip(names, usage, strict=False)), candidates, frame.field("sole_sender", int))
