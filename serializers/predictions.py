"""The messages of the predictions topic."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from .packets import Source

# A record's id, source and offset.
Question = tuple[str | int | None, Source, int]


def dump_predictions(
    questions: Iterable[Question],
    labels: Iterable[str | None],
    classes: Sequence[str],
    probabilities: NDArray[np.float32],
    models: Iterable[str],
    drift: Iterable[bool],
) -> list[bytes]:
    """A class whose probability is exactly 0 was not yet known, and is left out."""
    rows = probabilities.astype(np.float64).round(6).tolist()
    shares: list[dict[str, Any]] = [dict(zip(classes, row)) for row in rows]  # noqa: B905
    for row, column in np.argwhere(probabilities == 0).tolist():
        del shares[row][classes[column]]
    predictions = [
        {
            "id": id_,
            "label": label,
            "probabilities": share,
            "model": model if label is not None else None,
            "drift": drifting,
            "topic": source[0],
            "partition": source[1],
            "offset": offset,
        }
        for (id_, source, offset), label, share, model, drifting in zip(
            questions, labels, shares, models, drift, strict=True
        )
    ]
    # One call for all: each of orjson's results holds kilobytes. Inside a string those quotes would be escaped.
    return orjson.dumps(predictions)[1:-1].replace(b'},{"id":', b'}\n{"id":').split(b"\n")
