"""Settings as flags. A flag overrides its environment variable."""

import argparse
import inspect
import os
from collections.abc import Mapping
from typing import TypeVar

from ..settings import Settings

S = TypeVar("S", bound=Settings)


def add_settings(parser: argparse.ArgumentParser, *groups: type[Settings]) -> None:
    parser.epilog = "Each setting is also a variable: --wait-seconds is COLLSTREAM_WAIT_SECONDS."
    for group in groups:
        section = parser.add_argument_group((inspect.getdoc(group) or "").partition("\n")[0].rstrip("."))
        for setting in group.declared():
            default = setting.show(setting.default)
            about = f"{setting.about} (default: {default})" if default else setting.about
            metavar = "|".join(setting.choices) if setting.kind is str and setting.choices else "VALUE"
            section.add_argument(setting.flag, dest=setting.variable, metavar=metavar, help=about.replace("%", "%%"))


def read_settings(args: argparse.Namespace, group: type[S], defaults: Mapping[str, str] = {}) -> S:
    """`defaults` stand for the variables that are not set."""
    flags = {name: text for name, text in vars(args).items() if name.startswith("COLLSTREAM_") and text is not None}
    given = {name: text for name, text in (os.environ | flags).items() if text}
    return group.from_environment({**defaults, **given})
