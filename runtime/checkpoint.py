"""The checkpoint. This is the only place that decides in what order things become durable."""

import asyncio
from concurrent.futures import Executor
from dataclasses import dataclass

from ..pipeline.stages.protocol import Stage
from ..serializers.bookmarks import Cursor, dump_cursor
from .context import now_ms
from .producer import OutputProducer
from .split_keys import SplitKeys
from .table import WriteBackTable
from .transactions import Committer

# Kafka forgets a transactional id that is not used, and a local copy's age counts from its last checkpoint.
_MAX_IDLE_MS = 3_600_000


@dataclass
class TaskState:
    """All that the owner of a partition has. After any failure it is thrown away whole."""

    committer: Committer
    tables: list[WriteBackTable]
    split_keys: SplitKeys
    stage: Stage
    cursor: Cursor | None  # As last committed.
    committed_ms: int
    number: int = 0  # Of the last checkpoint. A snapshot tells by it which rows and messages belong together.

    def unsaved_bytes(self) -> int:
        return self.stage.unsaved_bytes() + sum(table.changed_bytes for table in self.tables)


async def checkpoint(state: TaskState, cursor: Cursor, producer: OutputProducer, thread: Executor) -> bool:
    """Commit the state, which must be as of `cursor`. Returns False if there was nothing new to commit.

    Only the wait for Kafka is left to `thread`. Queueing and storing rows need the interpreter's lock, and another
    thread would take it from the event loop for each row.
    """
    began_ms = now_ms()

    # 1. State and cursor become bytes with no await between, so that they agree. Then the stage works on.
    outputs = state.stage.publish(began_ms)
    state.stage.save()
    changed = cursor != state.cursor or any(o.values for o in outputs) or any(t.changed for t in state.tables)
    if not (changed or began_ms > state.committed_ms + _MAX_IDLE_MS):
        return False
    outputs = state.split_keys.delete_outdated_parts(state.tables, outputs)
    state.number += 1
    rows = {table.database.changelog: table.seal(dump_cursor(cursor, state.number)) for table in state.tables}

    # 2. Once the cursor has passed a message, nothing would send its prediction or dead letter again.
    await producer.acknowledged()

    # 3. The rows, the cursor and what the next agent reads are committed together or not at all.
    state.committer.begin(rows, outputs, state.number)
    offsets = await asyncio.get_running_loop().run_in_executor(thread, state.committer.commit)

    # 4. The local copy comes last, so that it is never ahead of Kafka.
    for table in state.tables:
        table.store(offsets[table.database.changelog] + 1, began_ms)
    state.cursor, state.committed_ms = cursor, began_ms
    return True
