"""Local folders. Each serves one worker at a time."""

import fcntl
import itertools
import os
import shutil
import time
from pathlib import Path

from ..errors import CollstreamError


def claim_folder(parent: Path, role: str) -> Path:
    """Lock the first folder ROLE-N that no other worker has, for as long as this process lives."""
    for number in itertools.count():
        folder = parent / f"{role}-{number}"
        try:
            parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(exist_ok=True)
            lock = os.open(folder / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise CollstreamError(f"cannot keep state in {parent} (COLLSTREAM_DATA_DIR): {error.strerror}") from None
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
        else:
            return folder.resolve()
    raise AssertionError


def remove_if_unused(folder: Path, seconds: float) -> None:
    if folder.exists() and all(path.stat().st_mtime < time.time() - seconds for path in folder.iterdir()):
        shutil.rmtree(folder)
