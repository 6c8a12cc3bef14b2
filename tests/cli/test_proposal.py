"""The layouts that `doctor` proposes for messages like those of real systems."""

import json
import random
from datetime import UTC, datetime

import pytest

from collstream.cli.doctor.command import proposed
from collstream.cli.doctor.sample import Fetched, Topic
from collstream.pipeline.options import Layout, Options
from collstream.serializers.inputs.reader import Decoding, Received

RNG = random.Random(0)


def pump(n):
    return f"P-{n % 6}"


def epoch(n):
    return 1_800_000_000 + 7200 * n


def iso(n, form="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.fromtimestamp(epoch(n), UTC).strftime(form)


def uuid(n):
    return f"{random.Random(n).getrandbits(64):x}z"


def heat():
    return round(RNG.uniform(20, 90), 2)


def finding(n):
    return "worn" if n % 4 == 0 else "leak"


def change(row):
    return {"before": None, "after": row, "source": {"table": "t", "lsn": RNG.random()}, "op": "c", "ts_ms": 18e11}


SHAPES = {
    "flat, with tickets": (
        lambda n: {
            "deviceId": pump(n),
            "readingId": uuid(n),
            "ts": epoch(n) * 1000,
            "heat": heat(),
            "trace": uuid(-n - 999),
        },
        lambda n: {"id": f"T-{n}", "ticket": {"asset": pump(n), "reading": uuid(n), "resolution": finding(n)}},
        {
            "device_field": "deviceId",
            "id_field": "readingId",
            "time_field": "ts",
            "features_field": ".",
            "ignore": ("trace",),
            "label_device_field": "ticket.asset",
            "label_id_field": "ticket.reading",
            "label_field": "ticket.resolution",
        },
    ),
    "spans, and European spellings": (
        lambda n: {"machine": pump(n), "date": iso(n, "%d/%m/%Y %H:%M"), "heat": str(heat()).replace(".", ",")},
        lambda n: {"machine": pump(n), "cause": finding(n), "outage": {"start": iso(n), "end": iso(n + 1)}},
        {
            "device_field": "machine",
            "time_field": "date",
            "time_format": "%d/%m/%Y %H:%M",
            "decimal": "comma",
            "features_field": ".",
            "label_field": "cause",
            "from_field": "outage.start",
            "to_field": "outage.end",
        },
    ),
    "Debezium": (
        lambda n: {
            "schema": {"type": "struct", "fields": [{"type": "struct"}]},
            "payload": change({"id": n, "pump": pump(n), "taken_at": epoch(n) * 10**6, "heat": heat()}),
        },
        lambda n: {"payload": change({"id": n // 3, "pump": pump(n), "reading_id": n, "finding": finding(n)})},
        {
            "device_field": "payload.after.pump",
            "id_field": "payload.after.id",
            "time_field": "payload.after.taken_at",
            "features_field": "payload.after",
            "label_field": "payload.after.finding",
            "label_id_field": "payload.after.reading_id",
        },
    ),
    "CloudEvents": (
        lambda n: {
            "specversion": "1.0",
            "type": "reading",
            "source": "/plant",
            "subject": pump(n),
            "id": uuid(n),
            "time": iso(n),
            "data": {"heat": heat()},
        },
        None,
        {"device_field": "subject", "time_field": "time", "features_field": "data"},
    ),
    "Telegraf": (
        lambda n: {
            "metrics": [{"fields": {"heat": heat()}, "name": "pump", "tags": {"host": pump(n)}, "timestamp": epoch(n)}]
        },
        None,
        {"each_field": "metrics", "device_field": "tags.host", "time_field": "timestamp", "features_field": "fields"},
    ),
    "a gateway's batch": (
        lambda n: {
            "gateway": "g1",
            "sent": iso(n),
            "batch": [{"pump": pump(n + k), "heat": heat(), "label": finding(n)} for k in (0, 1)],
        },
        None,
        {"each_field": "batch", "device_field": "pump", "time_field": "sent", "features_field": "."},
    ),
    "one sensor": (
        lambda n: {"asset": pump(n), "tag": RNG.choice(["heat", "load"]), "v": heat(), "quality": 192},
        None,
        {"device_field": "asset", "sensor_field": "tag", "value_field": "v"},
    ),
    "JSON in a string": (
        lambda n: {"clientid": pump(n), "payload": json.dumps({"heat": heat()})},
        None,
        {"device_field": "clientid", "features_field": "payload"},
    ),
}


def topic(kind, make, step=1, key=lambda _: None):
    values = [(key(n), json.dumps(make(n)).encode()) for n in range(0, 240, step)]
    return Topic(kind, kind, [Fetched(Received(kind, *each), 0, n, 0) for n, each in enumerate(values)])


@pytest.mark.parametrize("shape", SHAPES)
def test_a_layout_is_found_and_then_left_alone(shape):
    record, label, expected = SHAPES[shape]
    topics = [topic("records", record), *([topic("labels", label, step=3)] if label else [])]
    assert proposed(topics, Options(), Decoding()) == Layout(**expected)
    assert proposed(topics, Options(layout=Layout(**expected)), Decoding()) == Layout(**expected)


def test_the_key_names_the_device_unless_a_field_does_better():
    def reading(n):
        return {"pump": pump(n), "heat": heat()}

    by_pump, by_gateway = (topic("records", reading, key=key) for key in (lambda n: pump(n).encode(), lambda _: b"g1"))
    assert proposed([by_pump], Options(), Decoding()) == Layout(features_field=".", ignore=("pump",))
    assert proposed([by_gateway], Options(), Decoding()) == Layout(features_field=".", device_field="pump")


@pytest.mark.parametrize("make", [lambda n: f"heat={n}", lambda n: {"pump": pump(n), "blob": uuid(n)}, lambda _: {}])
def test_nothing_is_proposed_that_cannot_work(make):
    assert proposed([topic("records", make)], Options(), Decoding()) is None
