"""The user's own function, for messages that no layout describes."""

import hashlib
import importlib
import inspect
import itertools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import CollstreamError, RefusedError, quoted
from ...settings import Settings, setting
from ..packets import MAX_ITEMS
from ..values import fields_of, plain
from .framing import Headers
from .items import check_count

_MAX_REASON_CHARACTERS = 200


@dataclass(frozen=True)
class TransformOptions(Settings):
    """Your own code.

    It is apart from the Layout, which is stored with a fleet: what is read from a file or a topic must never run code.
    """

    transform: str = setting("", "module:function that turns a message of your topics into records and labels")

    def fingerprint(self) -> dict[str, str]:
        """A variable that may be stored, so that workers can agree on the transform without it being named."""
        return {
            "COLLSTREAM_TRANSFORM_HASH": self.transform and hashlib.sha256(self.transform.encode()).hexdigest()[:12]
        }

    def load(self) -> "Transform | None":
        if not self.transform:
            return None
        module, _, name = self.transform.partition(":")
        if not (name.isidentifier() and all(map(str.isidentifier, module.split(".")))):
            raise CollstreamError(f"COLLSTREAM_TRANSFORM takes module:function, not {quoted(self.transform)}")
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.append(here)  # Last, so that no file there stands in for an installed package.
        try:
            function = getattr(importlib.import_module(module), name)
        except Exception as error:  # Importing runs the user's code.
            raise CollstreamError(f"cannot load COLLSTREAM_TRANSFORM={self.transform}: {_described(error)}") from None
        return Transform(function)


class Transform:
    """Calls the user's function.

    The function takes a message and, if it has parameters of those names, its `key`, `topic` and `headers`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            signature = inspect.signature(function)
            self._wanted = {"key", "topic", "headers"}.intersection(list(signature.parameters)[1:])
            signature.bind(None, **dict.fromkeys(self._wanted))
        except (TypeError, ValueError):
            raise CollstreamError(
                "a transform is a function of a message, and maybe of key, topic and headers"
            ) from None
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise CollstreamError("a transform is a plain function, not an async one")
        self._function = function

    def apply(self, message: Any, topic: str, key: Any, headers: Headers) -> tuple[list[Any], bool]:
        """What it makes of the message, in JSON's types, and whether that was a list."""
        given = {"key": plain(key), "topic": topic, "headers": dict(headers or ())} if self._wanted else {}
        try:
            made = self._function(message, **{name: given[name] for name in self._wanted})
            is_list = isinstance(made, Iterable) and not isinstance(made, str | bytes) and fields_of(made) is None
            outputs = list(itertools.islice(made, MAX_ITEMS + 1)) if is_list else [made]
            outputs = [plain(output, dates=True) for output in outputs if output is not None]
        except (Exception, SystemExit) as error:
            raise RefusedError("transform", f"the transform raised {_described(error)}") from None
        check_count(outputs)
        return outputs, is_list


def _described(error: BaseException) -> str:
    text = ascii(str(error)[:_MAX_REASON_CHARACTERS])[1:-1].replace("\\'", "'")
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
