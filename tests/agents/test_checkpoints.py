"""Every step of the checkpoint fails, for each agent with state, under a real load."""

import shutil
import time

import pytest

from support.audit import Audit
from support.failing import AGENTS, COMMAND, STEPS
from support.kafka import Site, running, three_nodes, wait_for
from support.workers import metric


@pytest.fixture
def site(site):
    site.settings |= {"checkpoint_seconds": 0.3, "session_seconds": 6}
    return site


def test_an_error_at_each_step_loses_nothing_and_repeats_nothing(site):
    plan = [f"{agent}:{step}:error" for agent in AGENTS for step in STEPS]
    worker = site.add_worker(command=COMMAND, failures=",".join(plan))
    with Audit(site, per_second=100) as audit:
        wait_for(
            "every failure",
            lambda: not worker.alive or metric(worker, "checkpoints_total", outcome="failed") >= len(plan),
            300,
            1,
        )
    assert all(f"failed at {order}" in worker.log.read_text() for order in plan)
    audit.check()
    assert worker.alive


@pytest.mark.faults
@pytest.mark.parametrize("agent", AGENTS)
def test_a_kill_at_each_step_loses_nothing_and_repeats_nothing(site, agent):
    site.ensure_topics()
    data_dir = site.folder / "data"
    with Audit(site, per_second=100) as audit:
        for step in STEPS:
            order = f"{agent}:{step}:kill"
            worker = site.add_worker(command=COMMAND, wait=False, failures=order, data_dir=data_dir)
            wait_for(order, lambda worker=worker: not worker.alive, 600)
            assert f"failed at {order}" in worker.log.read_text()
            if step == "commit":
                shutil.rmtree(data_dir)
        site.add_worker(data_dir=data_dir)
    audit.check()


@pytest.mark.kafka
@pytest.mark.faults
def test_losing_any_one_of_three_brokers_loses_nothing(tmp_path):
    nodes = three_nodes(tmp_path)
    with running(*nodes), Site(",".join(node.address for node in nodes), tmp_path, partitions=3) as site:
        workers = [site.add_worker(), site.add_worker()]
        configs = site.ensure_topics().configs
        assert {config["min.insync.replicas"] for config in configs.values()} == {"2"}

        def in_sync():
            topics = site.producer().list_topics(timeout=30).topics.values()
            return all(len(partition.isrs) == 3 for topic in topics for partition in topic.partitions.values())

        with Audit(site) as audit:
            for node in nodes:
                wait_for("three copies of everything", in_sync, 180, 1)
                time.sleep(3)
                node.kill()
                sent = audit.records.total() + 400
                wait_for(
                    "checkpoints without it", lambda sent=sent: sum(n for n, _ in site.counts().values()) > sent, 180, 3
                )
                node.start()
                node.wait_ready()
        audit.check()
        assert all(worker.alive for worker in workers)
