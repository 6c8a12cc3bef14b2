"""A partition that an agent reads, and the batches that are cut from it."""

import time
from collections import deque
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from confluent_kafka import Message
from faust.types import TP

_MESSAGE_OVERHEAD_BYTES = 200


@dataclass(slots=True)
class Fetched:
    """Messages as columns. Each is read out of the client's object at once, while that is in the processor's cache."""

    offsets: list[Any] = field(default_factory=list)
    times_ms: list[int] = field(default_factory=list)
    keys: list[bytes | None] = field(default_factory=list)
    values: list[bytes | None] = field(default_factory=list)
    headers: list[Any] = field(default_factory=list)  # For each message, a list of (name, value), or None.

    def __len__(self) -> int:
        return len(self.offsets)

    def extend(self, messages: list[Message]) -> None:
        self.offsets += map(Message.offset, messages)
        self.times_ms += map(itemgetter(1), map(Message.timestamp, messages))
        self.keys += map(Message.key, messages)
        self.values += map(Message.value, messages)
        self.headers += map(Message.headers, messages)

    def drop_first(self, count: int) -> None:
        for column in self.offsets, self.times_ms, self.keys, self.values, self.headers:
            del column[:count]

    def size_bytes(self, part: slice) -> int:
        keys, values = self.keys[part], self.values[part]
        return sum(map(len, filter(None, keys + values))) + _MESSAGE_OVERHEAD_BYTES * len(keys)


@dataclass(eq=False)
class Input:
    """One partition: the messages that have been fetched from it, and how far the agent has come."""

    tp: TP
    topic_id: str
    cursor: int  # The next offset to handle.
    safe: int = -1  # What comes before this offset would survive a crash.
    end: int = 0  # Where its committed messages ended, when Kafka was last asked.
    known_end: int | None = None  # The same, as far as fetches have shown too.
    first: int = 0  # Where it began when it was opened, if that was asked.
    caught_up_ms: int | None = None  # All that the partition held at this time has been handled.
    held_until: float = 0.0  # The agent wants nothing from it before this time, by `time.monotonic`.
    behind: bool = False  # The agent has work to go on with, so it is given batches even if they are empty.
    messages: Fetched = field(default_factory=Fetched)  # Not yet handled.
    size_bytes: int = 0  # Of those.
    _ends: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=60))

    def __post_init__(self) -> None:
        self.fetched = self.cursor  # The next offset to fetch.
        self.emptied_at = time.monotonic()

    @property
    def held(self) -> bool:
        return time.monotonic() < self.held_until

    @property
    def has_unfetched(self) -> bool:
        """One offset does not count, since it is often a transaction's marker."""
        return self.known_end is None or self.known_end > self.fetched + 1

    def add(self, messages: list[Message]) -> None:
        self.messages.extend(messages)
        self.size_bytes += self.messages.size_bytes(slice(-len(messages), None))
        self.fetched = self.messages.offsets[-1] + 1

    def skip_to(self, offset: int) -> None:
        """Pass offsets that hold no message, such as those of aborted transactions and of markers."""
        self.fetched = offset
        self._advance()

    def count_within(self, size_bytes: int) -> int:
        """About how many of its messages take this much, and one at least if it has any."""
        count = len(self.messages)
        return count if self.size_bytes <= size_bytes else max(1, count * size_bytes // self.size_bytes)

    def remove(self, count: int) -> None:
        """Move the cursor past its first messages."""
        if count < len(self.messages):
            self.size_bytes -= self.messages.size_bytes(slice(count))
        else:
            self.size_bytes, self.emptied_at = 0, time.monotonic()
        self.messages.drop_first(count)
        self._advance()

    def note_end(self, end: int, asked_ms: int) -> None:
        self.end, self.known_end = end, max(end, self.known_end or 0)
        self._ends.append((end, asked_ms))
        self._advance()

    def _advance(self) -> None:
        self.cursor = self.messages.offsets[0] if self.messages else self.fetched
        while self._ends and self._ends[0][0] <= self.cursor:
            self.caught_up_ms = self._ends.popleft()[1]


class MessageBatch(NamedTuple):
    """An input's next committed messages, until they are removed from it."""

    input: Input
    size: int

    def size_bytes(self) -> int:
        return self.input.messages.size_bytes(slice(self.size))

    def offsets(self) -> list[int]:
        return self.input.messages.offsets[: self.size]

    def times_ms(self) -> list[int]:
        return self.input.messages.times_ms[: self.size]

    def keys(self) -> list[bytes | None]:
        return self.input.messages.keys[: self.size]

    def values(self) -> list[bytes | None]:
        return self.input.messages.values[: self.size]

    def headers(self) -> list[Any]:
        return self.input.messages.headers[: self.size]


# What an agent handles next, with a batch for each of some inputs. It is one Faust event, since each costs 100 µs.
Slice = list[MessageBatch]
