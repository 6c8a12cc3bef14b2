"""Add your own model to every device's pool, list those that are there, or remove one.

A model is an ONNX file that gives a probability for each class. It is checked before it is published.
"""

import argparse
import json
from pathlib import Path

from ..errors import CollstreamError, CorruptError, NewerVersionError
from ..learning.models.registry import MAX_USER_MODELS, USER_PREFIX
from ..pipeline.stages.protocol import MAX_ROW_BYTES
from ..pipeline.user_models.opening import open_onnx
from ..serializers.user_models import dump_user_model, load_user_model, user_key
from ..topics.admin import Admin, ensure_topic
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from ..topics.reader import Reader
from ..topics.writer import write_large_row
from .display import note, printable
from .flags import add_settings, read_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("add", "list", "remove"), default="list", help="(default: list)")
    parser.add_argument("model", nargs="?", metavar="NAME", help="it joins as user:NAME, and replaces one of that name")
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE.onnx")
    add_column_arguments(parser)
    parser.add_argument("--json", action="store_true", help="list them as JSON Lines")
    add_settings(parser, Deployment, Connection)


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--features", metavar="A,B,C", help="the model's input columns, in order, unless it names them")
    parser.add_argument("--classes", metavar="A,B", help="its output columns, in order, unless it names them")


def run(args: argparse.Namespace) -> int:
    takes = {"add": ["NAME", "FILE.onnx"], "remove": ["NAME"], "list": []}[args.action]
    if (args.model is not None) + (args.file is not None) != len(takes):
        raise CollstreamError(f"models {args.action} takes {' and '.join(takes) or 'no name'}")
    connection, deployment = read_settings(args, Connection), read_settings(args, Deployment)
    model = open_onnx(args.model, args.file, args.features, args.classes) if args.action == "add" else None
    admin, topic = Admin(connection), deployment.topic("models")
    if exists := bool(admin.describe([topic])):
        present = _read(connection, deployment)
    elif model:
        present = {}
    else:
        raise CollstreamError(f"{deployment.name} has no models on this cluster; see --name")
    if args.action == "list":
        _list(present, args.json)
    elif model:
        if model.name not in present and len(present) >= MAX_USER_MODELS:
            raise CollstreamError(f"{deployment.name} has {MAX_USER_MODELS} models of yours already; remove one")
        if not exists:
            ensure_topic(connection, deployment, "models")
            note(f"no worker of {deployment.name} has run yet, so the model waits for one")
        write_large_row(admin, connection, topic, model.name.encode(), dump_user_model(model.file), MAX_ROW_BYTES)
        done = "Replaced" if model.name in present else "Added"
        print(printable(f"{done} {model.name}: {_columns(model.features, model.classes)}."))
    else:
        if (key := user_key(args.model)) not in present:
            raise CollstreamError(f"{deployment.name} has no model {key}")
        write_large_row(admin, connection, topic, key.encode(), None, MAX_ROW_BYTES)
        print(f"Removed {key}.")
    return 0


def _read(connection: Connection, deployment: Deployment) -> dict[str, bytes]:
    latest = dict[str, bytes | None]()
    with Reader(connection, deployment, deployment.topic("models"), [0]) as reader:
        for message in reader.to_end():
            if (key := (message.key() or b"").decode(errors="replace")).startswith(USER_PREFIX):
                latest[key] = message.value()
    return {key: value for key, value in sorted(latest.items()) if value is not None}


def _list(present: dict[str, bytes], as_json: bool) -> None:
    if not present:
        note("there is no model of yours; see `collstream models add`")
    for key, value in present.items():
        try:
            onnx, features, classes = load_user_model(value)
        except (CorruptError, NewerVersionError) as error:
            note(f"workers skip {printable(key)}: {error}")
            continue
        if as_json:
            print(json.dumps({"model": key, "features": features, "classes": classes, "bytes": len(onnx)}))
        else:
            print(printable(f"{key}: {_columns(features, classes)} ({len(onnx):,} bytes)"))


def _columns(features: list[str], classes: list[str]) -> str:
    return f"from {', '.join(features)} to {', '.join(classes)}"
