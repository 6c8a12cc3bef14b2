"""A deployment that starts on a backlog."""

import json
import random
import signal
import time

import pytest

from collstream.serializers.packets import Heartbeat, load_packet
from support.kafka import wait_for
from support.workers import metric

RECORDS, LABEL_DELAY_RECORDS = 6000, 100


@pytest.fixture
def site(site):
    """With a backlog on two topics. No device has labels enough to answer well alone, and no timer shares models."""
    topics = {"record_topics": site.create_topic("readings", 2), "label_topics": site.create_topic("findings")}
    site.settings |= topics | {"checkpoint_seconds": 600}
    rng, producer, began = random.Random(0), site.producer(), time.time() - 86_400
    for n in range(RECORDS):
        heat, device = rng.random(), f"d{n % 3000}"
        bodies = {"id": n, "features": {"heat": heat}}, {"id": n, "label": "worn" if heat > 0.7 else "ok"}
        for topic, body, delay in zip(topics.values(), bodies, (0, LABEL_DELAY_RECORDS), strict=True):
            producer.produce(topic, json.dumps(body), device, timestamp=int(1000 * (began + n + delay)))
    assert producer.flush(60) == 0
    return site


def test_a_backlog_is_answered_with_the_models_that_its_earlier_labels_gave(site):
    worker = site.add_worker()
    wait_for("the backlog", lambda: metric(worker, "labels_total") == RECORDS, 300, 1)
    answers = [json.loads(message.value()) for message in site.read("predictions")]
    assert sum(answer["label"] is None for answer in answers) < 0.1 * RECORDS
    assert 5 < metric(worker, "models_received_total", kind="fleet") < 70
    assert metric(worker, "models_received_total", kind="forest") > 3
    assert "are late" not in worker.log.read_text()
    firsts = {message.partition(): load_packet(message.value()) for message in reversed(site.read("by-device"))}
    assert [isinstance(first, Heartbeat) and len(first.sources()) for first in firsts.values()] == [5, 5]


def test_a_backlog_waits_for_no_role_that_is_not_running(site):
    worker = site.add_worker("devices")
    wait_for("the backlog", lambda: metric(worker, "labels_total") == RECORDS, every=1)
    assert metric(worker, "checkpoints_total") == 0
    assert "are late" not in worker.log.read_text()


@pytest.mark.faults
def test_a_backlog_waits_only_once_for_a_role_that_hangs(site):
    site.add_worker("iusds", session_seconds=600).process.send_signal(signal.SIGSTOP)
    worker = site.add_worker("devices")
    wait_for("the backlog", lambda: metric(worker, "labels_total") == RECORDS, every=1)
    assert worker.log.read_text().count("are late") == 1
    assert metric(worker, "checkpoints_total") <= 6
