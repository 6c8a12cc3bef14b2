"""A backtest as one HTML page, with no script and nothing to fetch."""

import heapq
from collections import Counter
from operator import attrgetter
from pathlib import Path

from ...learning.models.boosting.importance import Importance, by_field
from ...library.evaluation.baselines import ALONE
from ...library.evaluation.incidents import GAP_RECORDS, IncidentScores
from ...library.evaluation.ledger import DeviceScore, Ledger
from ...library.evaluation.scores import OURS, Scores
from ...pipeline.alarms.classes import AlarmClasses
from ...pipeline.options import Options
from .charts import calibration_chart, gains_chart, precision_recall_chart, time_chart
from .markup import Markup, tag
from .sheets import (
    Sheet,
    classes_sheet,
    contenders_sheet,
    counted,
    cutoffs_sheet,
    incidents_sheet,
    overview,
    percent,
    short,
)
from .timelines import timelines

_MAX_MATRIX_CLASSES, _MAX_CLASSES_IN_HALF, _MAX_LISTED = 30, 3, 8
# With fewer scored records, a device's gain is mostly luck.
_MIN_LISTED_RECORDS = 20
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def render(
    name: str, method: str, scores: Scores, ledger: Ledger, options: Options, relied_on: list[Importance]
) -> str:
    sections = _scored_sections(scores, ledger, options) if scores.confusions else []
    sections += _features(relied_on) + _borrowing(ledger) + _refusals(ledger)
    style = Markup(Path(__file__).with_suffix(".css").read_text(encoding="utf-8"))
    head = tag("head", _HEAD, tag("title", f"collstream on {name}"), tag("style", style))
    header = tag("header", tag("h1", f"collstream on {name}"), tag("p", f"{overview(scores)}. {method}"))
    return "<!doctype html>\n" + tag("html", head, tag("body", header, tag("main", sections)), lang="en") + "\n"


def _scored_sections(scores: Scores, ledger: Ledger, options: Options) -> list[Markup]:
    matrix, roomy = _matrix(scores), len(scores.classes) > _MAX_CLASSES_IN_HALF
    about = "Each record was answered before its label was seen. No answer is a wrong one."
    sections = [tag("div", _sheet(contenders_sheet(scores), about), class_="wide")]
    title = f"Precision and recall of {short(scores.odds[0].name)}"
    about = "At every probability from which it could be answered. The key gives each curve's average precision."
    sections.append(_section(title, about, *precision_recall_chart(title, scores.rankings)))
    if scores.incidents:
        sections += _incidents(scores.incidents, ledger, options)
    about = "Precision is the share of such answers that were right; recall, of cases found."
    classes = _sheet(classes_sheet(scores), about)
    sections.append(classes if roomy else tag("div", classes, matrix, class_="stack"))
    for title, figure in (("Accuracy over time", "accuracy"), ("Balanced accuracy over time", "balanced_accuracy")):
        about = "Each point scores the records since the point before."
        sections.append(_section(title, about, *time_chart(title, scores.periods, attrgetter(figure))))
    for odds in scores.odds:
        about = "How many turned out so, of the records given each probability. Honest ones lie on the diagonal."
        sections.append(_section(f"Calibration of {short(odds.name)}", about, calibration_chart(odds)))
        sections.append(_sheet(cutoffs_sheet(odds), f"Choose one with COLLSTREAM_THRESHOLDS={short(odds.name)}=0.2."))
    if ALONE in scores.confusions:
        sections += _gains(ledger, options.learning.objective == "balanced")
    return [*sections, tag("div", matrix, class_="wide")] if roomy else sections


def _incidents(scores: IncidentScores, ledger: Ledger, options: Options) -> list[Markup]:
    about = f"An incident is a device's run of labels that raise alarms, until {GAP_RECORDS} say that it is fine."
    sections = [_sheet(incidents_sheet(scores), about)]
    if drawn := timelines(scores, ledger, AlarmClasses(options, options.alarms)):
        about = "The probability of the classes that raise alarms, record by record, and the reasons that were given."
        sections.append(tag("div", _section("Timelines", about, *drawn), class_="wide"))
    return sections


def _matrix(scores: Scores) -> Markup:
    confusion, names = scores.confusions[OURS], list(scores.classes)[:_MAX_MATRIX_CLASSES]
    rows = [tag("tr", tag("td"), (tag("th", short(name), scope="col") for name in [*names, "other or none"]))]
    for truth in names:
        counts, total = [confusion[truth, answer] for answer in names], scores.classes[truth]
        cells = [
            tag(
                "td", f"{count:,}", class_="right" if answer == truth else "wrong", style=f"--share:{count / total:.2f}"
            )
            for answer, count in zip([*names, None], [*counts, total - sum(counts)], strict=True)
        ]
        rows.append(tag("tr", tag("th", short(truth), scope="row"), cells))
    about = "Rows are the truth, and columns the answer."
    if len(names) < len(scores.classes):
        about += f" These are the largest {len(names)} of {len(scores.classes):,} classes."
    return _section("Confusion matrix", about, tag("div", tag("table", rows, class_="matrix")))


def _gains(ledger: Ledger, balanced: bool) -> list[Markup]:
    by_gain, gainers, losers = Counter[int](), list[tuple[float, DeviceScore]](), list[tuple[float, DeviceScore]]()
    for device in ledger.devices(balanced):
        by_gain[round(gain := 100 * (device.ours - device.alone))] += 1
        if round(gain) and device.records >= _MIN_LISTED_RECORDS:
            heapq.heappush(extremes := gainers if gain > 0 else losers, (abs(gain), device))
            if len(extremes) > _MAX_LISTED:
                heapq.heappop(extremes)
    rows = [
        [short(name), f"{records:,}", percent(alone), percent(ours), f"{100 * (ours - alone):+.1f}"]
        for _, (name, records, ours, alone) in [*sorted(gainers, reverse=True), *sorted(losers)]
    ]
    gained, lost = (sum(count for gain, count in by_gain.items() if gain * sign > 0) for sign in (1, -1))
    figure = "balanced accuracy" if balanced else "accuracy"
    about = (
        f"{counted(gained, 'device')} gained, {lost:,} lost and {by_gain[0]:,} stayed within half a point of {figure}."
    )
    sheet = Sheet("Largest gains and losses", ["device", "records", "alone, %", "collstream, %", "points"], rows)
    return [
        _section("Gained or lost by borrowing", about, gains_chart(by_gain)),
        _sheet(sheet, f"In {figure}, among devices with at least {_MIN_LISTED_RECORDS} scored records."),
    ]


def _features(relied_on: list[Importance]) -> list[Markup]:
    """Nothing where no boosted trees were trained, as on text alone."""
    about = "Shares of the gain of the last boosted trees."
    tables = (
        (
            "Fields that mattered",
            "field",
            by_field(relied_on),
            f"{about} A field includes its history.",
        ),
        ("Features that mattered", "feature", relied_on, f"{about} These include the features made from history."),
    )
    return [
        _sheet(Sheet(title, [kind, "%"], [[each.feature, percent(each.share)] for each in found[:_MAX_LISTED]]), text)
        for title, kind, found, text in tables
        if found
    ]


def _borrowing(ledger: Ledger) -> list[Markup]:
    models = ledger.count_models()
    total = sum(count for _, count in models)
    kinds = [[model, f"{count:,}", percent(count / total)] for model, count in models]
    loans = [[short(device), short(peer), f"{count:,}"] for device, peer, count in ledger.loans(_MAX_LISTED)]
    return [
        _sheet(Sheet("Which models answer", ["model", "answers", "%"], kinds), "By the model with the most weight."),
        _sheet(
            Sheet("Who borrows from whom", ["device", "borrows from", "answers"], loans, name_columns=2),
            "The pairs in which a peer's model most often had the most weight.",
        ),
    ]


def _refusals(ledger: Ledger) -> list[Markup]:
    if not (rows := [[str(line), reason] for _, line, reason in ledger.refusals(_MAX_LISTED)]):
        return []
    about = f"{counted(ledger.count_refusals(), 'message')} would have been dead-lettered."
    return [_sheet(Sheet("Refused", ["line", "reason"], rows, name_columns=2), about)]


def _sheet(sheet: Sheet, about: str) -> Markup:
    def row(cell: str, texts: list[str]) -> Markup:
        styles = ["name"] * sheet.name_columns + ["figure"] * len(texts)
        return tag("tr", (tag(cell, text, class_=style) for text, style in zip(texts, styles, strict=False)))

    head = tag("thead", row("th", sheet.header)) if any(sheet.header) else ""
    table = tag("table", head, tag("tbody", (row("td", each) for each in sheet.rows)))
    return _section(sheet.title, about, tag("div", table) if sheet.rows else tag("p", "None."))


def _section(title: str, about: str, *content: Markup) -> Markup:
    return tag("section", tag("h2", title), tag("p", about), content)
