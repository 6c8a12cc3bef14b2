"""Real workers, with the real stages."""

import re
from pathlib import Path

import pytest

from collstream.pipeline.stages.protocol import MAX_ROW_BYTES
from collstream.serializers.forest import FOREST
from collstream.serializers.frames import Format
from support.audit import Audit
from support.kafka import wait_for
from support.workers import metric, stop_cleanly

TESTS = Path(__file__).parents[1]


def test_bad_models_are_counted_and_skipped(site):
    site.ensure_topics()
    newer = Format(FOREST.name, FOREST.tag, FOREST.version + 1).pack({})
    site.send([("forest", model) for model in (b"junk", newer, bytes(MAX_ROW_BYTES + 1))], "models")
    worker = site.add_worker("devices")
    reasons = ("corrupt", "newer", "oversized")
    assert [metric(worker, "models_skipped_total", reason=reason) for reason in reasons] == [1, 1, 1]
    site.send([("pump", {"features": {"heat": 1}})])
    wait_for("an answer", lambda: site.read("predictions"))
    assert re.findall(r'collstream_leases{agent="(\w+)"}', worker.get("/metrics")) == ["devices", "router"]


@pytest.mark.faults
def test_each_role_runs_in_a_worker_of_its_own(site):
    workers = [site.add_worker(role) for role in ("devices", "iusds", "trainer")]
    with Audit(site) as audit:
        wait_for("a forest", lambda: metric(workers[0], "models_received_total", kind="forest"), every=1)
    audit.check()
    for worker in workers:
        stop_cleanly(worker)


def test_the_guarantees_name_tests_that_exist():
    named = set(re.findall(r"`(test_\w+)`", (TESTS.parent / "docs/guarantees.md").read_text()))
    defined = {name for path in TESTS.rglob("test_*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert named
    assert named <= defined
