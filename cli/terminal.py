"""What the commands that talk to Kafka share of the terminal."""

import contextlib
import signal
from collections.abc import Iterator

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table


def plain_console(*, stderr: bool = False) -> Console:
    """It reads no markup, so a user's text stays text. Piped, it folds no line of ordinary length."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    return console


def columns(*headers: str) -> Table:
    """A table without rules. A header that starts with `>` is of a column of figures."""
    made = [Column(h.lstrip(">"), justify="right" if h.startswith(">") else "left", overflow="fold") for h in headers]
    return Table(*made, box=None, pad_edge=False, header_style="bold")


@contextlib.contextmanager
def working(what: str) -> Iterator[None]:
    """Say what takes the time: with a spinner and a timer in a terminal, and otherwise in one line."""
    console = plain_console(stderr=True)
    if not console.is_terminal:
        console.print(f"{what} ...", soft_wrap=True)
        yield
        return
    parts = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*parts, console=console, transient=True) as progress:
        progress.add_task(what, total=None)
        yield


@contextlib.contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C, SIGTERM and a closed terminal all end the block, as the normal way out."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Which is what nohup asks for.
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
