"""The arguments of `collstream evaluate`, and its main function."""

import argparse
import contextlib
import json
from pathlib import Path

from ...errors import CollstreamError, quoted
from ...learning.models.boosting.importance import importances
from ...learning.options import LearningOptions
from ...library.evaluation import backtest as evaluation
from ...library.evaluation.baselines import BaselinesProcess
from ...library.evaluation.inputs import Inputs
from ...library.evaluation.ledger import Ledger
from ...library.evaluation.options import BacktestOptions
from ...library.evaluation.scores import figures
from ...pipeline.backtest.driver import Driver
from ...pipeline.collector import collect_rarely
from ...pipeline.options import AlarmOptions, JoinOptions, Layout, Options
from ...serializers.inputs.transform import TransformOptions
from ...topics.deployment import Deployment
from ..display import note, progress
from ..files import add_file_arguments, file_options
from ..flags import add_settings, read_settings
from ..models import add_column_arguments
from . import report, terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, has_layout=True)
    add = parser.add_argument
    add("--labels", type=Path, metavar="FILE", help="a table or JSON Lines of labels, by id or by span")
    add("--labels-sheet", metavar="NAME", help="their sheet, if they are in a workbook")
    add("--predictions", type=Path, metavar="OUT.jsonl", help="write one prediction for each record, in order")
    add("--alarms", type=Path, metavar="OUT.jsonl", help="write each alarm that opens or closes; see --alarm-on")
    add("--report", type=Path, metavar="OUT.html", help="write one self-contained page of charts")
    add("--save", type=Path, metavar="FILE", help="write a snapshot of what was learned, to start a deployment from")
    add("--model", action="append", metavar="NAME=FILE.onnx", help="your own model: in the pool, and as a baseline")
    add_column_arguments(parser)
    add("--json", action="store_true", help="print the figures as one JSON object")
    add("--partitions", dest="COLLSTREAM_PARTITIONS", metavar="N", help=f"(default: {Deployment.partitions})")
    add_settings(parser, BacktestOptions, LearningOptions, Layout, TransformOptions, JoinOptions, AlarmOptions)


def run(args: argparse.Namespace) -> int:
    backtest, layout = read_settings(args, BacktestOptions), read_settings(args, Layout)
    learning, join = read_settings(args, LearningOptions), read_settings(args, JoinOptions)
    options = Options(learning, layout, join, alarms=read_settings(args, AlarmOptions))
    transform, partitions = read_settings(args, TransformOptions).load(), read_settings(args, Deployment).partitions
    evaluation.check_outputs([args.file, args.labels], [args.predictions, args.alarms, args.report, args.save])
    evaluation.check_alarms(options, args.alarms)
    driver = Driver(options, partitions)
    evaluation.add_models(driver, dict(map(_named, args.model or ())), args.features, args.classes)
    collect_rarely()
    with contextlib.ExitStack() as stack:
        baselines = stack.enter_context(contextlib.closing(BaselinesProcess(options))) if backtest.baselines else None
        inputs = stack.enter_context(Inputs(options, backtest, file_options(args), transform, note))
        with progress("Reading"):
            events = inputs.events(args.file, args.labels, args.labels_sheet)
        ledger = stack.enter_context(contextlib.closing(Ledger(options.learning.exact_labels)))
        with progress("Learning") as show:
            scores = evaluation.run(
                events,
                driver,
                baselines,
                ledger,
                args.predictions,
                args.alarms,
                lambda: show(inputs.share_read),
                args.save,
            )
        evaluation.note_trouble(inputs.name, options, ledger, scores, note)
        if args.report:
            relied_on = importances(driver.shared_models.trained.values())
            page = report.render(args.file.name, _method(options, backtest), scores, ledger, options, relied_on)
            args.report.write_text(page, encoding="utf-8")
        if args.json:
            print(json.dumps(figures(scores, ledger.count_refusals())))
        else:
            terminal.print_tables(scores)
    return 0


def _named(model: str) -> tuple[str, str]:
    name, _, path = model.partition("=")
    if not path:
        raise CollstreamError(f"--model takes NAME=FILE.onnx, not {quoted(model)}")
    return name, path


def _method(options: Options, backtest: BacktestOptions) -> str:
    """The settings that differ from their defaults, as flags."""
    flags = [
        f"{setting.flag} {setting.show(value)}"
        for group in (backtest, options.learning, options.join, options.alarms)
        for setting in group.declared()
        if (value := getattr(group, setting.name)) != setting.default
    ]
    return f"Run with {' '.join(flags) or 'the default settings'}."
