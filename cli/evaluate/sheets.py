"""The tables that both the terminal and the report show, as plain text."""

from typing import NamedTuple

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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def overview(scores: Scores) -> str:
    return (
        f"{counted(scores.records, 'record')} from {counted(scores.devices, 'device')}, "
        f"{scores.classes.total():,} scored; {counted(scores.labels, 'label')} learned"
    )


def contenders_sheet(scores: Scores) -> Sheet:
    watched = [scores.odds[0].name]
    header = ["", "accuracy", "balanced accuracy", f"precision of {short(watched[0])}", "recall"]
    rows = [
        [
            name,
            *map(
                percent, (each.accuracy(), each.balanced_accuracy(), *each.precisions(watched), *each.recalls(watched))
            ),
        ]
        for name, each in scores.confusions.items()
    ]
    return Sheet("Beside the baselines, %", header, rows)


def classes_sheet(scores: Scores) -> Sheet:
    names, ours = list(scores.classes), scores.confusions[OURS]
    rows = [
        [short(name), f"{scores.classes[name]:,}", percent(precision), percent(recall)]
        for name, precision, recall in zip(names, ours.precisions(names), ours.recalls(names), strict=True)
    ]
    return Sheet("Each class, %", ["class", "records", "precision", "recall"], rows)


def alarms_sheet(odds: Odds) -> Sheet:
    rows = [
        [f"{alarm.threshold:g}", percent(alarm.precision), percent(alarm.recall), f"{alarm.alarms_per_thousand:.1f}"]
        for alarm in odds.alarms()
    ]
    header = ["threshold", "precision, %", "recall, %", "alarms per thousand"]
    return Sheet(f"Answering {short(odds.name)} from a probability up", header, rows)


def main_sheets(scores: Scores) -> list[Sheet]:
    return [contenders_sheet(scores), classes_sheet(scores), *map(alarms_sheet, scores.odds)]
