"""The entry point. A command is a module with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from ..errors import CollstreamError

COMMANDS = {
    "up": "run Kafka, a worker and the console on this machine, without Docker",
    "worker": "run one worker",
    "serve": "take records and labels over HTTP, and serve the console",
    "demo": "feed a generated fleet to a running worker, and show how it does",
    "feed": "send a file to a deployment",
    "evaluate": "backtest a file, with no broker",
    "balance": "under-sample a table with IUSDS",
    "inspect": "show why a device answers as it does, or list the fleet",
    "doctor": "sample your topics, and show what would happen",
    "settings": "show a deployment's settings, or change them while it runs",
    "snapshot": "save all that a deployment has learned, or restore it",
    "models": "add your own model to every device's pool, or list or remove yours",
    "reset": "delete a stopped deployment's topics, groups and state",
}


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Our matrices are small, and its idle threads spin.
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser("collstream", description="A classifier for every Kafka key.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, about in COMMANDS.items():
        command = commands.add_parser(name, help=about)
        if argv and argv[0] == name:  # Only this one is imported: Faust and numba are slow to load.
            module = importlib.import_module(f".{name}", __package__)
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    args = parser.parse_args(argv or ["--help"])
    if isinstance(sys.stdout, io.TextIOWrapper):  # Users' text may be beyond the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return args.run(args)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails again.
        return 0
    except (CollstreamError, OSError) as error:
        print(f"collstream: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
