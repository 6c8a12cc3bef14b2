"""Where things are in a user's own JSON."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from ..settings import Settings, setting


@dataclass(frozen=True)
class Layout(Settings):
    """Where things are in the JSON of your own topics."""

    device_field: str = setting("", "dotted path to the device id; without it, the message's key")
    id_field: str = setting("id", "dotted path to the id that joins a record and its label")
    label_field: str = setting("label", "dotted path to the label")
    time_field: str = setting("", "dotted path to a record's time, for labels by span; without it, Kafka's timestamp")
    features_field: str = setting("features", "dotted path to the features; . is every field not named above")
    ignore: tuple[str, ...] = setting((), "comma-separated paths or patterns, such as debug.*, that are not features")


def getter(path: str) -> Callable[[dict[str, Any]], Any]:
    """Follows a dotted path, to None if it ends early. A field whose own name holds the dots counts too."""
    steps = path.split(".")

    def follow(body: dict[str, Any]) -> Any:
        if path in body:
            return body[path]
        value: Any = body
        for step in steps:
            value = value.get(step) if type(value) is dict else None
        return value

    return follow


class Pruner:
    """Leaves out the fields that are not features. A pattern may start at the message's root or at its features."""

    def __init__(self, paths: Iterable[str], patterns: Iterable[str], root: str) -> None:
        exact, loose = set(paths), re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
        self._unwanted = functools.lru_cache(maxsize=8192)(
            lambda path: root + path in exact or bool(loose.match(path) or loose.match(root + path))
        )

    def prune(self, fields: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        kept, unwanted = {}, self._unwanted
        for name, value in fields.items():
            path = prefix + name
            if len(path) <= 1024 and unwanted(path):  # Longer ones are refused later, and must not fill the cache.
                continue
            if type(value) is not dict:
                kept[name] = value
            elif inner := self.prune(value, path + "."):
                kept[name] = inner
        return kept
