"""One collstream worker, with all its roles and its defaults, beside River on Quix Streams and on stock Faust."""

import argparse
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from load import Load
from track import Track, local_kafka

PEERS = {"quix": "on_quix.py", "faust": "on_faust.py"}
WARM_UP_RECORDS, BACKLOG_RECORDS, MAX_TIMED_SECONDS = 50_000, 800_000, 20
STEADY_SECONDS, STEADY_PER_TICK, TICK_SECONDS = 15, 5, 0.005


class Figures(NamedTuple):
    records_per_second: float
    cpu_microseconds: float
    megabytes: float
    median_ms: float
    p99_ms: float
    balanced_accuracy: float


def steady(track: Track, load: Load) -> list[float]:
    """Milliseconds from sending each record to reading its prediction, at a thousand a second."""
    track.consumer.assign(track.ends())
    first, ticks = len(load.faulty), [load.take(STEADY_PER_TICK) for _ in range(int(STEADY_SECONDS / TICK_SECONDS))]
    sent_at, delays, start = list[float](), list[float](), time.monotonic() + 2
    while len(delays) < len(load.faulty) - first and time.monotonic() < start + 4 * STEADY_SECONDS:
        while len(sent_at) < len(ticks) and time.monotonic() >= start + len(sent_at) * TICK_SECONDS:
            for key, value in ticks[len(sent_at)]:
                track.producer.produce(f"{track.name}.records", value, key)
            sent_at.append(time.monotonic())
        if message := track.consumer.poll(0.001):
            tick = (orjson.loads(message.value())["id"] - first) // STEADY_PER_TICK
            delays.append((time.monotonic() - sent_at[tick]) * 1000)
    return delays


def balanced_accuracy(track: Track, load: Load, count: int) -> float:
    """Of the next `count` predictions."""
    confusion = np.zeros((2, 2))
    while confusion.sum() < count:
        for answer in (orjson.loads(message.value()) for message in track.consumer.consume(10_000, 1)):
            confusion[load.faulty[answer["id"]], int(answer["label"] == "fault")] += 1
    return 100 * float(np.mean(confusion.diagonal() / confusion.sum(axis=1)))


def measure(track: Track, load: Load) -> Figures:
    track.start()
    track.send(load.take(WARM_UP_RECORDS))
    track.until(lambda: track.answered() >= WARM_UP_RECORDS)
    time.sleep(12)  # Two checkpoints and more, so that what follows uses the shared models.
    median_ms, p99_ms = np.percentile(steady(track, load), [50, 99])
    track.consumer.unassign()
    track.until(lambda: track.answered() >= len(load.faulty))
    before, ends, backlog = len(load.faulty), track.ends(), load.take(BACKLOG_RECORDS)
    for process in track.processes:
        process.suspend()
    track.send(backlog)
    track.producer.flush()
    cpu_seconds = track.cpu_seconds()
    for process in track.processes:
        process.resume()
    seconds = track.until(lambda: track.answered() >= len(load.faulty), MAX_TIMED_SECONDS)
    done, cpu_seconds, megabytes = track.answered() - before, track.cpu_seconds() - cpu_seconds, track.megabytes()
    track.consumer.assign(ends)
    accuracy = balanced_accuracy(track, load, done)
    return Figures(done / seconds, cpu_seconds / done * 1e6, megabytes, median_ms, p99_ms, accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=sys.executable, help="a Python that has requirements.txt installed")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--devices", type=int, nargs="+", default=[10_000, 100_000], help="the rest run the first only")
    parser.add_argument("--workers", type=int, nargs="*", default=[2], help="also run so many of ours, as one group")
    args = parser.parse_args()
    runs = [(f"collstream-{devices}", [], 1, devices) for devices in args.devices]
    runs += [(f"collstream-{workers}-workers", [], workers, args.devices[0]) for workers in args.workers]
    scripts = Path(__file__).parent / "peers"
    runs += [(peer, [args.peers_python, str(scripts / PEERS[peer])], 1, args.devices[0]) for peer in args.peers]
    print("| |", " | ".join(Figures._fields), "| speed against the first |\n" + "|---" * 8 + "|")
    results = []
    with local_kafka() as broker:
        for name, peer, workers, devices in runs:
            with Track(broker, name, peer, workers) as track:
                results.append(figures := measure(track, Load(devices)))
            ratio = figures.records_per_second / results[0].records_per_second
            print(f"| {name} |", " | ".join(f"{figure:,.1f}" for figure in figures), f"| {ratio:.3f} |", flush=True)


if __name__ == "__main__":
    main()
