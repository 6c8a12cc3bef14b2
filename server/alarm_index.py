"""The alarms and their verdicts, indexed for paging in a temporary file, so that memory does not grow with them."""

import contextlib
import sqlite3
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple

import orjson

MAX_CLOSED_ALARMS = MAX_VERDICTS = 100_000
_EPOCH, _MS = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE open (incident TEXT, device TEXT UNIQUE, changed_ms INTEGER, message BLOB);
    CREATE TABLE closed (incident TEXT UNIQUE, device TEXT, changed_ms INTEGER, message BLOB);
    CREATE TABLE verdicts (incident TEXT UNIQUE, message BLOB);
    CREATE INDEX open_by_incident ON open (incident);
    CREATE INDEX open_by_time ON open (changed_ms, incident);
    CREATE INDEX closed_by_time ON closed (changed_ms, incident);
    CREATE INDEX closed_by_device ON closed (device, changed_ms, incident);
"""

State = Literal["open", "closed"]
Fields = dict[str, Any]
Cursor = tuple[int, str]


class Page(NamedTuple):
    alarms: list[Fields]
    total: int
    next: Cursor | None


def time_ms(text: str) -> int:
    return (datetime.fromisoformat(text) - _EPOCH) // _MS


def time_text(moment_ms: int) -> str:
    return (_EPOCH + moment_ms * _MS).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def incident_of(alarm: str) -> str:
    """An alarm's first id. One that is opened again has that id, then ~ and a count."""
    return alarm.partition("~")[0]


class AlarmIndex:
    """The open alarms, and the latest closed ones and verdicts, in SQLite."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", isolation_level=None)  # SQLite's name for a file that deletes itself.
        self._database.executescript(_SCHEMA)
        self._execute = self._database.execute

    def add(self, kind: str, messages: Iterable[tuple[bytes | None, bytes | None]]) -> None:
        """Take keys and values from one of the three topics. What is not as collstream writes it is passed over."""
        self._execute("BEGIN")
        for key, value in messages:
            with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError, sqlite3.ProgrammingError):
                if kind == "alarm-verdicts":
                    self._add_verdict(value or b"")
                elif value is not None:
                    self._add_alarm(kind == "open-alarms", value)
                elif kind == "open-alarms":
                    self._execute("DELETE FROM open WHERE device = ?", [(key or b"").decode()])
        for table, count in ("closed", MAX_CLOSED_ALARMS), ("verdicts", MAX_VERDICTS):
            self._execute(f"DELETE FROM {table} WHERE rowid <= (SELECT max(rowid) FROM {table}) - ?", [count])
        self._execute("COMMIT")

    def _add_alarm(self, is_current: bool, value: bytes) -> None:
        alarm = orjson.loads(value)
        row = incident_of(alarm["alarm"]), alarm["device"], time_ms(alarm["time"]), value
        if is_current or alarm["state"] == "closed":
            self._execute(f"REPLACE INTO {'open' if is_current else 'closed'} VALUES (?, ?, ?, ?)", row)
        else:
            self._execute("DELETE FROM closed WHERE incident = ?", row[:1])

    def _add_verdict(self, value: bytes) -> None:
        verdict = orjson.loads(value)
        if time_ms(verdict["from"]) <= time_ms(verdict["to"]):
            self._execute("REPLACE INTO verdicts VALUES (?, ?)", (incident_of(verdict["alarm"]), value))

    def find(self, alarm: str) -> Fields | None:
        """The latest message of an alarm's incident."""
        for state in "open", "closed":
            if row := self._execute(f"SELECT message FROM {state} WHERE incident = ?", [incident_of(alarm)]).fetchone():
                return orjson.loads(row[0])
        return None

    def verdict(self, alarm: str) -> Fields | None:
        """The last verdict on an alarm's incident, even if it was undone."""
        row = self._execute("SELECT message FROM verdicts WHERE incident = ?", [incident_of(alarm)]).fetchone()
        return orjson.loads(row[0]) if row else None

    def page(self, state: State, device: str | None, after: Cursor | None, limit: int) -> Page:
        """One page of alarms, newest first by when they opened or closed."""
        where, values = ("1", []) if device is None else ("device = ?", [device])
        [total] = self._execute(f"SELECT count(*) FROM {state} WHERE {where}", values).fetchone()
        rows = self._execute(
            f"SELECT changed_ms, incident, message FROM {state} WHERE {where} AND (changed_ms, incident) < (?, ?)"
            " ORDER BY changed_ms DESC, incident DESC LIMIT ?",
            [*values, *(after or (2**62, "")), limit + 1],
        ).fetchall()
        alarms = [self._with_verdict(orjson.loads(row[2])) for row in rows[:limit]]
        return Page(alarms, total, rows[limit - 1][:2] if len(rows) > limit else None)

    def _with_verdict(self, alarm: Fields) -> Fields:
        """The alarm with its verdict, if it has one.

        A dismissal does not hold for an alarm that has since been opened again.
        """
        verdict = self.verdict(alarm["alarm"]) or {}
        holds = verdict.get("verdict") == "confirmed" or (verdict.get("verdict") and verdict["alarm"] == alarm["alarm"])
        return alarm | {"verdict": verdict} if holds else alarm

    def close(self) -> None:
        self._database.close()
