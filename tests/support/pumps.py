"""A small generated table, for the commands that read files, and the same pumps on Kafka."""

import csv
import json
import random
import uuid

from collstream.pipeline.devices.inspection import activity_in, device_in
from collstream.tests.support.kafka import wait_for

HEADER = ("device", "heat", "load", "label")


def pump_rows(count, devices=tuple(f"p{number}" for number in range(20)), classes=("ok", "fault")):
    """A pump is faulty when it is hot, which is a fifth of the time."""
    rng = random.Random(0)
    for _ in range(count):
        heat = round(rng.random(), 4)
        yield rng.choice(devices), heat, round(rng.random(), 4), classes[heat > 0.8]


def write_table(path, rows, header=HEADER):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def labelled(count, **how):
    """Messages of records that carry their labels."""
    return [(device, {"features": {"heat": x, "load": y}, "label": z}) for device, x, y, z in pump_rows(count, **how)]


def ask(site, heat, device="p0"):
    """A running deployment's prediction for a new record."""
    id_ = uuid.uuid4().hex
    site.send([(device, {"id": id_, "features": {"heat": heat, "load": 0.5}})])
    found = wait_for("an answer", lambda: [m for m in site.read("predictions") if id_.encode() in m.value()])
    return json.loads(found[0].value())


def activities(site):
    """By device, as last checkpointed."""
    rows = {device_in(message.key()): message.value() for message in site.read("devices-state")}
    return {device: activity_in(row) for device, row in rows.items() if device and row}


def learned(site):
    return sum(activity.labels for activity in activities(site).values())
