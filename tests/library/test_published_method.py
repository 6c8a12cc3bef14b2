"""The method as published and its variations, by settings: in the workers' stages, in `evaluate` and on Kafka."""

import functools
import json
import random
import subprocess
import sys

import numpy as np
import pytest

from collstream import CollStream, stagger
from collstream.learning.options import LearningOptions
from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.options import Options
from support.kafka import wait_for

OWN, WINDOW = ("own:linear", "own:recent", "own:last"), 40
VARIATIONS = [
    {},
    {"voters": 3},
    {"relevance": "gain"},
    {"relevance": "chi2"},
    {"relevance": "gain", "select_features": 1},
    {"relevance": "gain", "select_threshold": 0.1},
    {"grid": True},
]
STREAM = [(x, str(y).lower()) for x, y in stagger(400, drift_every=25, noise=0.1)]


def predictions(examples, **settings):
    driver = Driver(Options(LearningOptions(method="published", objective="accuracy", **settings)), partitions=1)
    messages = [
        Incoming(device.encode(), json.dumps({"features": x, "label": y}).encode()) for device, x, y in examples
    ]
    return [json.loads(answer) for _, answer in driver.send(messages).predictions]


@functools.cache
def answers(pool=OWN, **settings):
    return [
        each["label"] for each in predictions([("robot", *e) for e in STREAM], pool=pool, window=WINDOW, **settings)
    ]


@pytest.mark.parametrize("settings", VARIATIONS)
def test_the_stages_answer_as_the_library_does_with_the_same_pool(settings):
    # Each of the library's models repeats what one of the device's own said when it was alone in the pool.
    alone, expected = [answers((model,)) for model in OWN], []
    pool = [lambda x, said=said: said[x["number"].start] for said in alone]
    library = CollStream(pool, local=False, window=WINDOW, **settings)
    for number, (x, y) in enumerate(STREAM):
        numbered = x | {"number": slice(number, None)}  # A slice lies in no region.
        expected.append(library.predict_one(numbered))
        library.learn_one(numbered, y)
    assert answers(**settings)[2 * WINDOW :] == expected[2 * WINDOW :]
    assert not settings or answers(**settings) != answers()


def patchwork():
    """Two devices hold opposite concepts. A third follows one below f1 = 5, and the other above."""
    chance = random.Random(0)
    for number in range(1600):
        x = {"f1": chance.uniform(0, 10), "f2": chance.uniform(0, 10)}
        device = ("up", "down")[number % 2] if number < 1000 else "both"
        yield device, x, str((x["f2"] > 5) == (x["f1"] < 5 if device == "both" else device == "up"))


@pytest.mark.parametrize(
    ("settings", "least", "most"), [({"bins": 2}, 0.85, 1), ({"bins": 1}, 0, 0.65), ({"bins": 2, "peers": 1}, 0, 0.8)]
)
def test_regions_piece_a_concept_together_from_peers_unless_too_coarse_or_the_pool_too_small(settings, least, most):
    examples = list(patchwork())
    last = predictions(examples, pool=("own:linear", "peer"), **settings)[-300:]
    assert {each["model"] for each in last} & {"peer:up", "peer:down"}
    assert least <= np.mean([each["label"] == y for each, (_, _, y) in zip(last, examples[-300:], strict=True)]) <= most


def test_evaluate_takes_the_settings(tmp_path):
    source, output = tmp_path / "blocks.jsonl", tmp_path / "answers.jsonl"
    source.write_text("".join(json.dumps({"device": "robot", "features": x, "label": y}) + "\n" for x, y in STREAM))
    flags = f"--method published --objective accuracy --pool {','.join(OWN)} --window {WINDOW} --relevance chi2"
    command = [sys.executable, "-m", "collstream", "evaluate", source, "--predictions", output, *flags.split()]
    subprocess.run(command, check=True, capture_output=True)
    assert [json.loads(line)["label"] for line in output.read_text().splitlines()] == answers(relevance="chi2")


def test_a_worker_takes_the_settings(site):
    site.add_worker(method="published", objective="accuracy", pool="own:last", voters=2, relevance="gain")
    site.send([("robot", {"features": x, "label": y}) for x, y in STREAM])
    sent = wait_for("every prediction", lambda: len(found := site.read("predictions")) >= len(STREAM) and found)
    shares = [json.loads(message.value())["probabilities"] for message in sent]
    # One model's whole vote goes to its answer. The calibrated method is never that sure.
    assert [share[y] for share, (_, y) in zip(shares[1:], STREAM, strict=False)] == [1] * (len(STREAM) - 1)
