"""The scoreboard as a panel for a terminal, or as a line for a log."""

import itertools
from collections.abc import Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.text import Text

from ..display import printable
from ..terminal import columns
from .pumps import LABEL_DELAY_SECONDS, LABEL_SHARE, PUMPS
from .scoreboard import SHOWN_ALARMS, WINDOW_SECONDS, Scoreboard

STORY = (
    f"{PUMPS} generated pumps wear out every few minutes, each from its own normal. 8% of readings are faults;"
    f" {LABEL_SHARE:.0%} get a label, {LABEL_DELAY_SECONDS} s late."
)
_SIDES = ("collstream", "bold green"), ("each pump alone", "yellow")
_CHART_LINES, _MAX_COLUMNS = 6, 80
_DOTS = (0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80)  # A Braille cell's bits, by column and then row.


def line(board: Scoreboard) -> str:
    if not board.history:
        return f"{board.answered:,} answers so far; {board.unanswered:,} records await theirs"
    together, alone = board.history[-1]
    return (
        f"{board.answered:,} answers; in the last {WINDOW_SECONDS} s, balanced accuracy {together.balanced:.1%}"
        f" (alone {alone.balanced:.1%}), faults found {together.found:.1%} (alone {alone.found:.1%})"
        f"; {board.alarms:,} alarms"
    )


def panel(board: Scoreboard, width: int, hint: str) -> RenderableType:
    width = min(width, _MAX_COLUMNS)
    table = columns(f"last {WINDOW_SECONDS} s", ">balanced accuracy", ">accuracy", ">faults found", ">false faults")
    for place, (name, style) in enumerate(_SIDES):
        cells = [f"{figure:.1%}" for figure in board.history[-1][place]] if board.history else ["…"] * 4
        table.add_row(name, *cells, style=style)
    models = board.recent_models()
    shares = ", ".join(f"{kind} {count / models.total():.0%}" for kind, count in models.most_common()) or "…"
    counts = f"{board.answered:,} answers, {board.unanswered:,} on their way; dead letters: {board.dead_letters:,}"
    parts = [
        Text(STORY + "\n", style="dim"),
        table,
        Text(f"\nbalanced accuracy, last {len(board.history)} s", style="bold"),
        _chart([[scores[side].balanced for scores in board.history] for side in (0, 1)], width - 10),
        Text(f"\nalarms: {board.alarms:,} so far, {len(board.alarmed):,} open", style="bold"),
        *map(_alarm, [*board.latest_alarms, *[None] * SHOWN_ALARMS][:SHOWN_ALARMS]),
        Text(f"\nmost weight: {shares}\n{counts}"),
        Text(hint, style="dim"),
    ]
    return Panel(Group(*parts), title="collstream demo", subtitle="Ctrl-C stops", width=width, border_style="dim")


def _alarm(alarm: dict[str, Any] | None) -> Text:
    if alarm is None:
        return Text()
    why = alarm["reasons"][0]["text"] if alarm["reasons"] else alarm["class"]
    return Text.assemble((printable(alarm["device"]), "red"), f"  {printable(why)}", no_wrap=True, overflow="ellipsis")


def _chart(series: Sequence[Sequence[float]], cells: int) -> Text:
    """Lines from 50%, which is chance, to 100%. Where they share a cell, the first has it."""
    grid: dict[tuple[int, int], tuple[int, str]] = {}
    for values, (_, style) in zip(series, _SIDES, strict=True):
        shown = (
            [values[x * len(values) // (2 * cells)] for x in range(2 * cells)] if len(values) > 2 * cells else values
        )
        heights = [round((1 - max(value, 0.5)) * 2 * (4 * _CHART_LINES - 1)) for value in shown]
        for x, (before, now) in enumerate(itertools.pairwise([*heights[:1], *heights])):
            for y in {now, *range(min(before, now) + 1, max(before, now))}:
                bits, owner = grid.get((y // 4, x // 2), (0, style))
                grid[y // 4, x // 2] = bits | _DOTS[x % 2][y % 4] * (owner == style), owner
    rows = []
    for row in range(_CHART_LINES):
        axis = {0: "100% ┤", _CHART_LINES - 1: " 50% ┤"}.get(row, "     │")
        dots = (grid.get((row, cell)) for cell in range(cells))
        rows.append(Text.assemble((axis, "dim"), *((chr(0x2800 + dot[0]), dot[1]) if dot else " " for dot in dots)))
    return Text("\n").join(rows)
