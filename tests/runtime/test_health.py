import socket
import time

import pytest

from collstream.cli.local.broker import Broker, free_port
from support.counting import Ledger
from support.kafka import Site, running, wait_for
from support.workers import last_words, metric


def test_an_idle_worker_is_ready_and_healthy_and_serves_nothing_else(ledger):
    worker = ledger.add_worker(stall_seconds=5)
    time.sleep(7)
    assert (worker.get("/healthz"), worker.get("/readyz")) == ("ok\n", "ok\n")
    assert (metric(worker, "healthy"), metric(worker, "ready")) == (1, 1)
    assert [worker.get(path) for path in ("/", "/table/", "/router/")] == [None] * 3


def test_a_worker_that_cannot_restore_is_not_ready_and_becomes_unhealthy(site, ledger):
    site.ensure_topics()
    blocker = site.producer(**{"transactional.id": site.topic("blocker")})
    blocker.init_transactions(60)
    blocker.begin_transaction()
    blocker.produce(site.topic("devices-state"), "x", "x", partition=0)  # Nothing after this can be read until it ends.
    blocker.flush()
    worker = ledger.add_worker(wait=False, stall_seconds=3)
    wait_for("the other partition", lambda: metric(worker, "leases", agent="devices") == 1)
    wait_for("ill health", lambda: worker.get("/healthz") is None)
    assert (worker.alive, worker.get("/readyz")) == (True, None)
    blocker.abort_transaction(60)
    wait_for("recovery", lambda: worker.get("/readyz") and worker.get("/healthz"))
    ledger.settle()


@pytest.mark.kafka
@pytest.mark.faults
def test_a_broker_outage_is_ill_health_that_passes(tmp_path):
    broker = Broker(tmp_path / "kafka", free_port())
    with running(broker), Site(broker.address, tmp_path, session_seconds=6, stall_seconds=5) as site:
        ledger = Ledger(site)
        worker = ledger.add_worker()
        ledger.send()
        broker.kill()
        wait_for("ill health", lambda: worker.get("/healthz") is None)
        time.sleep(40)  # Longer than a session, a transaction or any one request may last.
        broker.start()
        broker.wait_ready()
        ledger.settle()
        wait_for("recovery", lambda: worker.get("/readyz") and worker.get("/healthz"))


def test_a_taken_port_is_one_line(ledger):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = ledger.add_worker(wait=False, http_port=taken.getsockname()[1])
        assert last_words(worker).startswith(f"collstream: cannot listen on 127.0.0.1:{taken.getsockname()[1]}")
    assert len(worker.log.read_text().splitlines()) == 1
