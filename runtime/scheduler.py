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
    """Each input has a turn. Nothing is waited for, so batches are small under light traffic and grow with load."""

    batch_bytes: int  # Nothing else in the worker runs while a batch is handled.

    def next_slice(self, inputs: Sequence[Input]) -> Slice:
        ready = (input for input in inputs if input.messages or input.behind)
        return [MessageBatch(input, input.count_within(self.batch_bytes)) for input in ready]
