"""A share of a worker's processor time, for work that must not hold up its records."""

import time


class TimeBudget:
    """A token bucket of seconds. The partitions of a worker share one thread, and so one budget."""

    def __init__(self, share: float, burst_seconds: float) -> None:
        self._share, self._burst_seconds = share, burst_seconds
        self.seconds, self._filled_at = burst_seconds, time.monotonic()

    def has_room(self) -> bool:
        now = time.monotonic()
        self.seconds = min(self.seconds + self._share * (now - self._filled_at), self._burst_seconds)
        self._filled_at = now
        return self.seconds > 0

    def spend(self, seconds: float) -> None:
        self.seconds -= seconds
