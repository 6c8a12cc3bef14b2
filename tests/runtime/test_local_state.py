"""The local folder is only a copy. Whatever happens to it, Kafka's state stands."""

import os
import shutil
import sys
import time

import psutil
import pytest

from collstream.runtime.folder import remove_if_unused
from collstream.runtime.table import CURSOR_KEY, STAMP_KEY
from collstream.serializers.bookmarks import CURSOR, dump_stamp, load_stamp
from support.counting import committed
from support.kafka import wait_for
from support.workers import database_of, last_words, metric, open_database, restart, stop_cleanly


@pytest.fixture
def stopped(site, ledger):
    """A worker that has counted some messages in its one partition."""
    site.settings["partitions"] = 1
    worker = ledger.add_worker()
    ledger.send()
    ledger.settle()
    stop_cleanly(worker)
    return worker


def test_a_folder_that_is_behind_catches_up(ledger, stopped):
    other = ledger.add_worker()
    ledger.settle()
    stop_cleanly(other)
    restart(stopped)
    ledger.settle()
    assert "Rebuilding" not in stopped.log.read_text()


@pytest.mark.parametrize(
    ("why", "change"),
    [
        ("too old", {"complete_ms": int(1000 * (time.time() - 3 * 86_400))}),
        pytest.param("another cluster", {"cluster_id": "other"}, marks=pytest.mark.faults),
        pytest.param("an earlier topic", {"topic_id": "other"}, marks=pytest.mark.faults),
        pytest.param("Kafka has lost", {"offset": 10**9}, marks=pytest.mark.faults),
    ],
)
def test_a_stale_folder_is_rebuilt(ledger, stopped, why, change):
    database = open_database(database_of(stopped, "devices-state"))
    database[STAMP_KEY] = dump_stamp(load_stamp(database[STAMP_KEY])._replace(**change))
    database[b"count/d0"] = b"1000"  # As a row whose deletion the folder has missed.
    database.close()
    restart(stopped)
    ledger.settle()
    assert why in stopped.log.read_text()


def test_a_database_that_will_not_open_is_rebuilt(ledger, stopped):
    for path in database_of(stopped, "devices-state").glob("MANIFEST*"):
        path.write_bytes(b"junk" * 100)
    shutil.rmtree(database_of(stopped, "devices-waiting"))
    restart(stopped)
    ledger.settle()
    assert "Rebuilding" in stopped.log.read_text()


def test_damage_that_is_met_in_mid_batch_is_rebuilt(ledger, stopped):
    restart(stopped)
    ledger.order(b"!swell", "large")
    ledger.settle()
    stop_cleanly(stopped)
    path = database_of(stopped, "devices-waiting")
    database = open_database(path)
    database.compact_range(None, None)  # Leaves one file, and none that a compaction had only begun.
    database.close()
    with max(path.glob("*.sst"), key=lambda file: file.stat().st_size).open("r+b") as file:
        file.seek(500_000)
        file.write(b"rot")
    restart(stopped)
    ledger.order(b"!read", "first", "large", "last")
    ledger.settle()
    assert "is damaged" in stopped.log.read_text()


def test_workers_that_share_a_data_folder_each_claim_their_own(ledger):
    first = ledger.add_worker()
    second = ledger.add_worker(data_dir=first.data_dir)
    wait_for("a share each", lambda: all(metric(worker, "leases", agent="devices") == 1 for worker in (first, second)))
    ledger.send()
    ledger.settle()
    assert sorted(path.name for path in first.data_dir.glob("*/*")) == ["devices-0", "devices-1"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_stops_the_worker_and_loses_nothing(ledger, stopped):
    restart(stopped)
    psutil.Process(stopped.process.pid).rlimit(psutil.RLIMIT_FSIZE, (500_000, 500_000))
    ledger.order(b"!swell", *(f"large-{n}" for n in range(24)))  # More than a write buffer holds.
    assert last_words(stopped).startswith(f"collstream: cannot write to {stopped.data_dir}")
    restart(stopped)
    ledger.settle()


def test_newer_state_stops_the_worker_and_is_not_overwritten(site, ledger, stopped):
    before, future = committed(site), type(CURSOR)(CURSOR.name, CURSOR.tag, CURSOR.version + 1).pack({})
    site.send([(CURSOR_KEY, future)], "devices-state")
    ledger.send()
    stopped.start()
    assert "has version 2, and this release reads up to 1" in last_words(stopped)
    assert committed(site) == before
    assert [row.value() for row in site.read("devices-state") if row.key() == CURSOR_KEY][-1] == future


def test_only_a_copy_that_has_long_been_unused_is_removed(tmp_path):
    for name, ages_seconds in {"old": (500, 900), "used": (900, 5)}.items():
        (tmp_path / name).mkdir()
        for number, age_seconds in enumerate(ages_seconds):
            (file := tmp_path / name / str(number)).touch()
            os.utime(file, (time.time() - age_seconds,) * 2)
    for name in ("old", "used", "absent"):
        remove_if_unused(tmp_path / name, 100)
    assert [path.name for path in tmp_path.iterdir()] == ["used"]
