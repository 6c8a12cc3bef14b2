"""Every step from one version of a format to the next."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ...errors import MissingMigrationError
from ..activity import ACTIVITY
from ..chunker import HEAD, RECORDS
from ..devices import LEARNED, PARTITION_MODEL
from ..examples import EXAMPLES
from ..frames import Format
from ..learner import LEARNER
from ..models import FLEET
from ..packets import PACKET
from ..progress import PROGRESS
from ..snapshots import SNAPSHOT
from ..training_set import PIECE
from . import examples, learning, snapshots
from .packets import PACKET_1, packet_from_1
from .waiting import PROGRESS_1, progress_from_1


class Step(NamedTuple):
    """How a format reads the version before it."""

    previous: Format
    convert: Callable[[bytes], bytes]  # From a payload of `previous` to a payload of the next version.


# By the format that a step leads to. A tag would not do as the key: a saved fleet and the fleet's model share one.
STEPS: dict[Format, Step] = {
    LEARNED: Step(learning.LEARNED_1, learning.upgrade_learned),
    PARTITION_MODEL: Step(learning.PARTITION_MODEL_1, learning.upgrade_partition_model),
    FLEET: Step(learning.FLEET_1, learning.upgrade_fleet),
    LEARNER: Step(learning.LEARNER_1, learning.upgrade_learner),
    PACKET: Step(PACKET_1, packet_from_1),
    EXAMPLES: Step(examples.EXAMPLES_1, examples.upgrade_examples),
    HEAD: Step(examples.HEAD_1, examples.upgrade_head),
    RECORDS: Step(examples.RECORDS_1, examples.upgrade_records),
    ACTIVITY: Step(replace(ACTIVITY, version=1), bytes),  # Version 2 may end with a history.
    PIECE: Step(examples.PIECE_1, examples.upgrade_piece),
    PROGRESS: Step(PROGRESS_1, progress_from_1),
    SNAPSHOT: Step(snapshots.SAVED_1, snapshots.upgrade_frame),
}


def migrate(target: Format, data: bytes) -> bytes:
    """The payload of bytes that an earlier version sealed, as `target` lays it out."""
    if (step := STEPS.get(target)) is None:
        raise MissingMigrationError(
            f"{target.name} has version {target.version_of(data)}, "
            f"and this release has no step from version {target.version - 1} to {target.version}"
        )
    return step.convert(step.previous.open(data))
