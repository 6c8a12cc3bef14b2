"""A user's own model on the models topic: an ONNX file, and what its columns mean."""

import re
from typing import NamedTuple

import numpy as np

from ..errors import CollstreamError, quoted
from ..learning.features.hashing import MAX_FEATURES
from ..learning.fleet.classes import MAX_CLASSES
from ..learning.labels import class_key
from ..learning.models.registry import USER_PREFIX
from .frames import Format
from .messages import MAX_TEXT_CHARACTERS

USER_MODEL = Format("a user's model", b"CSum", 1, compressed=True)
MAX_ONNX_BYTES = USER_MODEL.most_bytes - (4 << 20)
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")


class OnnxFile(NamedTuple):
    onnx: bytes
    features: list[str]  # In the order of its input columns.
    classes: list[str]  # In the order of its output columns.


def user_key(name: object) -> str:
    """The model's key on the topic, and its name in the pool."""
    if not isinstance(name, str) or not _NAME.fullmatch(name := name.removeprefix(USER_PREFIX)):
        raise CollstreamError(f"a model's name is up to 64 letters, digits, dots and dashes, not {quoted(str(name))}")
    return USER_PREFIX + name


def misnamed(features: list[str], classes: list[str]) -> str | None:
    """What is wrong with these as a model's columns."""
    if not 1 <= len(features) <= MAX_FEATURES or not 2 <= len(classes) <= MAX_CLASSES:
        return f"a model has 1 to {MAX_FEATURES:,} features and 2 to {MAX_CLASSES} classes"
    if not all(0 < len(name.strip()) <= MAX_TEXT_CHARACTERS for name in (*features, *classes)):
        return f"the name of a feature or class is empty, or over {MAX_TEXT_CHARACTERS} characters"
    if len(set(features)) < len(features) or len({class_key(name, exact=True) for name in classes}) < len(classes):
        return "a feature or class is named twice"
    return None


def dump_user_model(file: OnnxFile) -> bytes:
    fields = {"features": file.features, "classes": file.classes}
    return USER_MODEL.pack(fields, onnx=np.frombuffer(file.onnx, np.uint8))


def load_user_model(data: bytes) -> OnnxFile:
    """The ONNX file itself is checked where it is run."""
    frame = USER_MODEL.unpack(data)
    features, classes = frame.texts("features"), frame.texts("classes")
    frame.require(not (why := misnamed(features, classes)), why or "")
    return OnnxFile(frame.array("onnx", np.uint8, None).tobytes(), features, classes)
