"""Tables on a temporary disk, so that a backtest or a snapshot can outgrow memory."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator

from ...serializers.snapshots import Row


class Scratch:
    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.database = sqlite3.connect("", check_same_thread=False)  # SQLite's name for a file that deletes itself.
        weakref.finalize(self, self.database.close)
        self.database.execute("PRAGMA journal_mode = OFF")
        self.database.execute("CREATE TABLE rows (name TEXT, key BLOB, value BLOB, PRIMARY KEY (name, key))")
        self.database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", rows)

    def table(self, name: str) -> "ScratchTable":
        return ScratchTable(self, name)

    def rows(self, *names: str) -> Iterator[Row]:
        """Of these tables, or of all."""
        where = f"WHERE name IN ({','.join('?' * len(names))})" if names else ""
        return self.database.execute(f"SELECT name, key, value FROM rows {where} ORDER BY name, key", names)

    def clear(self, name: str, prefix: bytes = b"") -> None:
        """Delete the rows of a table whose keys start so."""
        query = "DELETE FROM rows WHERE name = ? AND substr(key, 1, ?) = ?"
        self.database.execute(query, (name, len(prefix), prefix))

    def close(self) -> None:
        self.database.close()


class ScratchTable:
    def __init__(self, scratch: Scratch, name: str) -> None:
        self._scratch, self._execute, self._name = scratch, scratch.database.execute, name

    def get(self, key: bytes) -> bytes | None:
        row = self._execute("SELECT value FROM rows WHERE name = ? AND key = ?", (self._name, key)).fetchone()
        return row[0] if row else None

    def put(self, key: bytes, value: bytes | None) -> None:
        if value is None:
            self._execute("DELETE FROM rows WHERE name = ? AND key = ?", (self._name, key))
        else:
            self._execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", (self._name, key, value))

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        query = "SELECT key, value FROM rows WHERE name = ? AND key >= ? ORDER BY key"
        for key, value in self._execute(query, (self._name, max(prefix, start))):
            if not key.startswith(prefix):
                break
            yield key, value
