"""The arguments of `collstream evaluate`, and its main function."""

import argparse
import contextlib
import dataclasses
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from ...errors import CollstreamError, quoted
from ...learning.options import LearningOptions
from ...pipeline.backtest.driver import Driver
from ...pipeline.collector import collect_rarely
from ...pipeline.options import JoinOptions, Layout, Options
from ...topics.deployment import Deployment
from ..display import note, progress
from ..files import Table, add_file_arguments, file_options, open_file
from ..files.lines import FileError, Lines
from ..files.messages import MAX_REFUSALS_SHOWN
from ..flags import add_settings, read_settings
from . import report, terminal
from .baselines import Baselines
from .events import Event, json_events, merged, noting_disorder, table_events
from .ledger import Ledger
from .options import BacktestOptions
from .replay import Replay
from .scores import Scores, score
from .sheets import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, has_layout=True)
    add = parser.add_argument
    add("--labels", type=Path, metavar="FILE", help="JSON Lines of late labels, to merge with FILE by time")
    add("--predictions", type=Path, metavar="OUT.jsonl", help="write one prediction for each record, in order")
    add("--report", type=Path, metavar="OUT.html", help="write one self-contained page of charts")
    add("--json", action="store_true", help="print the figures as one JSON object")
    add("--partitions", dest="COLLSTREAM_PARTITIONS", metavar="N", help=f"(default: {Deployment.partitions})")
    add_settings(parser, BacktestOptions, LearningOptions, Layout, JoinOptions)


def run(args: argparse.Namespace) -> int:
    backtest, layout = read_settings(args, BacktestOptions), read_settings(args, Layout)
    layout = dataclasses.replace(layout, device_field=layout.device_field or "device")
    options = Options(read_settings(args, LearningOptions), layout, read_settings(args, JoinOptions))
    _check_outputs(args)
    collect_rarely()
    with contextlib.ExitStack() as stack:
        baselines = stack.enter_context(contextlib.closing(Baselines(options))) if backtest.baselines else None
        with progress("Reading"):
            file = open_file(args.file, file_options(args))
        lines, events = file.lines if isinstance(file, Table) else file, _events(file, args, options, backtest)
        ledger = stack.enter_context(contextlib.closing(Ledger()))
        output = args.predictions.open("wb") if args.predictions else contextlib.nullcontext()
        with output as predictions, progress("Learning") as show:
            driver = Driver(options, read_settings(args, Deployment).partitions)
            Replay(driver, baselines, ledger, predictions).run(noting_disorder(events), lambda: show(lines.share_read))
            scores = score(ledger, backtest.baselines, options.learning.class_thresholds())
        _note_trouble(args.file, ledger, scores)
        if args.report:
            balanced = options.learning.objective == "balanced"
            page = report.render(args.file.name, _method(options, backtest), scores, ledger, balanced)
            args.report.write_text(page, encoding="utf-8")
        if args.json:
            terminal.print_json(scores, ledger.count_refusals())
        else:
            terminal.print_tables(scores)
    return 0


def _check_outputs(args: argparse.Namespace) -> None:
    """Before the work, which may take hours."""
    for one, other in combinations(filter(None, (args.file, args.labels, args.predictions, args.report)), 2):
        if one.samefile(other) if one.exists() and other.exists() else one.resolve() == other.resolve():
            raise FileError(other, None, "the same file is named twice")
    if args.report and (args.report.is_dir() or not args.report.parent.is_dir()):
        raise FileError(args.report, None, "the report needs a file name, in a folder that exists")


def _events(
    file: Table | Lines, args: argparse.Namespace, options: Options, backtest: BacktestOptions
) -> Iterator[Event]:
    time_field, assume_label = options.layout.time_field, options.join.assume_label
    simulated = backtest.label_rate < 1 or backtest.label_delay > 0
    if simulated and (args.labels or not isinstance(file, Table)):
        raise CollstreamError(
            "--label-rate and --label-delay are for a labelled table; JSON labels come when they come"
        )
    if isinstance(file, Table):
        if not args.labels:
            file.need_label()
        for text in file.notes:
            note(f"{file.path}: {text}")
        if not file.features:
            raise FileError(file.path, None, "no column is left to be a feature")
        timed, events = (
            file.time is not None,
            table_events(file, backtest.label_rate, backtest.label_delay, assume_label),
        )
    else:
        timed, events = bool(time_field), json_events(file, "records" if args.labels else "mixed", time_field)
        if assume_label and not timed:
            raise CollstreamError("an assumed label is learned when a record's wait ends, so it needs --time-field")
    if not args.labels:
        return events
    if not timed:
        raise CollstreamError("--labels merges two files by time, so it needs --time, or --time-field for JSON Lines")
    labels = Lines(args.labels, args.encoding, errors="surrogateescape")
    return merged(events, json_events(labels, "labels", time_field or args.time))


def _note_trouble(path: Path, ledger: Ledger, scores: Scores) -> None:
    for source, line, reason in ledger.refusals(MAX_REFUSALS_SHOWN):
        note(f"{source}, line {line}: {reason}")
    if refused := ledger.count_refusals():
        note(f"{counted(refused, 'message')} refused")
    if not scores.records:
        raise FileError(path, None, "there is no record to answer")
    if not scores.classes:
        note("no record has a label, so nothing is scored")
    elif len(scores.classes) == 1:
        note(f"every label is {quoted(next(iter(scores.classes)))}; if the rest go unwritten, see --assume-label")
    for odds in scores.odds:
        if odds.name not in scores.classes:
            note(f"there is a threshold for {quoted(odds.name)}, but no such label")


def _method(options: Options, backtest: BacktestOptions) -> str:
    """The settings that differ from their defaults, as flags."""
    flags = [
        f"{setting.flag} {setting.show(value)}"
        for group in (backtest, options.learning, options.join)
        for setting in group.declared()
        if (value := getattr(group, setting.name)) != setting.default
    ]
    return f"Run with {' '.join(flags) or 'the default settings'}."
