"""A backtest's figures as tables on a terminal."""

from ...library.evaluation.scores import Scores
from ..display import printable
from ..terminal import columns, plain_console
from .sheets import main_sheets, overview


def print_tables(scores: Scores) -> None:
    console = plain_console()
    console.print(overview(scores))
    for sheet in main_sheets(scores):
        table = columns(sheet.header[0], *(f">{printable(name)}" for name in sheet.header[1:]))
        table.show_header = any(sheet.header)
        for row in sheet.rows:
            table.add_row(*map(printable, row))
        console.print(f"\n{printable(sheet.title)}", style="bold")
        console.print(table)
