"""Small compressed batches that open to a great deal."""

import psutil
import pytest

from collstream.topics.admin import Admin
from collstream.topics.consumers import MAX_BATCH_BYTES
from support.kafka import wait_for
from support.workers import metric, restart, stop_cleanly

PADDED = b"{" + b" " * 900_000 + b"}"


def send_batch(site, codec, size_bytes):
    """One batch, to partition 0. Returns how many messages it has."""
    whole = {"batch.size": 10**9, "message.max.bytes": 10**9, "linger.ms": 60_000, "compression.type": codec}
    producer, count, errors = site.producer(**whole), size_bytes // len(PADDED) + 1, []
    producer.list_topics(site.topic("records"))
    for _ in range(count):
        producer.produce(site.topic("records"), PADDED, "padded", 0, lambda error, _: error and errors.append(error))
    assert (producer.flush(120), errors) == (0, [])
    return count


def test_a_batch_that_opens_past_the_limit_is_refused_at_every_start(site, ledger):
    site.settings["partitions"] = 1
    site.ensure_topics()
    ledger.send(10)
    first, second = (send_batch(site, "zstd", MAX_BATCH_BYTES + extra) for extra in (0, 5_000_000))
    ledger.send(10)
    last = send_batch(site, "zstd", MAX_BATCH_BYTES)  # With nothing after it.
    spans = [(10, 9 + first), (10 + first, 9 + first + second), (20 + first + second, 19 + first + second + last)]
    assert len(site.read("records")) == 20

    worker = ledger.add_worker()
    wait_for("the refusals", lambda: metric(worker, "dead_letters_total", reason="batch") == 3)
    ledger.settle()
    assert f"Skipped offsets 10 to {9 + first} of {site.topic('records')}, partition 0" in worker.log.read_text()
    assert psutil.Process(worker.process.pid).memory_info().rss < 3 * MAX_BATCH_BYTES

    stop_cleanly(worker)
    admin = Admin(site.connection)
    admin.client.delete_consumer_groups([site.topic("router")])[site.topic("router")].result()
    restart(worker)
    ledger.settle()
    letters = [dict(letter.headers()) for letter in site.read("dead-letters")]
    assert [(int(letter["offset"]), int(letter["last_offset"])) for letter in letters] == 2 * spans
    assert {(letter["topic"].decode(), letter["partition"]) for letter in letters} == {(site.topic("records"), b"0")}


@pytest.mark.parametrize("codec", ["zstd", pytest.param("gzip", marks=pytest.mark.faults)])
def test_a_batch_that_is_larger_than_the_buffers_is_read_whole(site, ledger, codec):
    site.ensure_topics()
    ledger.sent["padded"] = send_batch(site, codec, MAX_BATCH_BYTES // 4)
    ledger.add_worker()
    ledger.settle()
    assert not site.read("dead-letters")
