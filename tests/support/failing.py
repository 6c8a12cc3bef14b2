"""Run as a script: a real worker whose checkpoints fail at the steps that it is given, such as `iusds:send:kill`.

Each failure waits for a checkpoint with something to lose. With `error` the step raises, as if Kafka had gone; with
`kill` the process dies there.
"""

import contextlib
import os
import signal
import sys
from types import SimpleNamespace
from unittest import mock

COMMAND = (sys.executable, "-P", __file__)
AGENTS = ("devices", "iusds", "trainer")
STEPS = ("save", "acknowledge", "send", "commit", "store", "stamp")


def sabotage(step, state, producer, fail):
    """The attribute to replace, and what with, so that `fail` is called in the middle of this step."""
    committer, database = state.committer, state.tables[-1].database
    save, commit, write = state.stage.save, committer.commit, database.write

    def write_half(rows):
        rows = list(rows)
        write(rows[: len(rows) // 2])
        fail()

    def write_all_but_the_stamp(rows):
        fail() if isinstance(rows, list) else write(rows)

    return {
        "save": (state.stage, "save", lambda: (save(), fail())),
        "acknowledge": (producer, "acknowledged", fail),
        "send": (committer, "commit", lambda: (committer._producer.flush(), fail())),  # In the log, uncommitted.
        "commit": (committer, "commit", lambda: (commit(), fail())),  # Committed, though the worker never hears so.
        "store": (database, "write", write_half),
        "stamp": (database, "write", write_all_but_the_stamp),
    }[step]


def main(plan):
    from collstream.cli.main import main
    from collstream.runtime import task

    checkpoint = task.checkpoint

    async def failing(state, cursor, producer, thread, **options):
        agent = type(state.stage).__name__.removesuffix("Stage").lower()
        at_stake = state.stage._outbox if agent == "iusds" else state.stage.unsaved_bytes()
        order = next((order for order in plan if at_stake and order.startswith(agent)), None)

        def fail():
            print(f"\nfailed at {order}", file=sys.stderr, flush=True)
            if order.endswith("kill"):
                os.kill(os.getpid(), signal.SIGKILL)
            raise task.LostError("as planned")

        producer = SimpleNamespace(acknowledged=producer.acknowledged)
        with contextlib.ExitStack() as patches:
            if order:
                plan.remove(order)
                patches.enter_context(mock.patch.object(*sabotage(order.split(":")[1], state, producer, fail)))
            return await checkpoint(state, cursor, producer, thread, **options)

    task.checkpoint = failing
    main(["worker"])


if __name__ == "__main__":
    main(os.environ["COLLSTREAM_FAILURES"].split(","))
