"""Checks an ONNX graph, and finds its inputs, its probabilities and what it calls its classes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from ...errors import quoted

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT16)


class UnfitError(Exception):
    """Why a model cannot be used."""


class Input(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    rank: int
    width: int  # Its columns, or 0 if it does not say.
    one_record: bool  # It was exported for batches of one.


class Graph:
    def __init__(self, data: bytes) -> None:
        try:
            self._model = onnx.load_model_from_string(data)
        except DecodeError:
            raise UnfitError("it is not an ONNX file") from None
        graph = self._model.graph
        if not graph.node:
            raise UnfitError("it is not an ONNX file, or has no operators")
        for part in _parts(self._model):
            _check(part)
        constants = {tensor.name for tensor in graph.initializer}
        self.inputs = [_input(value) for value in graph.input if value.name not in constants]
        self._labels, self.output = _labels(graph), _expose_probabilities(graph)
        for node in graph.node:
            for attribute in node.attribute:
                if (node.op_type, attribute.name) == ("OneHotEncoder", "zeros"):
                    attribute.i = 1  # A new category is then all zeros, and no error.

    def serialize(self) -> bytes:
        return self._model.SerializeToString()

    def name_features(self, given: list[str]) -> list[str]:
        """In the order of the input columns. Inputs of one column each go by their own names, if those are given."""
        own = [each.name for each in self.inputs]
        if len(own) > 1 and all(each.width <= 1 for each in self.inputs) and sorted(given or own) == sorted(own):
            given = own
        if not given:
            raise UnfitError("it does not name its features, so list them in the order of its columns with --features")
        self.inputs = [each._replace(width=each.width or (1 if len(own) > 1 else len(given))) for each in self.inputs]
        if (width := sum(each.width for each in self.inputs)) != len(given):
            raise UnfitError(f"it takes {width} features, but {len(given)} are named")
        return given

    def name_classes(self, given: list[str]) -> list[str]:
        """In the order of the output columns. The model's own order holds wherever it has the same names."""
        own = [label.casefold() for label in self._labels]
        by_key = {name.casefold(): name for name in given}
        if not given and not own:
            raise UnfitError("it does not name its classes, so list them in the order of its columns with --classes")
        if not given or sorted(given) == sorted(self._labels):
            return self._labels
        if sorted(by_key) == sorted(own):
            return [by_key[key] for key in own]
        if any(key in by_key and key != name.casefold() for key, name in zip(own, given, strict=False)):
            raise UnfitError(f"its classes are {', '.join(map(quoted, self._labels[:10]))}; name them in that order")
        return given


def _parts(message: Message) -> Iterator[Message]:
    """A message and all those within it, subgraphs included."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _parts(inner)


def _check(part: Message) -> None:
    if isinstance(part, onnx.NodeProto) and part.domain not in _DOMAINS:
        raise UnfitError(f"it has the custom operator {quoted(f'{part.domain}.{part.op_type}')}")
    if isinstance(part, onnx.NodeProto) and part.op_type == "Loop":
        raise UnfitError("it has a Loop, which need never end")
    if isinstance(part, onnx.FunctionProto):
        raise UnfitError(f"it has the custom function {quoted(part.name)}; inline it with onnx.inliner")
    if isinstance(part, onnx.TensorProto) and (part.data_location == part.EXTERNAL or part.external_data):
        raise UnfitError("it has external data; save it as one file")


def _input(value: onnx.ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    sizes = [dimension.dim_value for dimension in tensor.shape.dim]
    if not tensor.elem_type or len(sizes) not in (1, 2):
        raise UnfitError(f"its input {quoted(value.name)} is not a table of records by features")
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return Input(value.name, dtype, len(sizes), max(sizes[1], 0) if sizes[1:] else 1, sizes[0] == 1)


def _labels(graph: onnx.GraphProto) -> list[str]:
    """The classes as scikit-learn's and LightGBM's converters record them, or none."""
    attributes = [each for node in graph.node for each in node.attribute if each.name.startswith("classlabels_")]
    found: list[Any] = [list(each.strings or each.ints) for each in attributes]
    found += [onnx.numpy_helper.to_array(each).ravel().tolist() for each in graph.initializer if each.name == "classes"]
    labels = found[-1] if found else []
    return [label.decode(errors="replace") if isinstance(label, bytes) else str(label) for label in labels]


def _expose_probabilities(graph: onnx.GraphProto) -> str:
    """The name of the output that has them. A ZipMap, which would make a dictionary for each record, is passed by."""
    for node in graph.node:
        if node.op_type == "ZipMap":
            if all(each.name != node.input[0] for each in graph.output):
                graph.output.append(onnx.helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, None))
            for place in reversed([at for at, each in enumerate(graph.output) if each.name == node.output[0]]):
                del graph.output[place]
                if not any(node.output[0] in other.input for other in graph.node):
                    graph.node.remove(node)
            return node.input[0]
    if not (outputs := [each.name for each in graph.output if each.type.tensor_type.elem_type in _FLOATS]):
        raise UnfitError("it has no output of probabilities")
    return next((name for name in outputs if "prob" in name.lower()), outputs[-1])
