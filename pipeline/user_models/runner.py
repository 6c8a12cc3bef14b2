"""The process that runs one ONNX model: the only place where ONNX Runtime is imported.

Its first request is the model, and each later one a table. Both they and the replies are frames, on the socket whose
descriptor is its argument. SIGALRM ends it at a deadline, even inside an operator.
"""

import contextlib
import resource
import signal
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from ...serializers.frames import Frame, read_frame, write_frame
from .graph import Graph, Input, UnfitError

MAX_MEMORY_BYTES, MAX_LOAD_SECONDS, MAX_BATCH_SECONDS, MAX_RECORD_SECONDS = 2 << 30, 20, 10, 0.001
_TRIAL_RECORDS = 256


class Session:
    def __init__(self, request: Frame) -> None:
        graph, options = Graph(request.arrays["onnx"].tobytes()), onnxruntime.SessionOptions()
        self.features = graph.name_features(request.fields["features"])
        self.classes = graph.name_classes(request.fields["classes"])
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._inputs, self._output = graph.inputs, graph.output
        self._session = onnxruntime.InferenceSession(graph.serialize(), options, providers=["CPUExecutionProvider"])
        self._try()

    def _try(self) -> None:
        numbers = np.random.default_rng(0).uniform(0, 2, (_TRIAL_RECORDS, len(self.features)))
        feeds = self._feeds(numbers, {})[0]
        self._run({name: columns[:1] for name, columns in feeds.items()})
        began = time.process_time()
        probabilities = self._run(feeds)
        if (seconds := (time.process_time() - began) / _TRIAL_RECORDS) > MAX_RECORD_SECONDS:
            raise UnfitError(f"it takes {1000 * seconds:.1f} ms a record, and may take {1000 * MAX_RECORD_SECONDS:g}")
        finite = probabilities[np.isfinite(probabilities).all(axis=1)]
        if not len(finite) or finite.min() < -1e-4 or np.abs(finite.sum(axis=1) - 1).max() > 0.01:
            raise UnfitError("its output is not probabilities; end it with a softmax, or calibrate it")

    def predict(self, numbers: NDArray[np.float64], texts: dict[int, list[str | None]]) -> NDArray[np.float32]:
        """A record that the model cannot take gets zeros."""
        (feeds, usable), probabilities = self._feeds(numbers, texts), np.zeros((len(numbers), len(self.classes)), "f4")
        try:
            probabilities[:] = self._run(feeds)
        except Exception:  # ONNX Runtime's errors have no common base.
            for row in range(len(numbers)):
                with contextlib.suppress(Exception):
                    probabilities[row] = self._run({name: columns[row : row + 1] for name, columns in feeds.items()})
        probabilities[~usable] = 0
        probabilities[(probabilities < 0) & (probabilities > -1e-4)] = 0  # Rounding, in 1 - p.
        return probabilities

    def _feeds(self, numbers: NDArray[np.float64], texts: dict[int, list[str | None]]) -> tuple[dict[str, Any], Any]:
        """Also returns which records have all that they must: an input of whole numbers has no missing value."""
        feeds, usable, first = {}, np.ones(len(numbers), np.bool_), 0
        for each in self._inputs:
            places, first = range(first, first + each.width), first + each.width
            columns = np.column_stack([_column(each, numbers[:, at], texts.get(at)) for at in places])
            if each.dtype.kind in "iub":
                usable &= np.isfinite(columns).all(axis=1)
            feeds[each.name] = columns.astype(each.dtype).reshape(len(numbers), *[each.width] * (each.rank - 1))
        return feeds, usable

    def _run(self, feeds: dict[str, Any]) -> NDArray[np.float32]:
        count = len(next(iter(feeds.values())))
        if count > 1 and any(each.one_record for each in self._inputs):
            rows = ({name: columns[row : row + 1] for name, columns in feeds.items()} for row in range(count))
            return np.concatenate(list(map(self._run, rows)))
        output = np.asarray(self._session.run([self._output], feeds)[0], np.float32).reshape(count, -1)
        if output.shape[1] == 1 and len(self.classes) == 2:
            return np.hstack((1 - output, output))
        if output.shape[1] != len(self.classes):
            raise UnfitError(f"it gives {output.shape[1]} probabilities, but {len(self.classes)} classes are named")
        return output


def _column(input: Input, numbers: NDArray[np.float64], texts: list[str | None] | None) -> NDArray[Any]:
    """One feature, as numbers or as strings."""
    if input.dtype.kind != "O" and not texts:
        return numbers
    cells = zip(numbers.tolist(), texts or [None] * len(numbers), strict=True)
    if input.dtype.kind == "O":
        return np.array([text or (f"{number:.15g}" if number == number else "") for number, text in cells], object)
    return np.array([float(text) if text and text.isdecimal() else number for number, text in cells])


def main() -> None:
    pipe, session = Connection(int(sys.argv[1])), None
    for limit, most in (resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, MAX_MEMORY_BYTES):
        with contextlib.suppress(ValueError, OSError):  # It is already lower, or this system has no such limit.
            resource.setrlimit(limit, (most, most))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while True:
        request = read_frame("a request", pipe.recv_bytes())
        signal.alarm(MAX_BATCH_SECONDS if session else MAX_LOAD_SECONDS)
        try:
            if session:
                probabilities = session.predict(request.arrays["numbers"], dict(request.fields["texts"]))
                reply = write_frame({}, probabilities=probabilities)
            else:
                session = Session(request)
                reply = write_frame({"features": session.features, "classes": session.classes})
        except Exception as error:
            told = " ".join(str(error).split())[:400]
            reply = write_frame({"error": told if isinstance(error, UnfitError) else f"ONNX Runtime says: {told!r}"})
        signal.alarm(0)
        pipe.send_bytes(reply)


if __name__ == "__main__":
    main()
