"""Show a deployment's settings, or change some of them while it runs.

A change overrides the workers' variable until it is unset, through any restart.
"""

import argparse
import json

from ..errors import CollstreamError, quoted
from ..learning.labels import class_key
from ..pipeline.options import CHANGEABLE, Options
from ..serializers.settings import Variables
from ..topics.admin import Admin
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from ..topics.reader import Reader
from ..topics.settings import change_key, change_rows, read_stored_settings
from ..topics.writer import write_rows
from .display import note, printable
from .flags import add_settings, read_settings

_PREFIX = "COLLSTREAM_"


def _short(variable: str) -> str:
    return variable.removeprefix(_PREFIX).lower()


_NAMES = ", ".join(map(_short, CHANGEABLE))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("set", "unset"), help="(default: show them)")
    parser.add_argument("settings", nargs="*", metavar="NAME=VALUE", help=f"one of {_NAMES}; to unset it, its name")
    parser.add_argument("--json", action="store_true", help="show them as one JSON object")
    add_settings(parser, Deployment, Connection)


def run(args: argparse.Namespace) -> int:
    connection, deployment = read_settings(args, Connection), read_settings(args, Deployment)
    wanted = _wanted(args.action, args.settings) if args.action else {}
    stored = read_stored_settings(Admin(connection), connection, deployment)
    if not stored.variables:
        raise CollstreamError(f"{deployment.name} has no settings on this cluster until a worker starts; see --name")
    if not wanted:
        _show(stored.variables, stored.changes, args.json)
        return 0
    changes = {name: text for name, text in {**stored.changes, **wanted}.items() if text is not None}
    options = Options.from_environment(stored.variables).changed(changes)
    texts = {name: options.to_environment()[name] for name in wanted}
    unknown = _unknown_classes(connection, deployment, options, texts)
    rows = change_rows(texts) if args.action == "set" else dict.fromkeys(map(change_key, texts))
    write_rows(connection, deployment.topic("settings"), rows)
    for name, text in texts.items():
        print(f"{_short(name)} is now {printable(text) or 'empty'}{', as its variable says' * (name not in changes)}.")
    for warning in unknown:
        note(warning)
    return 0


def _wanted(action: str, arguments: list[str]) -> dict[str, str | None]:
    """By variable. None unsets one."""
    if not arguments:
        raise CollstreamError(f"name what to {action}: {_NAMES}")
    wanted = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        variable = _PREFIX + name.strip().upper().replace("-", "_").removeprefix(_PREFIX)
        if variable not in CHANGEABLE:
            raise CollstreamError(
                f"{quoted(name)} is not a setting that changes while workers run. Those are {_NAMES};"
                " for any other, stop all the workers and change its variable"
            )
        if bool(equals) != (action == "set"):
            raise CollstreamError(
                f"{action} takes {'NAME=VALUE' if action == 'set' else 'NAME'}, not {quoted(argument)}"
            )
        wanted[variable] = text.strip().encode(errors="replace").decode() if equals else None
    return wanted


def _show(variables: Variables, changes: Variables, as_json: bool) -> None:
    in_force = {**variables, **changes}
    if as_json:
        parts = {"settings": in_force, "variables": variables, "changes": changes}
        print(json.dumps({part: {_short(name): text for name, text in of.items()} for part, of in parts.items()}))
        return
    for name, text in in_force.items():
        source = f"  (set; its variable is {quoted(variables.get(name, ''))})" * (name in changes)
        print(printable(f"{_short(name):26}{text}{source}".rstrip()))


def _unknown_classes(connection: Connection, deployment: Deployment, options: Options, texts: Variables) -> list[str]:
    """A warning for each class that these settings name, and that the fleet has had no label of."""
    naming = {
        "COLLSTREAM_THRESHOLDS": options.learning.class_thresholds(),
        "COLLSTREAM_ALARM_ON": options.alarms.alarm_on,
    }
    if not (named := [(name, label) for name in texts for label in naming.get(name, ())]):
        return []
    classes, exact = _fleet_classes(connection, deployment), options.learning.exact_labels
    keys, known = {class_key(label, exact) for label in classes}, ", ".join(map(quoted, classes[:20])) or "none yet"
    return [
        f"warning: {_short(name)} names {quoted(label)}, which is no known class; the classes are {known}"
        for name, label in named
        if class_key(label, exact) not in keys
    ]


def _fleet_classes(connection: Connection, deployment: Deployment) -> list[str]:
    from ..learning.models.registry import FLEET_KEY
    from ..pipeline.devices.model_cache import ModelCache  # It loads the compiler, which is slow.
    from ..pipeline.stages.protocol import Counters

    latest, model_cache = None, ModelCache(Counters())
    with Reader(connection, deployment, deployment.topic("models"), [0]) as reader:
        for message in reader.to_end():
            latest = message.value() if message.key() == FLEET_KEY.encode() else latest
    model_cache.receive(FLEET_KEY.encode(), latest)
    return fleet.classes if (fleet := model_cache.shared.fleet) else []
