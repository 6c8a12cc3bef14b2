"""How a setting is declared. Each floor keeps its own, in frozen dataclasses.

The field `wait_seconds` is the variable COLLSTREAM_WAIT_SECONDS and the flag --wait-seconds.
"""

import dataclasses
import math
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from .errors import CollstreamError, quoted

T = TypeVar("T")
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def setting(
    default: T,
    about: str,
    *,
    choices: tuple[str, ...] = (),
    least: float = -math.inf,
    most: float = math.inf,
    secret: bool = False,
    local: bool = False,
) -> T:
    """Declare a field of type str, int, float, bool, Path or tuple[str, ...]; users write the last with commas.

    Workers may differ in a setting that is `local`, though they must agree on the rest of its group.
    """
    metadata = {"about": about, "choices": choices, "least": least, "most": most, "secret": secret, "local": local}
    return dataclasses.field(default=default, repr=not secret, metadata=metadata)


class Setting(NamedTuple):
    """One declared field."""

    name: str
    kind: Any
    default: Any
    about: str
    choices: tuple[str, ...]
    least: float
    most: float
    secret: bool
    local: bool

    @property
    def variable(self) -> str:
        return f"COLLSTREAM_{self.name.upper()}"

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    def parse(self, text: str) -> Any:
        if self.kind is bool:
            return _TRUTHS[text.strip().lower()]
        if self.kind == tuple[str, ...]:
            return tuple(part.strip() for part in text.split(",") if part.strip())
        return Path(text).expanduser() if self.kind is Path else self.kind(text)

    def show(self, value: Any) -> str:
        """The text that parses to `value`."""
        if isinstance(value, tuple):
            return ",".join(value)
        return str(value).lower() if isinstance(value, bool) else str(value).removesuffix(".0" * (self.kind is float))

    def check(self, value: Any) -> None:
        if self.kind in (int, float) and not (math.isfinite(value) and self.least <= value <= self.most):
            span = f"at least {self.least:g}" if self.most == math.inf else f"from {self.least:g} to {self.most:g}"
            raise CollstreamError(f"{self.variable} must be {span}, not {value}")
        for part in value if isinstance(value, tuple) else [value]:
            if self.choices and part not in self.choices:
                raise CollstreamError(f"{self.variable} takes {', '.join(self.choices)}; not {quoted(str(part))}")


@dataclasses.dataclass(frozen=True)
class Settings:
    """A group of settings, checked when it is made."""

    def __post_init__(self) -> None:
        for declared in self.declared():
            declared.check(getattr(self, declared.name))

    @classmethod
    def declared(cls) -> list[Setting]:
        kinds = typing.get_type_hints(cls)
        return [Setting(f.name, kinds[f.name], f.default, **f.metadata) for f in dataclasses.fields(cls)]

    @classmethod
    def from_environment(cls, variables: Mapping[str, str]) -> Self:
        """An empty variable counts as unset, which is how docker-compose passes on an unset one."""
        values = {}
        for declared in cls.declared():
            if text := variables.get(declared.variable):
                try:
                    values[declared.name] = declared.parse(text)
                except (KeyError, ValueError):
                    wanted = {bool: "true or false", int: "a whole number"}.get(declared.kind, "a number")
                    raise CollstreamError(f"{declared.variable} must be {wanted}, not {quoted(text)}") from None
        return cls(**values)

    def to_environment(self) -> dict[str, str]:
        return {declared.variable: declared.show(getattr(self, declared.name)) for declared in self.declared()}


def shared_variables(*groups: Settings) -> dict[str, str]:
    """What workers must agree on, each in one spelling: the order of a list means nothing."""
    values = {each: getattr(group, each.name) for group in groups for each in group.declared()}
    return {
        each.variable: each.show(tuple(sorted(value)) if isinstance(value, tuple) else value)
        for each, value in values.items()
        if not (each.local or each.secret)
    }
