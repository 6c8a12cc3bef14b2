"""Bringing a partition's local database up to date from its changelog. It all blocks."""

import logging
import time
from collections.abc import Callable

from ..errors import CorruptError, NewerVersionError
from ..serializers.bookmarks import Stamp, dump_stamp, load_stamp
from ..topics.catalogue import tombstone_ms
from ..topics.reader import Reader
from .context import WorkerContext, now_ms
from .store import DamagedError, Database
from .table import STAMP_KEY, WriteBackTable
from .transactions import TRANSACTION_SECONDS, LostError

log = logging.getLogger(__name__)


def fresh_for_ms(context: WorkerContext, changelog: str) -> int:
    """A copy that is older may have missed deletions that compaction has since dropped."""
    return tombstone_ms(context.cluster.configs[changelog]) // 2


def restore(
    context: WorkerContext, database: Database, claim_offset: int, progress: Callable[[], None]
) -> WriteBackTable:
    """Read up to the row that this owner has just committed, after which no earlier one can have written."""
    blank = Stamp(context.cluster.id, context.cluster.topics[database.changelog].id, 0, now_ms())
    stamp = _trusted_stamp(context, database, blank, claim_offset)
    if stamp is None:
        database.wipe()
        stamp = blank
    # Between the last row stored and the claim there is always a commit marker. If that is all, nothing is missing.
    if claim_offset > stamp.offset + bool(stamp.offset):
        _copy(context, database, stamp, claim_offset, progress)
    stamp = blank._replace(offset=claim_offset + 1)
    database.write([(STAMP_KEY, dump_stamp(stamp))])
    database.flush()
    return WriteBackTable(database, stamp)


def _trusted_stamp(context: WorkerContext, database: Database, blank: Stamp, claim_offset: int) -> Stamp | None:
    if not database.path.exists():
        return None
    try:
        stamp = load_stamp(database.get(STAMP_KEY) or b"")
    except (DamagedError, CorruptError, NewerVersionError) as error:
        why = str(error)
    else:
        if (stamp.cluster_id, stamp.topic_id) != (blank.cluster_id, blank.topic_id):
            why = "it is from another cluster, or an earlier topic"
        elif stamp.offset > claim_offset:
            why = "it has rows that Kafka has lost"
        elif blank.complete_ms - stamp.complete_ms > fresh_for_ms(context, database.changelog):
            why = "it is too old to catch up"
        else:
            return stamp
    log.warning("Rebuilding %s from Kafka: %s", database.path, why)
    return None


def _copy(
    context: WorkerContext, database: Database, stamp: Stamp, claim_offset: int, progress: Callable[[], None]
) -> None:
    # Not up to the end that Kafka reports: that stops short of the claim until the claim's marker has been written.
    with Reader(
        context.connection, context.deployment, database.changelog, {database.partition: stamp.offset}
    ) as reader:
        heard_at = time.monotonic()
        while stamp.offset <= claim_offset:
            if messages := reader.poll(0.02):
                heard_at, stamp = time.monotonic(), stamp._replace(offset=(messages[-1].offset() or 0) + 1)
                if stamp.offset > claim_offset + 1:
                    raise LostError("another worker has claimed the partition")
                rows = [(message.key() or b"", message.value()) for message in messages]
                database.write([*rows, (STAMP_KEY, dump_stamp(stamp))])
                progress()
            elif time.monotonic() > heard_at + 2 * TRANSACTION_SECONDS:
                raise LostError(f"{database.changelog} could not be read")
