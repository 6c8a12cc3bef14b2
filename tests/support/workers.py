"""Looking at and into a running worker."""

from pathlib import Path

import rocksdict
from prometheus_client.parser import text_string_to_metric_families

from collstream.tests.support.kafka import wait_for


def metric(worker, name: str, **labels) -> float:
    """The sum of the series that have these labels."""
    families = text_string_to_metric_families(worker.get("/metrics") or "")
    samples = [sample for family in families for sample in family.samples if sample.name == f"collstream_{name}"]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def stop_cleanly(worker) -> None:
    worker.stop()
    assert worker.process.returncode == 0, worker.log.read_text()[-3000:]


def restart(worker) -> None:
    worker.start()
    worker.wait_ready()


def last_words(worker) -> str:
    """Wait for a worker to fail, and return the last line of its log."""
    wait_for("the worker to exit", lambda: not worker.alive, 60)
    assert worker.process.returncode == 1
    return worker.log.read_text().splitlines()[-1]


def database_of(worker, table: str, partition: int = 0) -> Path:
    (path,) = worker.data_dir.glob(f"*/*/{table}-{partition}.db")
    return path


def open_database(path: Path) -> rocksdict.Rdict:
    return rocksdict.Rdict(str(path), rocksdict.Options(raw_mode=True))
