"""Keeps workers with different settings from running at once, since each would undo what the others learn."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

from ..errors import CollstreamError, quoted
from ..pipeline.stages.protocol import Output
from ..serializers.settings import Variables, dump_variables
from ..topics.deployment import AGENTS
from ..topics.settings import PRESENT_KEY, ROLL_CALL_KEY, VARIABLES_KEY, StoredSettings, differences
from ..topics.trouble import UnreachableError
from .broadcast import Follower
from .context import WorkerContext

log = logging.getLogger(__name__)
# When all the workers are replaced together, the old ones may be told to stop this long after a new one has started.
_OVERLAP_SECONDS = 5
_ANSWER_SECONDS = 3


class Agreement:
    """A worker's part in the settings topic.

    The stored variables change only when no worker answers a roll call and the groups are empty. A group alone would
    not tell, since a worker that was killed stays in it for a session, and one that is compiling has yet to join.
    """

    def __init__(self, context: WorkerContext, variables: Variables, on_changes: Callable[[Variables], None]) -> None:
        self._context, self._variables, self._on_changes = context, variables, on_changes
        self._stored, self._agreed = StoredSettings(), False
        self._answered, self._replaced = asyncio.Event(), asyncio.Event()

    async def reach(self) -> None:
        """Returns once this worker's variables are the deployment's. Raises if workers with others are running."""
        loop, stored = asyncio.get_running_loop(), self._stored

        def pass_on(key: bytes | None, value: bytes | None) -> None:
            asyncio.run_coroutine_threadsafe(self._receive(key, value), loop).result()

        await Follower(self._context, "settings", pass_on).start()
        while stored.variables != self._variables:
            self._replaced.clear()
            if differences(self._variables, stored.variables):
                await self._wait_until_alone()
            if not self._replaced.is_set():
                for name in differences(self._variables, stored.variables):
                    before, now = quoted(stored.variables[name]), quoted(self._variables[name])
                    log.warning("The deployment's %s changes from %s to %s", name, before, now)
                self._send(VARIABLES_KEY, self._variables)
                await self._replaced.wait()
        self._agreed = True
        self._on_changes(stored.changes)

    async def _wait_until_alone(self) -> None:
        """Or until another worker has replaced the variables."""
        give_up_at, told = time.monotonic() + _OVERLAP_SECONDS, False
        while not self._replaced.is_set():
            if await self._is_answered():
                if time.monotonic() > give_up_at and not self._replaced.is_set():
                    raise self._disagreement()
                await asyncio.sleep(1)
            elif not await self._has_members():
                return
            elif not told:
                told = True
                log.info("Waiting for the workers that had other settings to leave their groups")

    async def _is_answered(self) -> bool:
        self._answered.clear()
        self._send(ROLL_CALL_KEY, {})
        await self._context.producer.acknowledged()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._answered.wait(), _ANSWER_SECONDS)
        return self._answered.is_set()

    async def _has_members(self) -> bool:
        groups = map(self._context.deployment.group, AGENTS)
        try:
            return await asyncio.to_thread(any, map(self._context.admin.has_members, groups))
        except UnreachableError:
            return True

    async def _receive(self, key: bytes | None, value: bytes | None) -> None:
        stored, changes = self._stored, self._stored.changes
        stored.receive(key, value)
        if key == PRESENT_KEY:
            self._answered.set()
        elif key == VARIABLES_KEY:
            self._replaced.set()
        if not self._agreed:
            return
        if differences(self._variables, stored.variables):  # It was frozen, or cut off, during a roll call.
            raise self._disagreement()
        if key == ROLL_CALL_KEY and not self._context.tasks.stopping:
            self._send(PRESENT_KEY, {})
        if stored.changes != changes:
            self._on_changes(stored.changes)

    def _send(self, key: bytes, variables: Variables) -> None:
        self._context.producer.send([Output("settings", [key], [dump_variables(variables)], partition=0)])

    def _disagreement(self) -> CollstreamError:
        ours, theirs = self._variables, self._stored.variables
        found = (
            f"{name} is {quoted(ours[name])} here and {quoted(theirs[name])}" for name in differences(ours, theirs)
        )
        return CollstreamError(
            f"this worker's settings disagree with those of the workers running: {' there; '.join(found)} there."
            " Give it the same, or stop them all to change a setting"
        )
