"""Where things are in a user's own JSON."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ..errors import CollstreamError
from ..learning.features.hashing import MAX_NESTING, embedded_json
from ..settings import Settings, setting
from .packets import Kind

MAX_PATH_PLACE = 100
_CONTAINERS = frozenset((dict, list, str))


@dataclass(frozen=True)
class Layout(Settings):
    """Where things are in the messages of your own topics."""

    device_field: str = setting("", "dotted path to the device id; without it, the message's key")
    id_field: str = setting("id", "dotted path to the id that joins a record and its label")
    label_field: str = setting("label", "dotted path to the label")
    time_field: str = setting("", "dotted path to a record's time, for labels by span; without it, Kafka's timestamp")
    features_field: str = setting("features", "dotted path to the features; . is every field not named above")
    ignore: tuple[str, ...] = setting((), "comma-separated paths or patterns, such as debug.*, that are not features")
    label_device_field: str = setting("", "dotted path to a label's device; without it, as for a record")
    label_id_field: str = setting("", "dotted path to the id of a label's record; without it, as for a record")
    label_time_field: str = setting("", "dotted path to when a label was given; without it, as for a record")
    from_field: str = setting("from", "dotted path to the start of a label's span")
    to_field: str = setting("to", "dotted path to the end of a label's span")
    each_field: str = setting("", "dotted path to a list, each of whose items is a record or a label")
    sensor_field: str = setting("", "dotted path to the sensor's name, where a message holds one sensor")
    value_field: str = setting("value", "dotted path to that sensor's value")
    time_format: str = setting("", "strptime format of times that could be read two ways, such as %d/%m/%Y")
    decimal: str = setting(
        "auto", "the decimal mark of numbers such as 1,234 and 1.234 in text", choices=("auto", "point", "comma")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_field != "value" and not self.sensor_field:
            raise CollstreamError("COLLSTREAM_VALUE_FIELD needs COLLSTREAM_SENSOR_FIELD")

    def of(self, kind: Kind) -> "Layout":
        """The paths that hold on one kind of topic."""
        if kind == "own":
            return Layout(
                time_field=self.time_field, ignore=self.ignore, time_format=self.time_format, decimal=self.decimal
            )
        if kind == "labels":
            return replace(
                self,
                device_field=self.label_device_field or self.device_field,
                id_field=self.label_id_field or self.id_field,
                time_field=self.label_time_field or self.time_field,
            )
        return self


@functools.lru_cache(maxsize=1024)
def getter(path: str) -> Callable[[dict[str, Any]], Any]:
    """Follows a dotted path, to None if it ends early.

    A step may be a place in a list, or go into JSON that a string holds. A field whose own name holds dots counts too.
    """
    if "." not in path:
        return lambda body: body.get(path)
    # Each way to cut the path into a field's name and the rest.
    cuts = [(path[: dot.start()], path[dot.end() :]) for dot in re.finditer(r"\.", path)]
    steps = [(name, getter(rest)) for name, rest in cuts if name]

    def follow(body: dict[str, Any]) -> Any:
        if path in body:
            return body[path]
        for name, follow_rest in steps:
            if type(inner := body.get(name)) is str:
                inner = embedded_json(inner)
            if type(inner) is list:
                inner = {str(place): item for place, item in enumerate(inner[:MAX_PATH_PLACE])}
            if type(inner) is dict:
                return follow_rest(inner)
        return None

    return follow


class Pruner:
    """Leaves out the fields that are not features. A pattern may start at the message's root or at its features."""

    def __init__(self, paths: Iterable[str], patterns: Iterable[str], root: str) -> None:
        exact, loose = set(paths), re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
        self._unwanted = functools.lru_cache(maxsize=8192)(
            lambda path: root + path in exact or bool(loose.match(path) or loose.match(root + path))
        )

    def prune(self, fields: dict[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
        kept, unwanted = {}, self._unwanted
        for name, value in fields.items():
            path = prefix + name
            if len(path) <= 1024 and unwanted(path):  # Longer ones are refused later, and must not fill the cache.
                continue
            if type(value) not in _CONTAINERS or depth > MAX_NESTING:
                kept[name] = value
            elif (inner := self._prune_inside(value, path + ".", depth + 1)) != {}:
                kept[name] = inner
        return kept

    def _prune_inside(self, value: Any, prefix: str, depth: int) -> Any:
        """A label, or what must not be stored, may also lie in a list's objects, or in JSON that a string holds."""
        if type(value) is dict:
            return self.prune(value, prefix, depth)
        if type(value) is str:
            if not (whole := embedded_json(value)) or (kept := self._prune_inside(whole, prefix, depth)) == whole:
                return value
            return kept
        if dict not in map(type, value):
            return value
        kept = self.prune({str(place): item for place, item in enumerate(value)}, prefix, depth)
        return [kept.get(str(place)) for place in range(len(value))]
