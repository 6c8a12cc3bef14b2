import io
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import orjson
import pytest

from collstream.errors import CorruptError
from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.devices.sampler import Sampler
from collstream.pipeline.options import JoinOptions, Options
from collstream.serializers.examples import load_examples


def fleet(count, devices=40):
    rng, messages, late = random.Random(0), [], []
    for number in range(count):
        device, heat = b"%d" % rng.randrange(devices), rng.random()
        body = {"id": number, "features": {"heat": heat, "mode": rng.choice("abc")}}
        label = "fault" if heat > 0.8 else "worn" if number > count / 2 and heat < 0.1 else "ok"
        if rng.random() < 0.3:
            body["label"] = label
        elif rng.random() < 0.7:
            late.append(Incoming(device, orjson.dumps({"id": number, "label": label})))
        messages.append(Incoming(device, orjson.dumps(body)))
        if len(late) > 20:
            messages.append(late.pop(rng.choice([0, -1])))
    return messages


MESSAGES = fleet(1500)


@pytest.fixture(scope="module")
def whole():
    return Driver(partitions=2).send(MESSAGES)


def test_it_learns_and_answers_in_order(whole):
    answers = {answer["offset"]: answer for answer in (orjson.loads(value) for _, value in whole.predictions)}
    assert [answer["id"] for answer in answers.values()] == list(range(1500))
    assert (answers[0]["label"], answers[0]["probabilities"]) == (None, {})
    right = [answers[offset]["label"] == label for offset, label, _, _ in whole.truths[-300:]]
    assert sum(right) > 270


@pytest.mark.parametrize("size", [1, 37])
def test_batch_size_changes_no_answer(whole, size):
    driver = Driver(partitions=2)
    parts = [driver.send(MESSAGES[start : start + size]) for start in range(0, len(MESSAGES), size)]
    assert [prediction for part in parts for prediction in part.predictions] == whole.predictions


def test_a_cache_too_small_for_the_fleet_changes_no_answer():
    messages = fleet(3000, devices=1000)
    options = Options(join=JoinOptions(cache_megabytes=1))
    roomy, cramped = Driver(partitions=2), Driver(options, partitions=2)
    assert cramped.send(messages).predictions == roomy.send(messages).predictions
    cached = [sum(dict(stage.gauges())["cached_devices",] for stage in run._devices) for run in (cramped, roomy)]
    assert cached[0] < cached[1] / 2


def test_a_restored_backtest_goes_on_as_the_original_does():
    original, saved = Driver(partitions=2), io.BytesIO()
    original.send(MESSAGES[:1200])
    original.dump(saved)
    restored = Driver.load(io.BytesIO(saved.getvalue()))
    assert restored.send(MESSAGES[1200:]) == original.send(MESSAGES[1200:])
    with pytest.raises(CorruptError):
        Driver.load(io.BytesIO(saved.getvalue()[:-30]))


def test_a_flood_of_labels_is_sampled_and_a_quiet_device_is_still_heard():
    counters = Counter()
    sampler = Sampler(100, counters)
    for number in range(50_000):
        device, label = "quiet" if number % 1000 == 0 else "loud", "fault" if number % 10 == 1 else "ok"
        sampler.add(device, {}, label, bytes(8), number + 1, None)
    examples = [example for value in sampler.publish(1)[0].values for example in load_examples(value)]
    assert (len(examples), counters["examples_total", "sampled_out"]) == (2000, 48_000)
    assert sum(example.device == "quiet" for example in examples) >= 45
    assert 150 < sum(example.label == "fault" for example in examples) < 250


def test_warming_up_compiles_all_that_a_stage_calls():
    script = """
import gc
from numba.core.dispatcher import Dispatcher
from collstream.pipeline.backtest.driver import Driver
from collstream.pipeline.backtest.warm_up import compile_kernels
from test_driver import fleet
loaded = lambda: {(k.__name__, s) for k in gc.get_objects() if isinstance(k, Dispatcher) for s in k.signatures}
compile_kernels()
before = loaded()
Driver(partitions=2).send(fleet(4000))
print(loaded() - before)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.stdout.strip() == "set()", done.stderr


def test_a_whole_backtest_saved_by_the_first_release_opens_and_goes_on():
    with (Path(__file__).parents[1] / "golden" / "backtest-1.bin").open("rb") as file:
        driver = Driver.load(file)
    records = [Incoming(b"0", orjson.dumps({"features": {"heat": heat}})) for heat in (0.1, 0.99)]
    results = driver.send([*records, Incoming(b"0", b'{"id": 0, "label": "ok"}')])
    cool, hot = (orjson.loads(value)["probabilities"]["fault"] for _, value in results.predictions)
    assert cool < hot
    assert results.truths == [(0, "ok", 902, None)]
