"""A stage's view of one partition of a table."""

from collections.abc import Iterator

from ..errors import CollstreamError
from ..pipeline.stages.protocol import MAX_ROW_BYTES
from ..serializers.bookmarks import Stamp, dump_stamp
from .store import Database

# The first two are in the changelog. The stamp is only in the local database.
CURSOR_KEY, CLAIM_KEY, STAMP_KEY = b"\0cursor", b"\0claim", b"\0stamp"
FIRST_STAGE_KEY = b"\1"
_ROW_OVERHEAD_BYTES = 150

Rows = dict[bytes, bytes | None]


class WriteBackTable:
    """A changed row stays in memory, pinned, until Kafka has committed it and the database has it."""

    def __init__(self, database: Database, stamp: Stamp) -> None:
        self.database, self._stamp = database, stamp
        self.changed: Rows = {}
        self.changed_bytes = 0
        self._sealed: Rows = {}

    def get(self, key: bytes) -> bytes | None:
        if key in self.changed:
            return self.changed[key]
        return sealed[key] if key in (sealed := self._sealed) else self.database.get(key)

    def put(self, key: bytes, value: bytes | None) -> None:
        if (size_bytes := len(key) + len(value or b"")) > MAX_ROW_BYTES:
            where = f"row {key[:100]!r} of {self.database.changelog}"
            raise CollstreamError(f"{where} takes {size_bytes:,} bytes, past the limit of {MAX_ROW_BYTES:,}")
        self.changed[key] = value
        self.changed_bytes += size_bytes + _ROW_OVERHEAD_BYTES

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        return self.database.scan(prefix, max(start, FIRST_STAGE_KEY))

    def seal(self, cursor: bytes) -> Rows:
        """Set the changed rows aside for a checkpoint. Later changes belong to the next one."""
        self._sealed, self.changed, self.changed_bytes = self.changed, {}, 0
        self._sealed[CURSOR_KEY] = cursor
        return self._sealed

    def store(self, next_offset: int, now_ms: int) -> None:
        """Write the sealed rows, which Kafka has committed, and unpin them. The stamp goes last."""
        self.database.write(self._sealed.items())
        self.database.write([(STAMP_KEY, dump_stamp(self._stamp._replace(offset=next_offset, complete_ms=now_ms)))])
        self._sealed = {}
