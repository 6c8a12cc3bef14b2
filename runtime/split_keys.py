"""The keys of compacted topics whose values are in parts, so that a smaller value or a tombstone deletes the rest."""

from collections.abc import Sequence

from ..errors import CorruptError
from ..pipeline.stages.protocol import Output
from ..topics.catalogue import TOPICS
from ..topics.parts import all_fit, part_count, part_key
from .context import WorkerContext
from .table import Rows, WriteBackTable

# A row for each such key: the prefix, its topic, a slash and the key. The value is the count of parts, in decimal.
_PREFIX = b"\0split-1/"


def count_row(topic: str, key: bytes, count: int) -> tuple[bytes, bytes | None]:
    return b"%s%s/%s" % (_PREFIX, topic.encode(), key), b"%d" % count if count > 1 else None


class SplitKeys:
    """Of one task, which alone writes those keys. It is kept in the task's first table."""

    def __init__(self, context: WorkerContext, table: WriteBackTable) -> None:
        self._table, self._deployment = table, context.deployment
        self._max_message_bytes = context.cluster.max_message_bytes
        self._counts: dict[str, dict[bytes, int]] = {}
        for row, count in table.database.scan(_PREFIX, b""):
            topic, _, key = row.removeprefix(_PREFIX).partition(b"/")
            if not count.isdigit():
                raise CorruptError(f"row {row[:100]!r} is corrupt")
            self._counts.setdefault(topic.decode(errors="replace"), {})[key] = int(count)

    def delete_outdated_parts(self, tables: Sequence[WriteBackTable], outputs: Sequence[Output]) -> list[Output]:
        """Add tombstones, to the changed rows and to these outputs, for the parts that they will not replace."""
        for table in tables:
            table.changed.update(self._tombstones(table.database.changelog, table.changed))
        deletions = []
        for output in outputs:
            if TOPICS[output.topic].keep_days is None and TOPICS[output.topic].large:
                rows = {key or b"": value for key, value in zip(output.keys, output.values, strict=True)}
                if keys := list(self._tombstones(self._deployment.topic(output.topic), rows)):
                    deletions.append(output._replace(keys=keys, values=[None] * len(keys)))
        return [*outputs, *deletions]

    def _tombstones(self, topic: str, rows: Rows) -> Rows:
        counts, max_bytes = self._counts.setdefault(topic, {}), self._max_message_bytes[topic]
        tombstones: Rows = {}
        for key in counts.keys() & rows.keys() if all_fit(rows.values(), max_bytes) else list(rows):
            before, count = counts.get(key, 1), part_count(rows[key], max_bytes)
            if count != before:
                tombstones |= dict.fromkeys(part_key(key, index) for index in range(count - 1, before - 1))
                self._table.put(*count_row(topic, key, count))
                counts[key] = count
                if count == 1:
                    del counts[key]
        return tombstones
