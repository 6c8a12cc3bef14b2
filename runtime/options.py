"""A worker's own settings."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..settings import Settings, setting

# Path.expanduser would raise for a user id that has no home.
_DATA_DIR = Path("/", os.path.expanduser("~/.local/share/collstream"))  # noqa: PTH111
# The least checkpoint periods from one checkpoint to a timed one, which waits for its turn in the period after that.
# A backlog changes the same devices again and again, so saving them less often clears it sooner.
MIN_GAP_PERIODS, BACKLOG_GAP_PERIODS = 0.5, 1.5


@dataclass(frozen=True)
class WorkerOptions(Settings):
    """The worker."""

    data_dir: Path = setting(  # noqa: RUF009
        _DATA_DIR, "where local copies of the state are kept; workers may share it"
    )
    checkpoint_seconds: float = setting(
        5.0, "how often state, chunks and models are committed; half as often under a backlog", least=0.1, most=600
    )
    session_seconds: float = setting(30.0, "how long a dead worker's partitions wait for it", least=6, most=1800)
    stall_seconds: float = setting(120.0, "how long a worker may make no progress before /healthz fails", least=1)
    http_host: str = setting("127.0.0.1", "the address that serves /metrics, /healthz and /readyz")
    http_port: int = setting(9464, "its port", least=0, most=65535)
