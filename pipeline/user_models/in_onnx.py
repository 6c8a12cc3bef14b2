"""A user's ONNX model. It runs in a process of its own, so that no crash, hang or huge tensor can stop a worker."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
import weakref
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...learning.compiled.arrays import Floats
from ...serializers.frames import Frame, read_frame, write_frame
from ...serializers.user_models import OnnxFile
from .base import ModelError, Table, UserModel

# After each failure the model rests four times as long, so one that always hangs costs less and less.
_FIRST_REST_SECONDS, _MAX_REST_SECONDS = 10.0, 86_400.0


class Sandbox:
    """The process, from `runner.py`. It keeps its own deadlines, and ends when this object does."""

    def __init__(self, file: OnnxFile) -> None:
        """Check the model and load it. Features or classes that are not given are taken from it, if it has them."""
        self._pipe, theirs = multiprocessing.Pipe()
        variables = {name: text for name, text in os.environ.items() if not name.startswith("COLLSTREAM_")}
        # ONNX Runtime's official builds report to Microsoft unless they are told not to.
        variables |= {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
        command = sys.executable, "-P", "-m", f"{__package__}.runner", str(theirs.fileno())
        quiet: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with theirs:
            try:
                self._process = subprocess.Popen(
                    command, env=variables, pass_fds=[theirs.fileno()], start_new_session=True, **quiet
                )
            except OSError as error:
                raise ModelError(f"its process cannot start: {error.strerror}") from None
        self.close = weakref.finalize(self, _end, self._process, self._pipe)
        reply = self.ask({"features": file.features, "classes": file.classes}, onnx=np.frombuffer(file.onnx, np.uint8))
        self.file = OnnxFile(file.onnx, reply.texts("features"), reply.texts("classes"))

    def ask(self, fields: dict[str, Any], **arrays: NDArray[Any]) -> Frame:
        try:
            self._pipe.send_bytes(write_frame(fields, **arrays))
            reply = read_frame("a model's reply", self._pipe.recv_bytes())
        except (EOFError, OSError):
            self.close()
            late = self._process.returncode == -signal.SIGALRM
            raise ModelError("it took too long" if late else "it crashed, or ran out of memory") from None
        except BaseException:  # After Ctrl-C, the next reply would be to this question.
            self.close()
            raise
        if "error" in reply.fields:
            raise ModelError(reply.fields["error"])
        return reply


def _end(process: subprocess.Popen[Any], pipe: Connection) -> None:
    pipe.close()
    process.kill()
    process.wait()


class OnnxModel(UserModel):
    """Its process starts with the first record, so reading the models topic runs nothing."""

    def __init__(self, name: str, file: OnnxFile, sandbox: Sandbox | None = None) -> None:
        super().__init__(name, file.features, file.classes)
        self.file, self.nbytes, self._sandbox = file, len(file.onnx), sandbox
        self._rests_until, self._rest_seconds = 0.0, _FIRST_REST_SECONDS

    def run(self, table: Table) -> Floats:
        shape = len(table.numbers), len(self.classes)
        if time.monotonic() < self._rests_until:
            return np.zeros(shape, np.float32)
        try:
            self._sandbox = self._sandbox or Sandbox(self.file)
            reply = self._sandbox.ask({"texts": list(table.texts.items())}, numbers=table.numbers)
        except ModelError:
            self._sandbox, self._rests_until = None, time.monotonic() + self._rest_seconds
            self._rest_seconds = min(4 * self._rest_seconds, _MAX_REST_SECONDS)
            raise
        return reply.arrays["probabilities"]
