"""Weka's ARFF, dense or sparse."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import arff

from . import cells
from .lines import Lines
from .options import FileOptions
from .table import Column, Row, Table

# liac-arff's own test for a list of values takes exponential time to fail. Its next step checks the list anyway.
arff._RE_TYPE_NOMINAL = re.compile(r"\{.*\}$")
# Weka reads these, and liac-arff does not: a tab after the keyword, a remark or range after a type, and dates.
_KEYWORD = re.compile(r"\s*(@\w+)\s+")
_REMARK = re.compile(r"""(?<=\})\s*%[^'"}]*$""")
_ATTRIBUTE = re.compile(r"""(@attribute ('[^']*'|"[^"]*"|[^\s'"]+))\s+(integer|real|numeric|date)\b.*""", re.IGNORECASE)


class ArffTable(Table):
    """An ARFF file, whose header declares its columns' types."""

    def __init__(self, path: Path, options: FileOptions) -> None:
        self.lines, self._taken = Lines(path, options.encoding), list[str]()
        attributes = self._decode()["attributes"]
        self.heading = "".join(self._taken)
        names = [name for name, _ in attributes]
        has_label = any(name.lower() == "label" for name in names)
        super().__init__(path, names, options, "label" if has_label else names[-1])
        codes = self.matching(options.text) | {self.device, self.id, self.time}
        self.columns, self._readers = [], list[Callable[[str], cells.Cell]]()
        for place, (name, kind) in enumerate(attributes):
            read = cells.as_label if place == self.label else cells.as_name if place in codes else cells.as_text
            numeric = kind == "NUMERIC" and read is cells.as_text
            declared = filter(None, kind) if isinstance(kind, list) else ()
            categories = tuple(_declared(read, category) for category in declared)
            self.columns.append(Column(name, numeric, categories, codes=place in codes or isinstance(kind, list)))
            self._readers.append(_finite if numeric else read)

    @property
    def share_read(self) -> float:
        return self.lines.share_read

    def rows(self) -> Iterator[Row]:
        try:
            for values in self._decode()["data"]:
                if any(isinstance(value, str) and c.numeric for value, c in zip(values, self.columns, strict=True)):
                    raise self.lines.error("a numeric attribute holds text")
                read = [None if v is None else read(str(v)) for read, v in zip(self._readers, values, strict=True)]
                yield Row(self.lines.number, self._taken[-1], read)
                self._taken.clear()
        except (arff.ArffException, ValueError, KeyError) as error:
            raise self._explained(error) from None

    def _decode(self) -> Any:
        self._taken.clear()
        try:
            return arff.load(self._mended(), return_type=arff.DENSE_GEN)
        except (arff.ArffException, ValueError) as error:
            raise self._explained(error) from None

    def _mended(self) -> Iterator[str]:
        for line in self.lines:
            self._taken.append(line)
            if keyword := _KEYWORD.match(line):
                line = f"{keyword[1]} {_REMARK.sub('', line[keyword.end() :])}"
                if attribute := _ATTRIBUTE.match(line):
                    line = f"{attribute[1]} {'string' if attribute[3].lower() == 'date' else 'numeric'}"
            yield line

    def _explained(self, error: Exception) -> Exception:
        return self.lines.error(_CAUSES.get(type(error), "not valid ARFF here"))


_CAUSES: dict[type, str] = {
    arff.BadAttributeName: "an attribute is declared twice",
    arff.BadAttributeType: "an attribute's type is not numeric, string, date or a list of values",
    arff.BadDataFormat: "the row does not have one value for each attribute",
    arff.BadNominalValue: "a value is not among those that its attribute declares",
    arff.BadNumericalValue: "a numeric attribute holds text",
}


def _finite(text: str) -> float | None:
    return value if math.isfinite(value := float(text)) else None


def _declared(read: Callable[[str], cells.Cell], category: str) -> str:
    return value if isinstance(value := read(category), str) else category
