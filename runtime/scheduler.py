"""Which of the fetched messages an agent handles next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from .inputs import Input, MessageBatch, Slice


class Scheduler(Protocol):
    def next_slice(self, inputs: Sequence[Input]) -> Slice:
        """The next work from these inputs, none of which is held. It is empty if the agent should wait."""
        ...


@dataclass
class RoundRobin:
    """Each input has a turn. Nothing is waited for, so batches are small under light traffic and grow with load.

    Nothing else in the worker runs while a batch is handled, so it is kept to `batch_bytes`. But beside an agent with a
    backlog, turns may be a second apart. So an input that has fallen behind gives half of what it has fetched.
    """

    batch_bytes: int

    def next_slice(self, inputs: Sequence[Input]) -> Slice:
        ready = (input for input in inputs if input.messages or input.behind)
        return [MessageBatch(i, i.count_within(max(self.batch_bytes, i.size_bytes // 2))) for i in ready]
