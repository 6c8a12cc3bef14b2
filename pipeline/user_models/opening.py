"""From what a user gives to a model that has been checked."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...errors import RefusedError
from ...serializers.messages import read_label
from ...serializers.user_models import MAX_ONNX_BYTES, OnnxFile, dump_user_model, misnamed, user_key
from ...serializers.values import plain
from ..stages.protocol import MAX_ROW_BYTES
from .base import ModelError, UserModel
from .in_onnx import OnnxModel, Sandbox
from .in_python import PythonModel

Names = str | Iterable[Any] | None


def open_model(name: str, model: Any, features: Names = None, classes: Names = None) -> UserModel:
    """`model` is the path of an ONNX file, or has `predict_proba`. Names in one string are separated by commas."""
    if isinstance(model, str | os.PathLike):
        return open_onnx(name, Path(model), features, classes)
    key = user_key(name)
    if not callable(getattr(model, "predict_proba", None)):
        raise ModelError(f"a model is an ONNX file or has predict_proba, and {type(model).__name__} is neither")
    own_features, own_classes = _listed(getattr(model, "feature_names_in_", None)), _listed(own_labels(model))
    features, classes = _in_order(_listed(features), own_features), _in_order(_listed(classes), own_classes)
    if not features or not classes:
        raise ModelError(f"{key} does not name its {'classes' if features else 'features'}, so list them in order")
    if (width := getattr(model, "n_features_in_", len(features))) != len(features):
        raise ModelError(f"{key} takes {width} features, but {len(features)} are named")
    if own_classes and len(own_classes) != len(classes):
        raise ModelError(f"{key} has {len(own_classes)} classes, but {len(classes)} are named")
    if why := misnamed(features, classes):
        raise ModelError(f"{key} cannot be used: {why}")
    return PythonModel(key, model, features, classes)


def open_onnx(name: str, path: Path, features: Names, classes: Names) -> OnnxModel:
    key = user_key(name)
    try:
        with path.open("rb") as file:
            if len(data := file.read(MAX_ONNX_BYTES + 1)) > MAX_ONNX_BYTES:
                raise ModelError(f"it is over {MAX_ONNX_BYTES >> 20} MiB")
        sandbox = Sandbox(OnnxFile(data, _listed(features), _listed(classes)))
        if why := misnamed(sandbox.file.features, sandbox.file.classes):
            raise ModelError(why)
        if len(dump_user_model(sandbox.file)) > MAX_ROW_BYTES:
            raise ModelError(f"it is over {MAX_ROW_BYTES >> 20} MiB when compressed")
    except ModelError as error:
        raise ModelError(f"{path} cannot be used: {error}") from None
    return OnnxModel(key, sandbox.file, sandbox)


def own_labels(model: Any) -> list[Any]:
    """A Python model's classes, as it has them."""
    return [plain(label) for label in getattr(model, "classes_", ())]


def _listed(names: Names) -> list[str]:
    if isinstance(names, str):
        return [name.strip() for name in names.encode(errors="replace").decode().split(",")]
    try:
        return [read_label(plain(name)) or "" for name in (() if names is None else names)]
    except (RefusedError, TypeError):
        raise ModelError("features and classes are lists of strings, whole numbers or booleans") from None


def _in_order(given: list[str], own: list[str]) -> list[str]:
    return own if not given or sorted(given) == sorted(own) else given
