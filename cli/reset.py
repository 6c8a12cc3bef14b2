"""Delete a stopped deployment's own topics, its consumer groups, and its state on this machine.

Your own record and label topics are not touched.
"""

import argparse
import contextlib
import fcntl
import shutil
import time
from pathlib import Path

from confluent_kafka import KafkaError

from ..errors import CollstreamError
from ..runtime.options import WorkerOptions
from ..topics.admin import TIMEOUT_SECONDS, Admin
from ..topics.connection import Connection
from ..topics.deployment import ROLES, Deployment
from .flags import add_settings, read_settings
from .stopped import agreed, stopped_groups


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="do not ask")
    add_settings(parser, Deployment, Connection, WorkerOptions)


def run(args: argparse.Namespace) -> int:
    deployment, admin = read_settings(args, Deployment), Admin(read_settings(args, Connection))
    home = read_settings(args, WorkerOptions).data_dir / deployment.name
    topics, groups = list(admin.describe(deployment.own_topics)), stopped_groups(admin, deployment)
    folders = _stopped_folders(home)
    if not (topics or groups or folders):
        print(f"There is nothing of {deployment.name} to delete.")
        return 0
    print(f"This deletes all that {deployment.name} has learned, and every message in its own topics:")
    for kind, names in ("topic", topics), ("group", groups), ("folder", folders):
        for name in names:
            print(f"  {kind:7}{name}")
    if not (args.yes or agreed("Delete them?")):
        raise CollstreamError("nothing was deleted; answer y, or pass --yes")
    # A worker may have started while the question stood.
    _delete(admin, topics, stopped_groups(admin, deployment), _stopped_folders(home))
    with contextlib.suppress(OSError):
        home.rmdir()
    print(f"Deleted {deployment.name}.")
    return 0


def _stopped_folders(home: Path) -> list[Path]:
    """Only those that a worker made, since the data folder may hold something else of the deployment's name."""
    locks = sorted(lock for role in ROLES for lock in home.glob(f"{role}-[0-9]*/lock"))
    for lock in locks:
        with lock.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:  # It may be starting, and in no group yet.
                raise CollstreamError(f"{home.name} is running: a worker holds {lock.parent}") from None
    return [lock.parent for lock in locks]


def _delete(admin: Admin, topics: list[str], groups: list[str], folders: list[Path]) -> None:
    # Groups go first, since Kafka refuses to delete one that is in use, and then nothing is lost yet.
    for name in groups:
        future = admin.client.delete_consumer_groups([name], request_timeout=TIMEOUT_SECONDS)[name]
        admin.result(f"delete group {name}", future, KafkaError.GROUP_ID_NOT_FOUND)
    if topics:
        for name, future in admin.client.delete_topics(topics, request_timeout=TIMEOUT_SECONDS).items():
            admin.result(f"delete topic {name}", future, KafkaError.UNKNOWN_TOPIC_OR_PART)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while admin.describe(topics) and time.monotonic() < deadline:  # So that the next worker finds them gone.
            time.sleep(0.1)
    for folder in folders:
        shutil.rmtree(folder)
