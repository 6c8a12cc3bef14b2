"""Partitions move between workers, and stages go wrong."""

import signal
import time

from collstream.runtime.tasks import MAX_UNSAVED_PARTITION_BYTES
from support.counting import LONG_STEPS, ROW_BYTES, committed
from support.kafka import wait_for
from support.workers import last_words, metric, stop_cleanly


def held(worker):
    return metric(worker, "leases", agent="devices")


def test_sigterm_checkpoints_and_repeats_no_prediction(site, ledger):
    worker = ledger.add_worker(checkpoint_seconds=600)
    ledger.send()
    wait_for("predictions", lambda: len(site.read("predictions")) == 100)
    stop_cleanly(worker)
    assert committed(site) == ledger.sent
    ledger.add_worker()
    ledger.settle()
    assert len(site.read("predictions")) == ledger.sent.total()


def test_a_partition_that_stays_through_a_rebalance_is_not_restored_again(site, ledger):
    first = ledger.add_worker()
    ledger.send()
    second = ledger.add_worker()
    wait_for("a share each", lambda: held(first) == held(second) == 1)
    ledger.settle()
    assert first.log.read_text().count("Restored partition") == 2
    assert len(site.read("predictions")) == ledger.sent.total()


def test_a_frozen_worker_is_fenced(site, ledger):
    site.settings["partitions"] = 1
    zombie = ledger.add_worker(checkpoint_seconds=600)
    ledger.send()
    wait_for("predictions", lambda: len(site.read("predictions")) == 100)
    zombie.process.send_signal(signal.SIGSTOP)  # With 100 messages counted that it has not saved.
    heir = ledger.add_worker()
    ledger.settle()
    zombie.process.send_signal(signal.SIGCONT)
    wait_for("its checkpoint to fail", lambda: metric(zombie, "checkpoints_total", outcome="failed"))
    assert committed(site) == ledger.sent
    stop_cleanly(zombie)
    ledger.settle()
    assert heir.alive


def test_an_unexpected_exception_exits_without_saving_half_a_batch(site, ledger):
    worker = ledger.add_worker(buggy=1)
    ledger.settle()
    ledger.order(b"!raise", "unlucky")
    assert last_words(worker) == "ZeroDivisionError: half a batch"
    assert "unlucky" not in committed(site)
    ledger.add_worker()
    ledger.settle()


def test_a_row_too_large_exits_and_is_named(site, ledger):
    worker = ledger.add_worker()
    ledger.order(b"!oversize", "greedy")
    assert f"row b'too-large' of {site.topic('devices-waiting')}" in last_words(worker)


def test_pinned_rows_past_their_limit_are_checkpointed_at_once(site, ledger):
    site.settings["partitions"] = 1
    worker = ledger.add_worker(checkpoint_seconds=600)
    for turn in "ab":
        ledger.order(b"!swell", *(f"{turn}{n}" for n in range(MAX_UNSAVED_PARTITION_BYTES // ROW_BYTES)))
        wait_for("a checkpoint", lambda: committed(site) == ledger.sent, 60)
    assert worker.alive


def test_a_stage_that_is_behind_goes_on_without_input_and_within_the_limit(site, ledger):
    site.settings["partitions"] = 1
    worker = ledger.add_worker(checkpoint_seconds=600)
    ledger.order(b"!long", "slow")
    wait_for("the work", lambda: metric(worker, "checkpoints_total", outcome="ok") >= 4, 60)
    stop_cleanly(worker)
    left = [LONG_STEPS, *(int(row.value()) for row in site.read("devices-state") if row.key() == b"steps-left")]
    assert max(map(int.__sub__, left, left[1:])) * ROW_BYTES // 4 <= MAX_UNSAVED_PARTITION_BYTES


def test_a_batch_that_cannot_be_routed_yet_waits_and_the_worker_keeps_its_partitions(site, ledger):
    (away := site.folder / "away").touch()
    worker = ledger.add_worker(away_file=away)
    ledger.send()
    wait_for("the warning", lambda: "waits: the registry is away" in worker.log.read_text())
    time.sleep(7)  # Longer than its session.
    assert (committed(site), worker.get("/readyz")) == ({}, "ok\n")
    away.unlink()
    ledger.settle()
    assert worker.log.read_text().count("Restored partition") == 2
