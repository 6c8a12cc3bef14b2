"""One collstream worker, with all its roles and its defaults, beside River on Quix Streams and on stock Faust."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from avro_load import avro_registry
from load import Load, Messages
from track import Track, local_kafka

WARM_UP_RECORDS, BACKLOG_RECORDS, MAX_TIMED_SECONDS = 120_000, 800_000, 20
STEADY_SECONDS, STEADY_PER_TICK, TICK_SECONDS = 12, 5, 0.005
FLOOD_PER_TICK = 15


class Contender(NamedTuple):
    peer: Sequence[str] = ()  # Its script and arguments. Without one it is collstream.
    devices: int = 10_000
    workers: int = 1
    settings: Mapping[str, str] = {}
    avro: bool = False
    flood: bool = False  # Whether labels for old records pour in while latency is measured.


CONTENDERS = {
    "collstream": Contender(),
    "alarms": Contender(settings={"alarm_on": "fault"}),
    "flood": Contender(flood=True),
    "avro": Contender(avro=True),
    "many-devices": Contender(devices=100_000),
    "two-workers": Contender(workers=2),
    "quix": Contender(["on_quix.py", "stored"]),
    "quix-in-memory": Contender(["on_quix.py", "in-memory"]),
    "faust": Contender(["on_faust.py"]),
}


class Figures(NamedTuple):
    records_per_second: float
    cpu_microseconds: float
    megabytes: float
    median_ms: float
    p99_ms: float


def steady(track: Track, first: int, ticks: Sequence[Messages]) -> list[float]:
    """Milliseconds from sending each record to reading its prediction, at a thousand a second."""
    track.consumer.assign(track.ends())
    sent_at, delays, start = list[float](), list[float](), time.monotonic() + 2
    while len(delays) < len(ticks) * STEADY_PER_TICK and time.monotonic() < start + 4 * STEADY_SECONDS:
        while len(sent_at) < len(ticks) and time.monotonic() >= start + len(sent_at) * TICK_SECONDS:
            for key, value in ticks[len(sent_at)]:
                track.producer.produce(f"{track.name}.records", value, key)
            sent_at.append(time.monotonic())
        if message := track.consumer.poll(0.001):
            tick = (orjson.loads(message.value())["id"] - first) // STEADY_PER_TICK
            delays.append((time.monotonic() - sent_at[tick]) * 1000)
    track.consumer.unassign()
    return delays


def measure(track: Track, load: Load, encode: Callable[[Messages], Messages], flood_per_tick: int) -> Figures:
    track.start()
    track.send(encode(load.take(WARM_UP_RECORDS)))
    track.until(lambda: track.answered() >= WARM_UP_RECORDS)
    time.sleep(12)  # Two checkpoints and more, so that what follows uses the shared models.
    ticks = [
        encode(load.take(STEADY_PER_TICK) + load.extra_labels(flood_per_tick))
        for _ in range(int(STEADY_SECONDS / TICK_SECONDS))
    ]
    median_ms, p99_ms = np.percentile(steady(track, WARM_UP_RECORDS, ticks), [50, 99])
    track.until(lambda: track.answered() >= len(load.faulty))
    before, backlog = len(load.faulty), encode(load.take(BACKLOG_RECORDS))
    for process in track.processes:
        process.suspend()
    track.send(backlog)
    track.producer.flush()
    cpu_seconds = track.cpu_seconds()
    for process in track.processes:
        process.resume()
    seconds = track.until(lambda: track.answered() >= len(load.faulty), MAX_TIMED_SECONDS)
    done, cpu_seconds = track.answered() - before, track.cpu_seconds() - cpu_seconds
    return Figures(done / seconds, cpu_seconds / done * 1e6, track.megabytes(), median_ms, p99_ms)


def run(name: str, contender: Contender, peers_python: str) -> Figures:
    peer, settings, encode = list(contender.peer), dict(contender.settings), list
    if peer:
        peer = [peers_python, str(Path(__file__).parent / "peers" / peer[0]), *peer[1:]]
    with contextlib.ExitStack() as stack:
        broker = stack.enter_context(local_kafka())
        if contender.avro:
            settings["schema_registry_url"], encode = stack.enter_context(avro_registry())
        track = stack.enter_context(Track(broker, name, peer, contender.workers, **settings))
        return measure(track, Load(contender.devices), encode, FLOOD_PER_TICK * contender.flood)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", default=sys.executable, help="a Python that has requirements.txt installed")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    args = parser.parse_args()
    print("| |", " | ".join(Figures._fields), "| speed against the first |\n" + "|---" * 7 + "|")
    results = []
    for name in args.only:
        results.append(figures := run(name, CONTENDERS[name], args.peers_python))
        ratio = figures.records_per_second / results[0].records_per_second
        print(f"| {name} |", " | ".join(f"{figure:,.1f}" for figure in figures), f"| {ratio:.3f} |", flush=True)


if __name__ == "__main__":
    main()
