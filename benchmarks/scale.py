"""One worker's memory and disk as a deployment grows, and how long it takes to start."""

import argparse
import shutil
import statistics
import tempfile
import time

from load import Load
from track import Track, disk_megabytes, local_kafka

from collstream.cli.local.broker import Broker
from collstream.topics.admin import Admin
from collstream.topics.connection import Connection

_STEP_RECORDS = 100_000
_GAUGES = "cached_devices", "waiting_records", 'lag_messages{agent="iusds"}'


def grow(broker: Broker, track: Track, load: Load, records: int, lines: int = 10) -> None:
    """Keep the worker busy, and print what it holds after each part of the records."""
    sizes = (f"{what}, MB" for what in ("memory", "local disk", "changelogs' mean", "their peak", "models topic"))
    print("| records | seconds |", " | ".join(sizes), "| devices in memory | waiting | IUSDS's lag |")
    print("|---" * 10 + "|")
    start = time.monotonic()

    def stored(topics: str) -> float:
        return disk_megabytes(broker.log.parent, f"data/{track.name}.{topics}-*/*.log")

    for line in range(lines + 1):
        changelogs = [stored("devices")]
        while len(load.faulty) < records * line // lines:
            track.send(load.take(_STEP_RECORDS))
            track.until(lambda: track.answered() >= len(load.faulty) - _STEP_RECORDS)
            changelogs.append(stored("devices"))
        track.until(lambda: track.answered() >= len(load.faulty))
        metrics = dict(row.rsplit(" ", 1) for row in track.page("/metrics").splitlines() if row[:1] != "#")
        in_kafka = statistics.fmean(changelogs), max(changelogs), stored("models")
        held = (float(metrics[f"collstream_{name}"]) for name in _GAUGES)
        figures = len(load.faulty), time.monotonic() - start, track.megabytes(), disk_megabytes(track.folder)
        print("|", " | ".join(f"{figure:,.0f}" for figure in (*figures, *in_kafka, *held)), "|", flush=True)


def start_worker(track: Track, what: str) -> None:
    track.start()
    seconds = track.until(lambda: track.page("/readyz"))
    print(f"ready in {seconds:.1f} s, {track.megabytes():,.0f} MB: {what}", flush=True)


def waiting(broker: Broker) -> None:
    """Ten million records of 5,000 devices wait for labels."""
    with Track(broker, "waiting") as track:
        start_worker(track, "with no state")
        grow(broker, track, Load(5000, label_share=0), 10_000_000, lines=5)
        track.child.stop()
        start_worker(track, "with its folder")


def million(broker: Broker) -> None:
    """A million devices, every record labelled. Each reports four times, and has left the cache in between."""
    with Track(broker, "million") as track:
        start_worker(track, "with no state")
        grow(broker, track, Load(1_000_000, label_share=1, in_turn=True, most_delay_records=0), 4_000_000)


def turnover(broker: Broker) -> None:
    """200,000 devices pass through a small cache twenty times, and grow with each label."""
    with Track(broker, "turnover", cache_megabytes=400) as track:
        start_worker(track, "with no state")
        grow(broker, track, Load(200_000, label_share=1, in_turn=True, most_delay_records=0), 4_000_000, lines=20)


def soak(broker: Broker) -> None:
    """Forty million records from 10,000 devices. Waits last seconds, and Kafka's retention minutes, not days."""
    with Track(broker, "soak", wait_seconds=10, early_label_seconds=10) as track:
        start_worker(track, "with no state")
        admin = Admin(Connection(brokers=broker.address))
        admin.shorten_retention([f"soak.{kind}" for kind in ("records", "by-device", "predictions", "examples")], 180)
        admin.set_configs(["soak.devices-state", "soak.devices-waiting"], {"delete.retention.ms": "300000"})
        grow(broker, track, Load(10_000, most_delay_records=50_000), 40_000_000)


def flood(broker: Broker) -> None:
    """Every record has a label, for several times as many a second as the fleet's models take."""
    with Track(broker, "flood") as track:
        start_worker(track, "with no state")
        grow(broker, track, Load(10_000, label_share=1), 600_000, lines=6)
        print(*(row for row in track.page("/metrics").splitlines() if row.startswith("collstream_examples")), sep="\n")


def starts(broker: Broker) -> None:
    """The first start, and later ones with 100,000 devices."""
    with tempfile.TemporaryDirectory() as kernels, Track(broker, "starts") as track:
        track.child.environment = {**(track.child.environment or {}), "NUMBA_CACHE_DIR": kernels}
        start_worker(track, "the first start, which compiles the kernels")
        grow(broker, track, Load(100_000, label_share=0.3), 1_000_000, lines=1)
        track.child.stop()
        start_worker(track, "with its folder")
        track.child.stop()
        shutil.rmtree(track.folder)
        start_worker(track, "restored from Kafka")


def main() -> None:
    runs = {run.__name__: run for run in (waiting, million, turnover, soak, flood, starts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", choices=runs)
    for name in parser.parse_args().runs:
        print(f"\n{runs[name].__doc__}\n")
        with local_kafka() as broker:
            runs[name](broker)


if __name__ == "__main__":
    main()
