"""The workers' settings, as keyword arguments. Errors name the argument, where a worker's would name the variable."""

import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

from ..errors import CollstreamError, RefusedError
from ..learning.options import LearningOptions
from ..settings import Setting, Settings

MAX_PARTITIONS = 1024
S = TypeVar("S", bound=Settings)


def learning_options(**settings: Any) -> LearningOptions:
    options = take_settings(LearningOptions, settings)
    refuse_unknown(settings)
    return options


def take_settings(group: type[S], settings: dict[str, Any]) -> S:
    """Removes from `settings` those of this group."""
    values = {each.name: _value(each, settings.pop(each.name)) for each in group.declared() if each.name in settings}
    try:
        return group(**values)
    except CollstreamError as error:
        reason = re.sub(r"COLLSTREAM_(\w+)", lambda found: found[1].lower(), str(error))
        raise RefusedError("arguments", reason) from None


def refuse_unknown(settings: dict[str, Any]) -> None:
    if settings:
        raise RefusedError("arguments", f"there is no setting {min(settings)!r}")


def check_partitions(partitions: Any) -> None:
    if not isinstance(partitions, numbers.Integral) or not 1 <= int(partitions) <= MAX_PARTITIONS:
        raise RefusedError("arguments", f"partitions goes from 1 to {MAX_PARTITIONS}, not {partitions!r}")


def _value(setting: Setting, value: Any) -> Any:
    if value is None:
        return setting.default
    if setting.kind == tuple[str, ...]:
        if isinstance(value, Mapping):  # Such as thresholds={"fault": 0.2}.
            return tuple(f"{_text(name)}={number}" for name, number in value.items())
        if isinstance(value, Iterable):
            return setting.parse(value) if isinstance(value, str) else tuple(map(str, value))
    elif setting.kind is str:
        if isinstance(value, str | numbers.Integral):
            return _text(value)
    elif setting.kind is bool:
        if isinstance(value, numbers.Integral) or type(value).__name__ == "bool":  # That of numpy too.
            return bool(value)
    elif isinstance(value, numbers.Integral if setting.kind is int else numbers.Real):
        return setting.kind(cast(Any, value))
    wanted = {int: "a whole number", float: "a number", bool: "True or False", str: "a string"}
    raise RefusedError("arguments", f"{setting.name} must be {wanted.get(setting.kind, 'a list')}, not {value!r}")


def _text(value: Any) -> str:
    """As a label is compared."""
    return str(value).lower() if isinstance(value, bool) else str(value)
