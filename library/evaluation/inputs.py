"""What a backtest is given, opened and checked."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...errors import CollstreamError, RefusedError
from ...pipeline.options import Options
from ...serializers.inputs.reader import Decoding, Reader
from ...serializers.inputs.transform import Transform
from ...serializers.messages import dump_features
from ...serializers.values import plain
from ..files import FileError, FileOptions, Lines, Table, open_file
from ..files.formats import JSON_SUFFIXES
from ..files.frames import FrameTable, is_frame
from ..files.lines import suffix
from ..files.records import read_json_lines
from .events import Event, Messages, message_events, noting_disorder, table_events
from .labels import LabelFile
from .options import BacktestOptions


class Inputs(contextlib.ExitStack):
    """The records and, if they are apart, the labels. Each is a path, a data frame or an iterable of messages."""

    def __init__(
        self,
        options: Options,
        backtest: BacktestOptions,
        files: FileOptions,
        transform: Transform | None,
        note: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._layout = dataclasses.replace(options.layout, device_field=options.layout.device_field or "device")
        self._assume_label, self._backtest, self._files = options.join.assume_label, backtest, files
        self._decoding, self._note = Decoding(transform=transform), note
        self._has_budget = bool(options.alarms.alarms_per_day)
        self._progress: Table | Lines | None = None
        self.name = "data"

    @property
    def share_read(self) -> float:
        return self._progress.share_read if self._progress else 0.0

    def events(self, records: Any, labels: Any = None, labels_sheet: str | None = None) -> Iterator[Event]:
        """Whatever can be known to be wrong before the first event is raised here."""
        backtest, apart = self._backtest, labels is not None
        opened = _open(records, "data", dataclasses.replace(self._files, labels_apart=apart))
        self._progress = None if isinstance(opened, Messages) else opened
        file = opened if isinstance(opened, Table) else _as_messages(opened)
        self.name = str(file.path) if isinstance(file, Table) else file.source
        reader = Reader(self._layout, "records" if apart else "mixed", self._decoding)
        if isinstance(file, Table):
            self._check(file, apart)
        elif self._assume_label and not reader.has_times:
            raise CollstreamError("an assumed label is learned when a record's wait ends, so it needs --time-field")
        timed = file.time is not None if isinstance(file, Table) else reader.has_times
        if self._has_budget and not timed:
            raise CollstreamError("a budget of alarms a day needs --time, or --time-field for JSON Lines")
        has_devices = not isinstance(file, Table) or file.device is not None
        late = self._labels(labels, labels_sheet, timed, has_devices) if apart else None
        if (backtest.label_rate < 1 or backtest.label_delay) and (not isinstance(file, Table) or (late and late.timed)):
            raise CollstreamError("--label-rate and --label-delay are for a labelled table; others come when they come")
        label_of = late.label_of if late else None
        if isinstance(file, Table):
            events = table_events(file, backtest.label_rate, backtest.label_delay, self._assume_label, label_of)
        else:
            events = message_events(file, reader, label_of)
        events = noting_disorder(events, self._note)
        return late.merged_with(events) if late else events

    def _check(self, table: Table, labels_apart: bool) -> None:
        if not labels_apart:
            table.need_label()
        for text in table.notes:
            self._note(f"{table.path}: {text}")
        if not table.features:
            raise FileError(table.path, None, "no column is left to be a feature")

    def _labels(self, labels: Any, sheet: str | None, timed: bool, has_devices: bool) -> LabelFile:
        files, layout = self._files, self._layout
        column = files.label or (None if layout.label_field == "label" else layout.label_field)
        is_json = isinstance(labels, str | os.PathLike) and suffix(Path(labels)) in JSON_SUFFIXES
        own = FileOptions(encoding=files.encoding)
        if not is_json:
            own = dataclasses.replace(own, label=column, time_format=files.time_format, ignore=("*",), sheet=sheet)
        opened = _open(labels, "labels", dataclasses.replace(own, only_labels=True))
        source = str(opened.path) if isinstance(opened, Table | Lines) else opened.source
        late = self.enter_context(contextlib.closing(LabelFile(source, timed)))
        if isinstance(opened, Table):
            late.add_table(opened, layout, files, has_devices)
        else:
            layout = dataclasses.replace(layout, time_field=layout.time_field or files.time or "time" * timed)
            late.add_messages(_as_messages(opened), Reader(layout, "labels", self._decoding))
        if not (late.timed or late.untimed):
            raise FileError(Path(source), *late.first_refusal())
        if late.untimed and not self._backtest.label_delay:
            self._note(f"{source}: a label with no time is learned straight after its record, so scores may flatter")
        return late


def _open(data: Any, name: str, options: FileOptions) -> Table | Lines | Messages:
    if isinstance(data, str | os.PathLike):
        return open_file(Path(data), options)
    if is_frame(data):
        return FrameTable(data, name, options)
    if not isinstance(data, Iterable) or isinstance(data, Mapping | bytes):
        wanted = "a path, a data frame, or an iterable of messages or of (device, x, y)"
        raise RefusedError("arguments", f"{name} must be {wanted}, not {type(data).__name__}")
    return Messages(name, zip(itertools.count(1), map(_as_json, data)))


def _as_messages(opened: Lines | Messages) -> Messages:
    return Messages(str(opened.path), read_json_lines(opened)) if isinstance(opened, Lines) else opened


def _as_json(message: Any) -> bytes:
    if isinstance(message, str | bytes):
        return message.encode(errors="replace") if isinstance(message, str) else message
    if type(message) is tuple and len(message) in (2, 3):
        device, x, y = message if len(message) == 3 else ("device", *message)
        return dump_features(plain({"device": device, "features": x, "label": y}))
    return dump_features(plain(message, dates=True))
