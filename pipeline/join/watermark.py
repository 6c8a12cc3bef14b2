"""A partition's time, and its place in each source."""

from collections import defaultdict

from ...serializers.packets import MAX_TIME_MS, Heartbeat
from ...serializers.progress import Position, dump_progress, load_progress
from ..devices.rows import PROGRESS_KEY
from ..stages.protocol import KeyValueStore


class Watermark:
    """Waits run on Kafka's timestamps, or a backlog would lose its labels.

    The time is the earliest that any source has reached, and stands still until every source has reported.
    """

    def __init__(self, table: KeyValueStore) -> None:
        self._table = table
        self.now_ms, self._sources, positions = load_progress(row) if (row := table.get(PROGRESS_KEY)) else (0, [], {})
        self.positions = defaultdict(Position, positions)

    def hear(self, beat: Heartbeat) -> None:
        self._sources = beat.sources()
        for source, time_ms in beat.reached_ms.items():
            self.reach(source, time_ms)

    def reach(self, source: str, time_ms: int) -> None:
        position = self.positions[source]
        position.reached_ms = max(position.reached_ms, time_ms)

    def advance(self) -> int:
        self.now_ms = max(self.now_ms, self.reached_by_others_ms(""))
        return self.now_ms

    def reached_by_others_ms(self, source: str) -> int:
        others = (self.positions[other].reached_ms for other in self._sources if other != source)
        return min(others, default=MAX_TIME_MS if self._sources else 0)

    def save(self) -> None:
        self._table.put(PROGRESS_KEY, dump_progress(self.now_ms, self._sources, self.positions))
