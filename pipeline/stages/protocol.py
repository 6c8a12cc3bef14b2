"""What a stage is, to the workers and to the backtest that both run it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

# No row or message that a stage makes is larger. Internal topics and their producers allow a little more.
MAX_ROW_BYTES = 7 << 20

# Counts for the metrics, keyed by a metric's name (less `collstream_`) and then its label values.
Counters = Counter[tuple[str, ...]]
Gauge = tuple[tuple[str, ...], float]


class Output(NamedTuple):
    """Messages for one of the deployment's topics. Without a partition, each goes where Java would put its key."""

    topic: Literal[
        "by-device",
        "predictions",
        "alarms",
        "open-alarms",
        "dead-letters",
        "examples",
        "training",
        "models",
        "replies",
        "settings",
    ]
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[dict[str, str]] | None = None
    partition: int | None = None


class KeyValueStore(Protocol):
    """One partition of a table. Keys that start with a zero byte belong to the runtime."""

    def get(self, key: bytes) -> bytes | None:
        """The value last put, committed or not."""
        ...

    def put(self, key: bytes, value: bytes | None) -> None:
        """None deletes. The row joins the next checkpoint."""
        ...

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """Committed rows in key order, from `start` on. Finish or drop the iterator before returning to the caller."""
        ...


class Stage(Protocol):
    """The work and live state of one partition. It is made from its tables, and thrown away after any failure."""

    behind: bool  # It has work left over. While so, `process` is called again and again, with no messages if need be.
    upgrading: bool  # It is moving an earlier release's rows. Given messages meanwhile, it would move all at once.

    def process(self, values: Sequence[bytes]) -> list[Output]:
        """Take the partition's next messages. What this returns leaves at once, and may repeat after a crash."""
        ...

    def publish(self, now_ms: int) -> list[Output]:
        """What the next agent reads. Called at every checkpoint, idle or not, and committed with the rows."""
        ...

    def save(self) -> None:
        """Put all changed state in the tables. A checkpoint calls it straight after `publish`."""
        ...

    def unsaved_bytes(self) -> int:
        """About how much the next checkpoint would write, beyond the rows already put."""
        ...

    def gauges(self) -> Iterable[Gauge]: ...
