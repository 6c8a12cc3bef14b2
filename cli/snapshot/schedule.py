"""Taking a snapshot at intervals, and deleting the old ones."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from ...errors import CollstreamError
from ..display import note

_TIME, _LOOK_SECONDS = "%Y%m%dT%H%M%SZ", 60


def keep_saving(
    folder: Path, name: str, every_seconds: float, keep_seconds: float, save: Callable[[Path], None]
) -> NoReturn:
    """It goes by the files that are there, so a restart neither skips a snapshot nor adds one."""
    folder.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            take_turn(folder, name, every_seconds, keep_seconds, save, time.time())
        except (CollstreamError, OSError) as error:
            note(f"no snapshot was taken, so it will be tried again: {error}")
        time.sleep(min(_LOOK_SECONDS, every_seconds / 2))


def take_turn(
    folder: Path, name: str, every_seconds: float, keep_seconds: float, save: Callable[[Path], None], now: float
) -> None:
    """Old ones are deleted only once there is a new one, so a week of failures does not leave none."""
    taken = _taken(folder, name, r"\.snapshot")
    if not any(now - every_seconds < seconds <= now for seconds in taken.values()):
        for draft in _taken(folder, name, r"\.snapshot\.\w+\.part"):  # Of a process that was killed.
            draft.unlink()
        save(folder / f"{name}-{datetime.fromtimestamp(now, UTC):{_TIME}}.snapshot")
    for path, seconds in taken.items():
        if seconds <= now - max(keep_seconds, every_seconds):
            path.unlink()


def _taken(folder: Path, name: str, ending: str) -> dict[Path, float]:
    """When each was taken, by its name. Any other file is left alone."""
    pattern = re.compile(re.escape(name) + r"-(\d{8}T\d{6}Z)" + ending)
    found = {path: match[1] for path in folder.iterdir() if (match := pattern.fullmatch(path.name))}
    return {path: datetime.fromisoformat(text).timestamp() for path, text in found.items()}
