"""The examples topic: labelled records, many to a message."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import orjson

from ..errors import CorruptError
from ..learning.features.hashing import Features
from ..learning.fleet.learner import Example
from ..learning.fleet.training_context import MAX_CONTEXT_BYTES
from .messages import dump_features
from .revised import RevisedFormat

EXAMPLES = RevisedFormat("a message of examples", b"CSex", 2)
_MESSAGE_BYTES, _MESSAGE_EXAMPLES = 900_000, 250


class EncodedExample(NamedTuple):
    """An example with its features as JSON, in which form it waits for a checkpoint."""

    device: str
    features: bytes
    label: str | None
    training_context: bytes
    record: int
    previous: str | None

    @classmethod
    def of(
        cls,
        device: str,
        features: Features,
        label: str | None,
        training_context: bytes,
        record: int = 0,
        previous: str | None = None,
    ) -> Self:
        # A copy, since orjson's own buffer takes kilobytes however little it holds.
        return cls(device, bytes(memoryview(dump_features(features))), label, training_context, record, previous)


def dump_examples(examples: Sequence[EncodedExample]) -> list[bytes]:
    parts = (examples[at : at + _MESSAGE_EXAMPLES] for at in range(0, len(examples), _MESSAGE_EXAMPLES))
    return [message for part in parts for message in _dump(part)]


def _dump(examples: Sequence[EncodedExample]) -> list[bytes]:
    devices, features, labels, contexts, records, previous = zip(*examples, strict=True)
    message = EXAMPLES.pack(
        {"devices": devices, "labels": labels, "previous": previous},
        records=np.array(records, np.int64),
        features=np.frombuffer(b"[%b]" % b",".join(features), np.uint8),
        hint_sizes=np.array([len(training_context) for training_context in contexts], np.uint16),
        hints=np.frombuffer(b"".join(contexts), np.uint8),
    )
    if len(message) <= _MESSAGE_BYTES or len(examples) == 1:
        return [message]
    return _dump(examples[: len(examples) // 2]) + _dump(examples[len(examples) // 2 :])


def load_examples(data: bytes) -> list[Example]:
    frame = EXAMPLES.unpack(data)
    devices, labels, previous = frame.texts("devices"), frame.field("labels", list), frame.field("previous", list)
    frame.require({*map(type, labels + previous)} <= {str, type(None)}, "its labels are not text")
    contexts, records = (
        frame.array("hints", np.uint8, None).tobytes(),
        frame.array("records", np.int64, len(devices), least=0),
    )
    ends = frame.array("hint_sizes", np.uint16, len(devices), most=MAX_CONTEXT_BYTES).cumsum(dtype=np.int64).tolist()
    try:
        features = orjson.loads(frame.array("features", np.uint8, None).data)
        frame.require(type(features) is list and {*map(type, features)} <= {dict}, "its features are not objects")
    except orjson.JSONDecodeError as error:
        raise CorruptError(f"{EXAMPLES.name} is corrupt: {error}") from None
    frame.require(
        len(features) == len(labels) == len(previous) == len(devices) and [0, *ends][-1] == len(contexts),
        "its parts do not match",
    )
    cut = [contexts[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    return list(map(Example, devices, features, labels, cut, records.tolist(), previous))
