"""A plant's own topics, on a real broker."""

import json
import random
import time

import pytest

from support.kafka import wait_for

DAY = 86_400


@pytest.fixture
def plant(site):
    readings, findings = (
        site.create_topic("readings", 3, retention_ms=-1),
        site.create_topic("findings", retention_ms=-1),
    )
    site.settings |= {
        "record_topics": readings,
        "label_topics": findings,
        "device_field": "asset.tag",
        "id_field": "seq",
    }
    site.settings |= {"label_field": "finding", "features_field": ".", "time_field": "at", "ignore": "debug.*"}
    return site


def send(site, kind, messages):
    """Each is (seconds ago, pump, fields), and has no key."""
    producer, now = site.producer(), time.time()
    for number, (ago, pump, fields) in enumerate(messages):
        value = json.dumps({"asset": {"tag": pump}, **fields})
        partition = number % 3 if kind == "readings" else 0
        producer.produce(site.topic(kind), value, partition=partition, timestamp=int((now - ago) * 1000))
    assert producer.flush(60) == 0


def test_a_backlog_joins_by_id_and_by_span_and_waits_outlast_a_lost_disk(plant):
    rng, now = random.Random(0), time.time()
    ages = [30 * DAY - 3600 * hour for hour in range(700)]
    readings = [{"seq": n, "heat": rng.random(), "at": now - ago, "debug": {"n": n}} for n, ago in enumerate(ages)]
    send(plant, "readings", [(ago, "P-7", reading) for ago, reading in zip(ages, readings, strict=True)])
    verdicts = [{"seq": r["seq"], "finding": "worn" if r["heat"] > 0.8 else "fine"} for r in readings[:600]]
    late = [(ago - 2 * DAY, "P-7", verdict) for ago, verdict in zip(ages, verdicts, strict=False)]
    send(plant, "findings", [*late, (0, "P-8", {"seq": 1, "finding": "worn"})])
    worker = plant.add_worker()
    wait_for("the backlog", lambda: plant.counts() == {"P-7": (700, 600)}, every=1)

    worker.stop()
    worker = plant.add_worker()
    send(plant, "readings", [(0, "P-8", {"seq": 1, "heat": 0.9})])
    send(plant, "findings", [(0, "P-7", {"finding": "worn", "from": readings[650]["at"], "to": readings[659]["at"]})])
    plant.send([("P-9", {"features": {"heat": 0.1}, "label": "fine"})])
    wait_for("the rest", lambda: plant.counts() == {"P-7": (700, 610), "P-8": (1, 1), "P-9": (1, 1)}, every=1)

    assert not plant.read("dead-letters")
    assert (len(plant.read("readings")), len(plant.read("findings"))) == (701, 602)
    rows = [row for chunk in plant.read("training") for row in json.loads(chunk.value())["rows"]]
    assert {name for row in rows for name in row["features"]} == {"heat"}


def test_labels_that_name_only_faults_give_true_shares_and_alarms_from_a_threshold(plant):
    plant.settings |= {"assume_label": "ok", "wait_seconds": 3 * DAY, "thresholds": "worn=0.2"}
    rng = random.Random(0)
    readings = [(20 * DAY - 600 * n, f"P-{n % 5}", {"seq": n, "heat": rng.random()}) for n in range(2000)]
    faults = [(ago - DAY, pump, {"seq": r["seq"], "finding": "worn"}) for ago, pump, r in readings if r["heat"] > 0.9]
    send(plant, "readings", readings)
    send(plant, "findings", faults)
    worker = plant.add_worker()
    wait_for("every wait to end", lambda: sum(labels for _, labels in plant.counts().values()) == 2000, every=1)
    wait_for("the fleet's models", lambda: "collstream_classes 2" in worker.get("/metrics"))

    send(plant, "readings", [(0, f"P-{n % 5}", {"seq": f"new-{n}", "heat": n / 200}) for n in range(200)])
    wait_for("the answers", lambda: len(plant.read("predictions")) == 2200, every=1)
    answers = [a for a in (json.loads(m.value()) for m in plant.read("predictions")) if isinstance(a["id"], str)]
    assert all((a["label"] == "worn") == (a["probabilities"]["worn"] >= 0.2) for a in answers)
    assert 0.05 < sum(a["probabilities"]["worn"] for a in answers) / 200 < 0.17
    assert not plant.read("dead-letters")
