"""HTML and SVG in which every string is text unless this module made it."""

import html
from collections.abc import Iterable

from ..display import printable


class Markup(str):
    """Already escaped."""


def tag(name: str, /, *children: str | Iterable[str], **attributes: str | float) -> Markup:
    """Write the attribute `class` as `class_`, and `aria-label` as `aria_label`."""
    written = "".join(f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"' for key, value in attributes.items())
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    return Markup(f"<{name}{written}>{''.join(map(_escaped, parts))}</{name}>")


def _escaped(value: str | float) -> str:
    if isinstance(value, Markup):
        return value
    return html.escape(printable(value)) if isinstance(value, str) else f"{value:.5g}"
