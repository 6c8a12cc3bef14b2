"""A child process that cannot outlive this one."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


class Child:
    """Logs to a file, and has a session of its own, so that Ctrl-C reaches only its parent. It may be started again."""

    def __init__(self, command: Sequence[str], log: Path, environment: Mapping[str, str] | None = None) -> None:
        self.command, self.log, self.environment = command, log, environment
        self._processes: list[subprocess.Popen[bytes]] = []

    def start(self) -> None:
        self.kill()
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes = [self.process]
        # Even if this process is killed outright, its end of the pipe closes, and the watcher stops the child.
        watch = ["/bin/sh", "-c", f"read _; kill {self.process.pid}; kill -CONT {self.process.pid}"]
        watcher = subprocess.Popen(watch, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
        self._processes.insert(0, watcher)

    @property
    def alive(self) -> bool:
        return bool(self._processes) and self.process.poll() is None

    def stop(self, seconds: float = 30) -> None:
        """Ask it to stop, and kill it if it has not in this time."""
        try:
            if self.alive:
                self.process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        for process in self._processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
        self._processes = []

    def last_words(self) -> str:
        """The end of its log, on one line, and where the rest is."""
        lines = [line for line in self.log.read_text(errors="replace").splitlines() if line[:1].strip()]
        return f"{lines[-1][:300] if lines else 'it said nothing'} (see {self.log})"
