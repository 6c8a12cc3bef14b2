"""Tables on a temporary disk, so that a backtest can outgrow memory."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator

Row = tuple[str, bytes, bytes]  # Table, key and value.


class Scratch:
    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.database = sqlite3.connect("", check_same_thread=False)  # SQLite's name for a file that deletes itself.
        weakref.finalize(self, self.database.close)
        self.database.execute("PRAGMA journal_mode = OFF")
        self.database.execute("CREATE TABLE rows (name TEXT, key BLOB, value BLOB, PRIMARY KEY (name, key))")
        self.database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", rows)

    def table(self, name: str) -> "ScratchTable":
        return ScratchTable(self, name)

    def rows(self) -> Iterator[Row]:
        return self.database.execute("SELECT name, key, value FROM rows ORDER BY name, key")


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
