"""The deployment that release 0.1.0 wrote."""

import json
from pathlib import Path

from collstream.pipeline.backtest.driver import Driver, Incoming

FOLDER = Path(__file__).parents[1] / "golden" / "release-0.1.0"
FACTS = json.loads((FOLDER / "deployment.json").read_text())


def open_deployment():
    with (FOLDER / "deployment.bin").open("rb") as file:
        return Driver.load(file)


def message(device, seconds, **body):
    return Incoming(device.encode(), json.dumps(body).encode(), FACTS["start_ms"] + 1000 * seconds)


def probe(driver):
    """Its predictions for the records that the release also predicted."""
    results = driver.send([message(device, 1000, features=features) for device, features, *_ in FACTS["probes"]])
    return [json.loads(value) for _, value in results.predictions]


def accuracy(answers):
    return sum(answer["label"] == row[2] for answer, row in zip(answers, FACTS["probes"], strict=True)) / len(answers)


def end_waits(driver):
    """Turn the clock past the wait of every stored record, and let the fleet learn their labels."""
    driver.send([message("clock", 10_000 + second, features={}) for second in range(20)])
    driver.checkpoint()
    driver.checkpoint()
