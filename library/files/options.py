"""What a user can say about a file."""

import dataclasses
from collections.abc import Iterable
from typing import ClassVar, Self

from ...errors import RefusedError
from ...serializers.layout import Layout

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}


@dataclasses.dataclass(frozen=True)
class FileOptions:
    """The columns' roles, and how the file is written.

    A column that is named here must exist. Where one is None, a column called `device`, `label` or `id` serves.
    """

    # What users give by these names, as flags or as keywords. The rest comes with the Layout.
    NAMED: ClassVar = ("device", "label", "id", "time", "text", "separator", "sheet", "encoding")

    device: str | None = None
    label: str | None = None
    id: str | None = None
    time: str | None = None
    time_format: str | None = None
    ignore: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str = "utf-8-sig"
    labels_apart: bool = False  # The labels are in another table, so this one need not have their column.
    only_labels: bool = False  # This is that other table.

    @classmethod
    def of(cls, layout: Layout, text: str | Iterable[str] = (), separator: str | None = None, **named: str) -> Self:
        if separator and separator not in (*SEPARATORS, *SEPARATORS.values()):
            raise RefusedError("arguments", f"the separator is one of {', '.join(SEPARATORS)}")
        codes = text.split(",") if isinstance(text, str) else text
        return cls(
            **named,  # type: ignore[arg-type]
            time_format=layout.time_format or None,
            ignore=layout.ignore,
            text=tuple(name.strip() for name in codes if name.strip()),
            separator=SEPARATORS.get(separator or "", separator),
            decimal=None if layout.decimal == "auto" else layout.decimal,
        )
