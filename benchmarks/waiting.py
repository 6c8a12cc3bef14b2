"""The memory and storage that ten million waiting records take, in eight partitions' join buffers, with no broker."""

import argparse
import itertools
import os

import numpy as np
import psutil
from load import Load

from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.backtest.storage import Scratch
from collstream.pipeline.join.buffer import JoinBuffer
from collstream.pipeline.join.keys import name_hashes, with_digests
from collstream.pipeline.options import Options
from collstream.serializers.waiting import Entries

DEVICES, PARTITIONS, BATCH_RECORDS = 5000, 8, 2500


def served_records() -> Entries:
    """Real ones, from a fleet that has learned. A block is compressed alone, so repeating them gains nothing."""
    driver = Driver(Options.from_environment(os.environ), partitions=1, lag_records=5000)
    messages = Load(DEVICES).take(60_000)
    driver.send([Incoming(key, value, 1_772_496_000_000 + 12 * n) for n, (key, value) in enumerate(messages)])
    return Entries.of([record for _, record in driver._devices[0]._store.records][-BATCH_RECORDS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    records, scratch = parser.parse_args().records, Scratch()
    buffers = [JoinBuffer(scratch.table(str(number)), b"R") for number in range(PARTITIONS)]
    batch, rng = served_records(), np.random.default_rng(0)
    before = psutil.Process().memory_info().rss
    for start, buffer in zip(range(0, records, BATCH_RECORDS), itertools.cycle(buffers)):
        batch.ids = [str(number) for number in range(start, start + BATCH_RECORDS)]
        batch.numbers["digest"] = digests = rng.integers(2**64, size=BATCH_RECORDS, dtype=np.uint64)
        buffer.add(batch, with_digests(name_hashes(batch.devices, batch.ids), digests))
        buffer.save()
    memory = psutil.Process().memory_info().rss - before
    (stored,) = scratch.database.execute("SELECT sum(length(key) + length(value)) FROM rows").fetchone()
    waiting = sum(map(len, buffers))
    print(f"{waiting:,} records: {memory / 1e6:.0f} MB more memory, {stored / waiting:.0f} bytes stored for each")


if __name__ == "__main__":
    main()
