"""A backtest's figures on standard output, for people or for scripts."""

import json

from ..display import printable
from ..terminal import columns, plain_console
from .scores import Scores
from .sheets import main_sheets, overview


def print_tables(scores: Scores) -> None:
    console = plain_console()
    console.print(overview(scores))
    for sheet in main_sheets(scores) if scores.confusions else ():
        table = columns(sheet.header[0], *(f">{printable(name)}" for name in sheet.header[1:]))
        for row in sheet.rows:
            table.add_row(*map(printable, row))
        console.print(f"\n{printable(sheet.title)}", style="bold")
        console.print(table)


def print_json(scores: Scores, refused: int) -> None:
    names = list(scores.classes)
    contenders = {
        contender: {
            "accuracy": confusion.accuracy(),
            "balanced_accuracy": confusion.balanced_accuracy(),
            "precision": dict(zip(names, confusion.precisions(names), strict=True)),
            "recall": dict(zip(names, confusion.recalls(names), strict=True)),
        }
        for contender, confusion in scores.confusions.items()
    }
    counts = {"records": scores.records, "devices": scores.devices, "labels": scores.labels, "refused": refused}
    thresholds = {odds.name: [alarm._asdict() for alarm in odds.alarms()] for odds in scores.odds}
    print(json.dumps(counts | {"classes": scores.classes, "scores": contenders, "thresholds": thresholds}))
