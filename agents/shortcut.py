"""The way from a worker's router to its own devices agent, by which live packets need not wait for Kafka's copy.

A stage skips whatever comes before its place in a source, so a packet must never overtake an earlier one of its source.
Hence the packets for a partition form runs, each with a random key of its own on by-device. A run is read from memory
only once its first packet has come back from Kafka, since all that was written before it has then been read.
"""

import os
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field

from faust.types import TP

from ..pipeline.stages.protocol import Output
from ..runtime.inputs import Input, MessageBatch

MAX_UNREAD_BYTES = 64 << 10  # Of one run. Past this it ends, and its packets are read from Kafka.


@dataclass
class _Run:
    """Packets that this router has sent to one partition, one after another."""

    key: bytes = field(default_factory=lambda: os.urandom(16))
    unread: list[bytes] = field(default_factory=list)
    has_returned: bool = False  # Its first packet has.


class Shortcut:
    def __init__(self, topic: str, inputs: Mapping[TP, Input]) -> None:
        """`inputs` are the devices agent's. One that starts over is a new input, and so has no run."""
        self._topic, self.inputs = topic, inputs
        self._runs = weakref.WeakKeyDictionary[Input, _Run]()

    def offer(self, output: Output, is_live: bool) -> Output:
        """Take note of what the router is about to send, and return it as it must be sent."""
        input = self.inputs.get(TP(self._topic, output.partition or 0))
        if output.topic != "by-device" or input is None:
            return output
        if not is_live:
            self._runs.pop(input, None)
            return output
        run = self._runs.get(input) or self._runs.setdefault(input, _Run())
        run.unread += filter(None, output.values)
        if sum(map(len, run.unread)) > MAX_UNREAD_BYTES:
            del self._runs[input]
            return output
        input.behind |= run.has_returned
        return output._replace(keys=[run.key] * len(output.values))

    def end_runs(self) -> None:
        """Call this before offering from a source that is new to the router. Another may have routed it until now."""
        self._runs.clear()

    def read(self, batch: MessageBatch) -> list[bytes | None]:
        """The batch's values, with the packets that are still on their way, and without copies of those read early."""
        run, keys, values = self._runs.get(batch.input), batch.keys(), batch.values()
        if not run or not (run.has_returned or run.key in keys):
            return values
        start = 0 if run.has_returned else keys.index(run.key)
        # The run goes first, since a heartbeat must not overtake the packets that it vouches for.
        later = (value for key, value in zip(keys[start:], values[start:], strict=True) if key != run.key)
        unread, run.unread, run.has_returned = run.unread, [], True
        return [*values[:start], *unread, *later]
