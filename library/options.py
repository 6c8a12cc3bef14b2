"""The workers' settings, as keyword arguments."""

import re
from typing import Any

from ..errors import CollstreamError, RefusedError
from ..learning.options import LearningOptions


def learning_options(**settings: Any) -> LearningOptions:
    """Errors name the argument, where a worker's would name the variable."""
    for declared in LearningOptions.declared():
        value = settings.get(declared.name, declared.default)
        if declared.kind == tuple[str, ...]:
            settings[declared.name] = declared.parse(value) if isinstance(value, str) else tuple(value)
        elif declared.kind is int and not hasattr(value, "__index__"):
            raise RefusedError("arguments", f"{declared.name} must be a whole number, not {value!r}")
    try:
        return LearningOptions(**settings)
    except CollstreamError as error:
        reason = re.sub(r"COLLSTREAM_(\w+)", lambda found: found[1].lower(), str(error))
        raise RefusedError("arguments", reason) from None
