"""`evaluate`, and the run that the command shares with it."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...errors import CollstreamError, RefusedError, quoted
from ...learning.labels import class_key
from ...learning.options import LearningOptions
from ...pipeline.alarms.classes import MIN_ALARM_LABELS, MIN_FINE_LABELS, AlarmClasses
from ...pipeline.backtest.driver import Driver
from ...pipeline.options import AlarmOptions, JoinOptions, Layout, Options
from ...pipeline.user_models.opening import Names, open_model
from ...serializers.inputs.transform import Transform, TransformOptions
from ..files import FileError, FileOptions
from ..files.records import MAX_REFUSALS_SHOWN
from ..options import check_partitions, refuse_unknown, take_settings
from .baselines import Baselines, BaselinesProcess
from .events import Event
from .inputs import Inputs
from .ledger import Ledger
from .options import BacktestOptions
from .replay import Replay
from .scores import Scores, figures, score


def evaluate(
    data: Any,
    labels: Any = None,
    *,
    partitions: int = 8,
    predictions: str | os.PathLike[str] | None = None,
    alarms: str | os.PathLike[str] | None = None,
    save: str | os.PathLike[str] | None = None,
    transform: Callable[..., Any] | str | None = None,
    labels_sheet: str | None = None,
    model: Mapping[str, Any] | None = None,
    features: Names = None,
    classes: Names = None,
    **settings: Any,
) -> dict[str, Any]:
    """Backtest through the workers' own stages, as `collstream evaluate` does.

    Args:
        data: In time order: a file's path, a data frame, or an iterable of messages, of (device, x, y) or of (x, y).
        labels: The same, where the labels are apart from the records.
        predictions: A file to write each prediction to, as JSON Lines.
        alarms: The same for each alarm that opens or closes. It needs `alarm_on` or `assume_label`.
        save: A file to write a snapshot to, for `Fleet.load` or `collstream snapshot restore`.
        transform: A function that turns a message into records and labels.
        model: Your own models by name, each as `Fleet.add_model` takes it with `features` and `classes`.
        settings: The command's other flags, such as `label="finding"`, `label_delay=50` or `baselines=False`.

    Returns:
        What `--json` prints, and under `notes` what the command would say on standard error.

    >>> from collstream import stagger
    >>> result = evaluate(((f"robot-{n % 5}", x, y) for n, (x, y) in enumerate(stagger(300, concepts=[0]))))
    >>> result["records"], result["scores"]["collstream"]["accuracy"] > result["scores"]["majority class"]["accuracy"]
    (300, True)
    """
    notes = list[str]()
    with _in_keywords(), contextlib.ExitStack() as stack:
        learning, layout = take_settings(LearningOptions, settings), take_settings(Layout, settings)
        join, rule = take_settings(JoinOptions, settings), take_settings(AlarmOptions, settings)
        options = Options(learning, layout, join, alarms=rule)
        backtest, files = take_settings(BacktestOptions, settings), _file_options(options.layout, settings)
        refuse_unknown(settings)
        check_partitions(partitions)
        check_outputs([data, labels], [predictions, alarms, save])
        check_alarms(options, alarms)
        driver = Driver(options, partitions)
        add_models(driver, model or {}, features, classes)
        inputs = stack.enter_context(Inputs(options, backtest, files, _loaded(transform), notes.append))
        events = inputs.events(data, labels, labels_sheet)
        ledger = stack.enter_context(contextlib.closing(Ledger(options.learning.exact_labels)))
        baselines = stack.enter_context(contextlib.closing(Baselines(options))) if backtest.baselines else None
        scores = run(events, driver, baselines, ledger, predictions, alarms, save=save)
        note_trouble(inputs.name, options, ledger, scores, notes.append)
        return figures(scores, ledger.count_refusals()) | {"notes": list(map(_as_keywords, notes))}


def run(
    events: Iterator[Event],
    driver: Driver,
    baselines: Baselines | BaselinesProcess | None,
    ledger: Ledger,
    predictions: str | os.PathLike[str] | None,
    alarms: str | os.PathLike[str] | None,
    after_batch: Callable[[], None] = lambda: None,
    save: str | os.PathLike[str] | None = None,
) -> Scores:
    with contextlib.ExitStack() as stack:
        outputs = (stack.enter_context(Path(path).open("wb")) if path else None for path in (predictions, alarms))
        Replay(driver, baselines, ledger, *outputs).run(events, after_batch, Path(save) if save else None)
    options = driver.options
    return score(ledger, options.learning.class_thresholds(), AlarmClasses(options, options.alarms))


def add_models(driver: Driver, models: Mapping[str, Any], features: Names, classes: Names) -> None:
    """Each joins the pool, and is scored alone as a baseline too."""
    if not isinstance(models, Mapping):
        raise RefusedError("arguments", "give each model a name, as in model={'mine': classifier}")
    if not models and (features is not None or classes is not None):
        raise RefusedError("arguments", "the flags --features and --classes describe a model, so give --model too")
    for name, model in models.items():
        driver.add_model(open_model(name, model, features, classes))


def check_alarms(options: Options, output: object) -> None:
    if output and not AlarmClasses(options, options.alarms):
        raise RefusedError("arguments", "to write alarms, name the classes that raise them with --alarm-on")


def check_outputs(inputs: list[Any], outputs: list[Any]) -> None:
    """Before the work, which may take hours."""
    paths = [Path(each) for each in inputs if isinstance(each, str | os.PathLike)]
    for output in (each for each in outputs if each is not None):
        if not isinstance(output, str | os.PathLike):
            raise RefusedError("arguments", f"an output is a path, not {type(output).__name__}")
        output = Path(output)
        if any(
            p.samefile(output) if p.exists() and output.exists() else p.resolve() == output.resolve() for p in paths
        ):
            raise FileError(output, None, "the same file is named twice")
        if output.is_dir() or not output.parent.is_dir():
            raise FileError(output, None, "an output needs a file name, in a folder that exists")
        paths.append(output)


def note_trouble(name: str, options: Options, ledger: Ledger, scores: Scores, note: Callable[[str], None]) -> None:
    """Raises if there was nothing to answer."""
    refusals = ledger.refusals(MAX_REFUSALS_SHOWN)
    for source, line, reason in refusals:
        note(f"{source}, line {line}: {reason}")
    if refused := ledger.count_refusals():
        note(f"{refused:,} message{'s' * (refused != 1)} refused")
    if ledger.thinned:
        limits = "--most-waiting and --most-waiting-gigabytes"
        note(f"too many records waited, so {ledger.thinned:,} stopped early and the rest are a sample; see {limits}")
    if not scores.records:
        first = f"; line {refusals[0].line}: {refusals[0].reason}" if refusals else ""
        raise FileError(Path(name), None, f"there is no record to answer{first}")
    if not scores.classes:
        note("no record has a label, so nothing is scored")
    elif len(scores.classes) == 1:
        note(f"every label is {quoted(next(iter(scores.classes)))}; if the rest go unwritten, see --assume-label")
    firsts = dict[str, str]()
    for label in scores.classes:
        if (first := firsts.setdefault(class_key(label, exact=True).rstrip(".").casefold(), label)) != label:
            note(f"the label {quoted(label)} is not taken for {quoted(first)}")
    for odds in scores.odds:
        if odds.name not in scores.classes:
            note(f"there is a threshold for {quoted(odds.name)}, but no such label")
    for label in options.alarms.alarm_on:
        if ledger.spelling(label) not in scores.classes:
            note(f"there is an alarm on {quoted(label)}, but no such label")
    if scores.incidents and scores.incidents.missed and not scores.incidents.alarms:
        needs = f"{MIN_ALARM_LABELS} labels of its class and {MIN_FINE_LABELS} of the others"
        note(f"no alarm opened: one needs {needs}, and then records above --alarm-probability")


def _file_options(layout: Layout, settings: dict[str, Any]) -> FileOptions:
    named = {name: value for name in FileOptions.NAMED if (value := settings.pop(name, None)) is not None}
    if isinstance(named.get("text"), list | tuple | set):
        named["text"] = ",".join(map(str, named["text"]))
    try:
        "".encode(str(named.get("encoding", "utf-8")))
    except LookupError:
        raise RefusedError("arguments", f"{named['encoding']!r} is not a text encoding") from None
    return FileOptions.of(layout, **{name: str(value) for name, value in named.items()})


def _loaded(transform: Callable[..., Any] | str | None) -> Transform | None:
    if isinstance(transform, str):
        return TransformOptions(transform).load()
    return None if transform is None else Transform(transform)


@contextlib.contextmanager
def _in_keywords() -> Iterator[None]:
    try:
        yield
    except CollstreamError as error:
        error.args = (_as_keywords(str(error)),)
        raise


def _as_keywords(text: str) -> str:
    """Messages name the command's flags, which are keywords here."""
    return re.sub(r"(?<= )--([a-z][a-z-]+)", lambda flag: flag[1].replace("-", "_") + "=", text)
