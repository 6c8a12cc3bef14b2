"""The tables that both the terminal and the report show, as plain text."""

from typing import NamedTuple

from ...library.evaluation.incidents import IncidentScores
from ...library.evaluation.scores import OURS, Odds, Scores

_MAX_NAME_CHARACTERS = 40


class Sheet(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    name_columns: int = 1  # The rest hold figures.


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def short(name: str) -> str:
    return name if len(name) <= _MAX_NAME_CHARACTERS else name[: _MAX_NAME_CHARACTERS - 1] + "…"


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'s' * (count != 1)}"


def overview(scores: Scores) -> str:
    return (
        f"{counted(scores.records, 'record')} from {counted(scores.devices, 'device')}, "
        f"{scores.classes.total():,} scored; {counted(scores.labels, 'label')} learned"
    )


def contenders_sheet(scores: Scores) -> Sheet:
    watched, rows = [scores.odds[0].name], []
    for name, each in scores.confusions.items():
        shares = each.accuracy(), each.balanced_accuracy(), *each.precisions(watched), *each.recalls(watched)
        rows.append([name, *map(percent, (*shares, scores.rankings[name].average_precision()))])
    header = ["", "accuracy", "balanced accuracy", f"precision of {short(watched[0])}", "recall", "average precision"]
    return Sheet("Beside the baselines, %", header, rows)


def classes_sheet(scores: Scores) -> Sheet:
    names, ours = list(scores.classes), scores.confusions[OURS]
    rows = [
        [short(name), f"{scores.classes[name]:,}", percent(precision), percent(recall)]
        for name, precision, recall in zip(names, ours.precisions(names), ours.recalls(names), strict=True)
    ]
    return Sheet("Each class, %", ["class", "records", "precision", "recall"], rows)


def cutoffs_sheet(odds: Odds) -> Sheet:
    rows = [
        [f"{each.threshold:g}", percent(each.precision), percent(each.recall), f"{each.alarms_per_thousand:.1f}"]
        for each in odds.cutoffs()
    ]
    header = ["threshold", "precision, %", "recall, %", "answers per thousand"]
    return Sheet(f"Answering {short(odds.name)} from a probability up", header, rows)


def incidents_sheet(incidents: IncidentScores) -> Sheet:
    figures = incidents.figures()
    rate = figures["false_alarms_per_device_month"]

    def lead(end: str) -> str:
        if (records := figures[f"median_records_before_{end}"]) is None:
            return "-"
        seconds = figures[f"median_seconds_before_{end}"]
        time = f" ({_duration(abs(seconds))})" if seconds else ""
        return f"{counted(abs(records), 'record')}{time} {'after' if records < 0 else 'before'}"

    rows = [
        ["incidents caught", f"{incidents.caught:,} of {figures['incidents']:,}"],
        ["incidents missed", f"{incidents.missed:,}"],
        ["alarms", f"{incidents.alarms:,}"],
        ["false alarms", f"{incidents.false_alarms:,}"],
        *[["alarms with no label to judge by", f"{incidents.unjudged_alarms:,}"]] * bool(incidents.unjudged_alarms),
        ["false alarms for each device and month", "-" if rate is None else f"{rate:,.{0 if rate >= 100 else 3}f}"],
        ["fine records under an alarm, %", percent(figures["fine_share_in_alarm"])],
        ["median alarm, from an incident's start", lead("start")],
        ["and from its end", lead("end")],
    ]
    return Sheet("Alarms, by incident", ["", ""], rows)


def _duration(seconds: float) -> str:
    units = ("days", 86_400), ("hours", 3600), ("minutes", 60)
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{seconds / size:,.{0 if seconds >= 10 * size else 1}f} {name}"


def main_sheets(scores: Scores) -> list[Sheet]:
    sheets = [contenders_sheet(scores), classes_sheet(scores), *map(cutoffs_sheet, scores.odds)] if scores.odds else []
    return sheets + ([incidents_sheet(scores.incidents)] if scores.incidents else [])
