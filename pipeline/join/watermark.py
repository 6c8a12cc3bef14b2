"""A partition's watermark, and its place in each source."""

from collections import defaultdict

from ...serializers.packets import MAX_TIME_MS, Heartbeat
from ...serializers.progress import Position, dump_progress, load_progress
from ..devices.rows import PROGRESS_KEY
from ..stages.protocol import KeyValueStore


class Watermark:
    """The earliest time that any source has reached. Waits run on it, or a backlog would lose its labels.

    It is 0 until every source has reported, and goes back when a source is added, so that one's backlog joins too.
    """

    def __init__(self, table: KeyValueStore) -> None:
        self._table, self._saved = table, table.get(PROGRESS_KEY)
        self._sources, positions = load_progress(self._saved) if self._saved else ([], {})
        self.positions = defaultdict(Position, positions)

    @property
    def now_ms(self) -> int:
        return self.reached_by_others_ms("")

    def hear(self, beat: Heartbeat) -> None:
        self._sources = beat.sources()
        for source, time_ms in beat.reached_ms.items():
            self.positions[source].reached_ms = max(self.positions[source].reached_ms, time_ms)

    def reach(self, source: str, time_ms: int) -> None:
        """After a packet. Its source counts from now on, even if no heartbeat has named it yet."""
        self.positions[source].reached_ms = max(self.positions[source].reached_ms, time_ms)
        if self._sources and source not in self._sources:
            self._sources.append(source)

    def reached_by_others_ms(self, source: str) -> int:
        others = (self.positions[other].reached_ms for other in self._sources if other != source)
        return min(others, default=MAX_TIME_MS if self._sources else 0)

    def save(self) -> None:
        if (row := dump_progress(self._sources, self.positions)) != self._saved:
            self._table.put(PROGRESS_KEY, row)
            self._saved = row
