"""The time, memory and size of saving and restoring snapshots, on a real broker.

A backtest fills the windows of 500 devices, whose rows are then dealt out to the whole fleet. They repeat too far apart
for the file's compression to notice. Every device then sends some records, which wait.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from load import Load
from track import local_kafka

from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.devices.rows import ACTIVITY_PREFIX, LEARNED_PREFIX
from collstream.pipeline.options import Options
from collstream.pipeline.partitioning import partition_of
from collstream.pipeline.snapshots.snapshot import Snapshot
from collstream.serializers.snapshots import Header, Row, state_table, write_snapshot

PARTITIONS, TAUGHT, LABELS, WAITING = 8, 500, 100, 10


def teach() -> Snapshot:
    driver, load, file = Driver(Options(labels_are_final=True), 1, 5000), Load(TAUGHT, 1, in_turn=True), io.BytesIO()
    driver.send([Incoming(*message) for message in load.take(TAUGHT * LABELS + 10_000)])
    driver.dump(file)
    file.seek(0)
    return Snapshot.read(file)


def dealt(taught: Snapshot, devices: int, shift: int = 0) -> Iterator[Row]:
    """`shift` gives every device another's rows."""
    yield from taught.scratch.rows("models", "iusds", "trainer")
    state = taught.state(0)
    for partition in range(PARTITIONS):
        yield state_table(partition), b"c", state.get(b"c") or b""
        numbers = (n for n in range(devices) if partition_of(f"machine-{n}", PARTITIONS) == partition)
        for place, number in enumerate(numbers):
            for prefix in ACTIVITY_PREFIX, LEARNED_PREFIX:
                row = state.get(prefix + b"machine-%d" % ((place + shift) % TAUGHT))
                yield state_table(partition), prefix + b"machine-%d" % number, row or b""


def write_files(folder: Path, devices: int) -> None:
    """`now` has records that wait. `earlier` has none, and differs in every device."""
    taught, load = teach(), Load(devices, 0, in_turn=True)
    driver = Driver(Options(), PARTITIONS, 100_000, dealt(taught, devices))
    for _ in range(WAITING * devices // 10_000):
        driver.send([Incoming(*message) for message in load.take(10_000)])
    with (folder / "now").open("wb") as file:
        driver.dump(file)
    with (folder / "earlier").open("wb") as file:
        write_snapshot(file, Header(PARTITIONS, {}), dealt(taught, devices, shift=1))


def measure(what: str, brokers: str, *arguments: object) -> None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("COLLSTREAM_")}
    command = [sys.executable, "-P", "-m", "collstream", "snapshot", *map(str, arguments), "--brokers", brokers]
    began, child = time.monotonic(), subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(child.pid, 0)
    child.returncode = status
    assert not status, f"{what} failed"
    megabytes = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(
        f"| {what} | {time.monotonic() - began:.0f} | {used.ru_utime + used.ru_stime:.1f} | {megabytes:.0f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", type=int, nargs="*", default=[10_000, 100_000])
    parser.add_argument("--write-to", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.write_to:
        return write_files(args.write_to, *args.devices)
    for devices in args.devices:
        with tempfile.TemporaryDirectory() as name:
            # In a process of its own, since a child's peak memory counts its parent's.
            subprocess.run([sys.executable, __file__, str(devices), "--write-to", name], check=True)
            now, earlier, saved = (Path(name, file) for file in ("now", "earlier", "saved"))
            print(f"\n| {devices:,} devices | seconds | CPU seconds | peak memory, MB |\n|---|---|---|---|", flush=True)
            with local_kafka() as broker:
                measure("start warm", broker.address, "restore", now, "--yes", "--name", "first")
                measure("save", broker.address, "save", saved, "--name", "first")
                restore = "restore", saved, "--yes", "--name"
                measure("restore under a new name", broker.address, *restore, "second")
                measure("the same, from 8 partitions to 12", broker.address, *restore, "third", "--partitions", 12)
                measure("roll back", broker.address, "restore", earlier, "--yes", "--name", "first")
            print(f"\nThe file takes {saved.stat().st_size / 1e6:,.0f} MB.")
    return None


if __name__ == "__main__":
    main()
