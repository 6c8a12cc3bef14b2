"""A backtest's figures on standard output, for people or for scripts."""

import json
import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..display import printable
from .scores import Scores
from .sheets import main_sheets, overview

_PIPE_COLUMNS = 200


def print_tables(scores: Scores) -> None:
    console = Console(width=None if sys.stdout.isatty() else _PIPE_COLUMNS, highlight=False)
    console.print(overview(scores))
    for sheet in main_sheets(scores) if scores.confusions else ():
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for place, name in enumerate(sheet.header):
            table.add_column(Text(printable(name)), justify="left" if place < sheet.name_columns else "right")
        for row in sheet.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(Text(f"\n{printable(sheet.title)}", "bold"))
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
