"""The memory and storage that ten million waiting records take, in eight partitions' rooms, with no broker."""

import argparse
import itertools

import numpy as np
import psutil
from load import Load

from collstream.pipeline.backtest.storage import Scratch
from collstream.pipeline.join.buffer import JoinBuffer
from collstream.serializers.waiting import Entry

DEVICES, PARTITIONS, BATCH_RECORDS, MEMO_BYTES = 5000, 8, 2500, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=10_000_000)
    records, scratch = parser.parse_args().records, Scratch()
    rooms = [JoinBuffer(scratch.table(str(number)), b"r") for number in range(PARTITIONS)]
    # A segment is compressed alone, so repeating the readings much later gains nothing. Random memos flatter none.
    memos = np.random.default_rng(0).integers(32, size=(20_000, MEMO_BYTES), dtype=np.uint8)
    messages = Load(DEVICES, label_share=0).take(len(memos))
    samples = itertools.cycle([(k.decode(), v, m.tobytes()) for (k, v), m in zip(messages, memos, strict=True)])
    before = psutil.Process().memory_info().rss
    for start, room in zip(range(0, records, BATCH_RECORDS), itertools.cycle(rooms)):
        for number, (device, body, memo) in zip(range(start, start + BATCH_RECORDS), samples, strict=False):
            room.add(Entry(device, str(number), body, number, 12 * number, 12 * number, "ok", memo))
        room.save()
    memory = psutil.Process().memory_info().rss - before
    (stored,) = scratch.database.execute("SELECT sum(length(key) + length(value)) FROM rows").fetchone()
    waiting = sum(room.count for room in rooms)
    print(f"{waiting:,} records: {memory / 1e6:.0f} MB more memory, {stored / waiting:.0f} bytes stored for each")


if __name__ == "__main__":
    main()
