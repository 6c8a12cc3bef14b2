"""Users' text and long work, on a terminal."""

import contextlib
import sys
import unicodedata
from collections.abc import Callable, Iterator

_UNSAFE_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
_DIRECTION_OVERRIDES = "\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def printable(text: str) -> str:
    """With control characters spelled out, so that a name can neither move the cursor nor turn a line round."""
    return "".join(
        ascii(each)[1:-1] if unicodedata.category(each) in _UNSAFE_CATEGORIES or each in _DIRECTION_OVERRIDES else each
        for each in text
    )


def note(text: str) -> None:
    print(f"collstream: {printable(text)}", file=sys.stderr)


@contextlib.contextmanager
def progress(doing: str) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes the share done; until its first call the bar only pulses. A pipe gets no bar."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda share: bar.update(task, total=1, completed=share)
