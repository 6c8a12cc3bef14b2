"""Labels that are in a file of their own: by id or by span, as a table or as messages, in any order."""

import heapq
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from ...errors import CollstreamError, RefusedError, quoted
from ...pipeline.backtest.driver import Incoming
from ...serializers.inputs.reader import Reader
from ...serializers.layout import Layout
from ...serializers.messages import Message, rewrite
from ..files import cells
from ..files.options import FileOptions
from ..files.records import ONLY_DEVICE
from ..files.survey import TimeSurvey
from ..files.table import Table
from .events import Event, Messages, refused, timed

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE timed (time_ms, line, device, id, label, said_ms, start_ms, end_ms, refusal);
CREATE TABLE untimed (id TEXT, device, label, line);
CREATE INDEX by_id ON untimed (id);
CREATE TABLE owners (id TEXT PRIMARY KEY, device);
"""


class LabelFile:
    """They are kept on disk, to be sorted. One with no time to arrive at is learned with its record.

    Args:
        records_timed: Whether the records have times, without which no label can be placed among them.
    """

    def __init__(self, source: str, records_timed: bool) -> None:
        self._source, self._records_timed = source, records_timed
        self._database = sqlite3.connect("")  # A temporary file, which goes with the connection.
        self._database.executescript(_SCHEMA)
        self.timed = self.untimed = 0
        self._needs_owners = False

    def close(self) -> None:
        self._database.close()

    def add_messages(self, messages: Messages, reader: Reader) -> None:
        for line, time_ms, parsed in timed(messages, reader):
            if isinstance(parsed, str):
                self._refuse(line, time_ms, parsed)
            elif parsed.message.features is not None:
                self._refuse(line, time_ms, "this is a record, in the file of labels")
            else:
                self._add(line, parsed.device, parsed.message, time_ms or None)

    def add_table(self, table: Table, layout: Layout, options: FileOptions, has_devices: bool) -> None:
        """`options` are those of the records, whose columns' names serve here too."""
        columns = _Columns(table, layout, options)
        if columns.id is None and columns.device is None and has_devices:
            raise table.no_column(options.device or "device", "; name it with --label-device-field")
        for line, _, row, _ in table.rows():
            try:
                if message := columns.message(row):
                    device = _name(row, columns.device) if has_devices else ONLY_DEVICE
                    if device is None and message.id is None:
                        raise RefusedError("device", "the device is missing")
                    arrives_ms = message.span[1] if message.span and message.time_ms is None else message.time_ms
                    self._add(line, device, message, arrives_ms)
            except RefusedError as refusal:
                self._refuse(line, 0, str(refusal))

    def _add(self, line: int, device: str | None, message: Message, arrives_ms: int | None) -> None:
        id_, run = None if message.id is None else str(message.id), self._database.execute
        if id_ is not None and (arrives_ms is None or not self._records_timed):
            run("INSERT INTO untimed VALUES (?, ?, ?, ?)", (id_, device, message.label, line))
            self.untimed += 1
            return
        if not self._records_timed:
            raise CollstreamError("--labels has spans of time, so it needs --time, or --time-field for JSON Lines")
        row = arrives_ms or 0, line, device, id_, message.label, message.time_ms, *(message.span or (None, None))
        run("INSERT INTO timed VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", row)
        self.timed += 1
        self._needs_owners |= device is None

    def _refuse(self, line: int, time_ms: int, reason: str) -> None:
        self._database.execute("INSERT INTO timed (time_ms, line, refusal) VALUES (?, ?, ?)", (time_ms, line, reason))

    def first_refusal(self) -> tuple[int | None, str]:
        query = "SELECT line, refusal FROM timed WHERE refusal NOT NULL"
        return self._database.execute(query).fetchone() or (None, "it holds no label")

    def label_of(self, device: str, id_: str | int | None) -> str | None:
        """The last label with no time for this record. Call it once for each record, in order."""
        if id_ is None:
            return None
        run, record = self._database.execute, (str(id_), device)
        if self._needs_owners:
            run("REPLACE INTO owners VALUES (?, ?)", record)
        if not self.untimed:
            return None
        where = "FROM untimed WHERE id = ? AND coalesce(device, ?2) = ?2"
        if labels := run(f"SELECT label {where} ORDER BY rowid", record).fetchall():
            run(f"DELETE {where}", record)
        return labels[-1][0] if labels else None

    def merged_with(self, records: Iterator[Event]) -> Iterator[Event]:
        labels = self._database.execute("SELECT * FROM timed ORDER BY time_ms, rowid")
        merged = cast(Iterable[Any], heapq.merge(records, labels, key=_time_ms))
        for each in merged:
            yield each if isinstance(each, Event) else self._event(*each)
        for id_, line in self._database.execute("SELECT id, line FROM untimed ORDER BY rowid"):
            yield refused(self._source, line, f"no record of that device has the id {quoted(id_)}")

    def _event(self, time_ms: int, line: int, device: str | None, id_: str | None, *rest: Any) -> Event:
        label, said_ms, start_ms, end_ms, refusal = rest
        if not (refusal or device):  # Only now is it known whose record has the id.
            (device,) = self._database.execute("SELECT device FROM owners WHERE id = ?", [id_]).fetchone() or [None]
        if refusal or not device:
            return refused(self._source, line, refusal or f"no record has the id {quoted(id_ or '')}", time_ms)
        message = Message(id_, None, label, said_ms, None if start_ms is None else (start_ms, end_ms))
        return Event(Incoming(device.encode(errors="replace"), rewrite(device, message), time_ms), self._source, line)


class _Columns:
    """Where things are in a table of labels. A row names an id, a span, or one time or day."""

    def __init__(self, table: Table, layout: Layout, options: FileOptions) -> None:
        def place(own: str, *usual: str | None) -> int | None:
            if own and table.place_of(own) is None:
                raise table.no_column(own)
            return table.place_of(own, *usual)

        self._label = table.need_label()
        self.device = place(layout.label_device_field, options.device, layout.device_field, "device")
        self.id = place(layout.label_id_field, options.id, layout.id_field)
        self._time = place(layout.label_time_field, options.time, layout.time_field, "time")
        self._start = place("" if layout.from_field == "from" else layout.from_field, "from", "start")
        self._end = place("" if layout.to_field == "to" else layout.to_field, "to", "end")
        if (self._start is None or self._end is None) and self.id is None:
            if self._time is None or self._start is not None or self._end is not None:
                advice = "; name them with --from-field and --to-field, or the id with --label-id-field"
                raise table.no_column("from" if self._start is None else "to", advice)
            self._start, self._end, self._time = self._time, self._time, None
        # One survey, since a date in any of these columns shows the order of all.
        survey, places = TimeSurvey(table.path, table.time_format), {self._time, self._start, self._end} - {None}
        ends = TimeSurvey(table.path, "")
        for line, _, row, _ in table.rows():
            for at in places:
                survey.add([line], [_name(row, at) or ""])
            ends.add([line], [_name(row, self._end) or ""])
        self._read_time_ms: Callable[..., int] = survey.reader()
        self._whole_days = not (table.typed and ends.has_clock)  # There, a time at midnight looks like a day.

    def message(self, row: list[cells.Cell]) -> Message | None:
        if not isinstance(label := row[self._label], str):
            return None
        id_, time, start, end = (_name(row, at) for at in (self.id, self._time, self._start, self._end))
        span = None
        try:
            if start and end:
                span = self._read_time_ms(start, "from"), self._read_time_ms(end, "to", end_of_day=self._whole_days)
                if span[0] > span[1]:
                    raise RefusedError("time", "from is later than to")
        except RefusedError:
            if id_ is None:  # Beside an id, they may be something else, such as two accounts.
                raise
            span = None
        if id_ is None and span is None:
            raise RefusedError("id", "a label needs an id, or both from and to")
        return Message(id_, None, label, self._read_time_ms(time, "the time", end_of_day=True) if time else None, span)


def _name(row: list[cells.Cell], place: int | None) -> str | None:
    return None if place is None or row[place] is None else cells.as_name(cells.written(row[place]))


def _time_ms(each: Event | tuple[Any, ...]) -> int:
    return each.message.time_ms if isinstance(each, Event) else each[0]
