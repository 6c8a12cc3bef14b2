"""Writes the files of this folder. It runs only under release 0.1.0, whose modules it imports."""

import base64
import json
import random
from pathlib import Path

from collstream import Fleet
from collstream.pipeline.driver import Driver, Incoming
from collstream.pipeline.options import JoinOptions, Options

START_MS, WAIT_SECONDS = 1_700_000_000_000, 3600
rng = random.Random(0)


def reading(number):
    """A device, its features and their label."""
    features = {"heat": round(rng.random(), 3), "load": round(rng.random(), 3), "mode": rng.choice("ab")}
    features["note"] = rng.choice(["fan is noisy", "all is well"])
    return f"pump-{number % 6}", features, "fault" if (features["heat"] > 0.7) == (number % 6 < 4) else "ok"


def message(device, seconds, **body):
    return Incoming(device.encode(), json.dumps(body).encode(), START_MS + 1000 * seconds)


class Intercepting(Driver):
    """Keeps from their readers the messages of the topics in `unread`."""

    unread = None

    def _deliver(self, outputs):
        for output in outputs:
            if self.unread and output.topic in self.unread:
                self.unread[output.topic] += [(output.partition, base64.b64encode(v).decode()) for v in output.values]
        super()._deliver([output for output in outputs if output.topic not in (self.unread or ())])


def write_deployment():
    driver = Intercepting(Options(join=JoinOptions(assume_label="ok", wait_seconds=WAIT_SECONDS)), partitions=2)
    taught = [message(device, n, features=x, label=y) for n, (device, x, y) in enumerate(map(reading, range(660)))]
    driver.send(taught[:570])
    driver.checkpoint()
    driver.unread = {"training": []}
    driver.send(taught[570:645])
    driver.checkpoint()
    driver.unread["examples"] = []
    driver.send(taught[645:])
    # Enough to fill a segment in one partition, and not in the other.
    waiting = [message(d, 700, id=f"w{n}", features=x) for n, (d, x, _) in enumerate(map(reading, range(420)))]
    driver.send(
        [
            *waiting,
            message("pump-4", 710, id="w4", label="fault"),
            message("pump-1", 710, id="early", label="fault"),
            message("pump-2", 710, label="fault", **{"from": START_MS // 1000 + 705, "to": START_MS // 1000 + 900}),
        ]
    )
    driver.checkpoint()
    driver.unread["by-device"] = []
    driver.send([message("pump-3", 720, id="unread", features={"heat": 0.9})])
    with Path("deployment.bin").open("wb") as file:
        driver.dump(file)

    probes = list(map(reading, range(60)))
    with Path("deployment.bin").open("rb") as file:
        results = Driver.load(file).send([message(device, 1000, features=x) for device, x, _ in probes])
    answers = [json.loads(value) for _, value in results.predictions]
    facts = {
        "start_ms": START_MS,
        "unread": driver.unread,
        "labels": driver.tally["labels_total",],
        "chunks": driver.tally["chunks_total",],
        "probes": [
            [*probe, answer["probabilities"], answer["model"]] for probe, answer in zip(probes, answers, strict=True)
        ],
    }
    Path("deployment.json").write_text(json.dumps(facts) + "\n")


def write_fleet():
    fleet = Fleet(partitions=1, objective="accuracy")
    fleet.learn_many((device, x, y == "fault") for device, x, y in map(reading, range(400)))
    probes = list(map(reading, range(30)))
    fleet.predict_many(probe[:2] for probe in probes[:6])
    fleet.save("robots.fleet")
    answers = Fleet.load("robots.fleet").predict_many(probe[:2] for probe in probes)
    rows = [[d, x, y == "fault", answer.probabilities[True]] for (d, x, y), answer in zip(probes, answers, strict=True)]
    Path("robots.json").write_text(json.dumps(rows) + "\n")


write_deployment()
write_fleet()
