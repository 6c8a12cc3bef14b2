"""The arguments of `collstream snapshot`, and its main function."""

import argparse
import os
import signal
import sqlite3
import sys
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from ...errors import CollstreamError, CorruptError, NewerVersionError
from ...pipeline.options import Options
from ...serializers.snapshots import Header
from ...settings import shared_variables
from ...topics.admin import Admin
from ...topics.connection import Connection
from ...topics.deployment import Deployment
from ...topics.settings import differences, read_stored_settings
from ..display import note, printable, progress
from ..flags import add_settings, read_settings
from ..stopped import agreed, stopped_groups
from .saving import save
from .schedule import keep_saving


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=("save", "restore", "schedule"))
    add("path", type=Path, metavar="FILE", help="the snapshot; to schedule, a folder for them")
    add("--yes", action="store_true", help="restore without asking")
    add("--every-hours", type=_positive, default=24, metavar="N", help="how often a schedule saves (default: 24)")
    add("--keep-days", type=_positive, default=7, metavar="N", help="how long it keeps each (default: 7)")
    add_settings(parser, Deployment, Connection)


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < 1e6:
        raise argparse.ArgumentTypeError("it must be above 0, and under a million")
    return number


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that a draft is deleted, and a transaction aborted.
    connection, deployment = read_settings(args, Connection), read_settings(args, Deployment)
    if args.action == "schedule":
        every_seconds, keep_seconds = args.every_hours * 3600, args.keep_days * 86_400
        keep_saving(
            args.path, deployment.name, every_seconds, keep_seconds, lambda to: _save(connection, deployment, to)
        )
    elif args.action == "save":
        _save(connection, deployment, args.path)
    else:
        try:
            _restore(args, connection, deployment)
        except sqlite3.OperationalError as error:
            raise _no_room(error) from None
    return 0


def _save(connection: Connection, deployment: Deployment, path: Path) -> None:
    if (path.exists() and not path.is_file()) or not path.parent.is_dir():
        raise CollstreamError(f"{path}: a snapshot needs a file name, in a folder that exists")
    try:
        with progress("Saving") as show:
            save(connection, deployment, path, show)
    except sqlite3.OperationalError as error:
        raise _no_room(error) from None
    print(f"Saved {deployment.name} to {printable(str(path))}: {path.stat().st_size / 1e6:,.1f} MB.", flush=True)


def _no_room(error: sqlite3.OperationalError) -> CollstreamError:
    return CollstreamError(f"cannot keep rows in the temporary folder, which TMPDIR names: {error}")


def _restore(args: argparse.Namespace, connection: Connection, deployment: Deployment) -> None:
    # These load the compiler, which saving does not need.
    from ...pipeline.devices.rows import ACTIVITY_PREFIX
    from ...pipeline.snapshots.snapshot import Snapshot
    from .restoring import restore, skip_what_was_read

    admin = Admin(connection)
    stopped_groups(admin, deployment)
    try:
        with args.path.open("rb") as file, progress("Checking"):
            snapshot = Snapshot.read(file)
    except (CorruptError, NewerVersionError) as error:
        raise type(error)(f"{args.path}: {error}. Nothing was restored") from None
    if state := admin.describe([topic := deployment.topic("devices-state")]).get(topic):
        # Only a count that was asked for has to fit.
        deployment = read_settings(args, Deployment, {"COLLSTREAM_PARTITIONS": str(state.partitions)})
    devices = sum(1 for _ in snapshot.rows(ACTIVITY_PREFIX))
    print(f"{printable(str(args.path))} holds {devices:,} device{'s' * (devices != 1)}, {_origin(snapshot.header)}.")
    if state:
        print(f"This replaces all that {deployment.name} has learned, and drops every label that the file lacks.")
    else:
        print(f"This starts {deployment.name} from it, with {deployment.partitions} partitions.")
    if not (args.yes or agreed("Restore it?")):
        raise CollstreamError("nothing was restored; answer y, or pass --yes")
    stopped_groups(admin, deployment)  # A worker may have started while the question stood.
    with progress("Restoring") as show:
        new = restore(connection, deployment, snapshot, show)
    skip_what_was_read(admin, deployment, new)
    print(f"Restored {deployment.name}.")
    _note_settings(admin, connection, deployment, snapshot.header)


def _origin(header: Header) -> str:
    if header.counts:
        return f"from a {'Fleet' if header.ledger else 'backtest'}"
    taken = datetime.fromtimestamp(header.time_ms % 2**45 / 1000, UTC)
    return f"taken from {printable(header.name)} at {taken:%Y-%m-%d %H:%M:%S} UTC"


def _note_settings(admin: Admin, connection: Connection, deployment: Deployment, header: Header) -> None:
    """Settings are not restored, since a copy is made to try others."""
    stored, saved = read_stored_settings(admin, connection, deployment), Options.from_environment(header.settings)
    ours = {**(stored.variables or shared_variables(*Options.from_environment(os.environ).groups)), **stored.changes}
    theirs = shared_variables(*(replace(saved, join=Options().join) if header.ledger else saved).groups)
    if names := differences(theirs, ours):
        note("settings are not restored, and the file's differ: " + " ".join(f"{n}={theirs[n]}" for n in names))
