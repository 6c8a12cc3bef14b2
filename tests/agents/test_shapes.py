"""Lists, sensors and the manual's recipes, on a real broker."""

import json
import re
import shlex
from pathlib import Path

import pytest

from support.kafka import wait_for

RECIPES = dict(re.findall(r"## (.*)\n((?:(?!## ).*\n)*)", (Path(__file__).parents[2] / "docs/recipes.md").read_text()))
SPAN = {"tags": {"host": "P-7"}, "label": "worn", "from": "2026-03-03", "to": "2026-03-03"}
# The key, a message that follows the manual's, and the features of the last record that is labelled.
EXPECTED = {
    "Debezium": ('{"id": 41}', None, {"heat": 71.5}),
    "An MQTT bridge": ("plant/P-7/heat", ("P-7", {"label": "worn", "from": 0, "to": "2100-01-01"}), {"heat": 71.5}),
    "CloudEvents": (None, None, {"heat": 71.5}),
    "Telegraf": (None, (None, SPAN), {"cpu": {"usage_idle": 71.5}, "mem": {"used_percent": 40.2}}),
}


@pytest.fixture
def plant(site):
    site.settings |= {"record_topics": site.create_topic("readings"), "label_topics": site.create_topic("findings")}
    return site


def block(recipe, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", RECIPES[recipe], re.DOTALL))


def learned(site):
    """The features that were learned from, once there is a chunk."""
    chunks = wait_for("a chunk", lambda: site.read("training"), every=1)
    return [row["features"] for chunk in chunks for row in json.loads(chunk.value())["rows"]]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe(plant, recipe, tmp_path, monkeypatch):
    (tmp_path / "bridge.py").write_text(block(recipe, "python"))
    monkeypatch.chdir(tmp_path)
    pairs = (word.removeprefix("COLLSTREAM_").split("=") for word in shlex.split(block(recipe, "sh")) if "=" in word)
    plant.settings |= {name.lower(): value for name, value in pairs}
    (key, then, features), (reading, *findings) = EXPECTED[recipe], block(recipe, "json").splitlines()
    plant.ensure_topics()
    plant.send([(key, reading)], "readings")
    plant.send([(key, finding) for finding in findings], "findings")
    if then:
        plant.send([then], "records" if then[0] else "findings")
    plant.add_worker()
    wait_for("the labels", lambda: plant.counts() == {"P-7": (len(features), len(features))}, every=1)
    assert not plant.read("dead-letters")
    plant.send([("P-8", {"features": {"load": n}, "label": "ok"}) for n in range(30)])
    assert features in learned(plant)
    done = plant.run("doctor")
    assert "These settings can work" in done.stdout, done.stdout


def test_items_are_counted_once_through_a_crash_and_a_bad_one_refuses_its_message(plant):
    plant.settings |= {"each_field": "rows", "device_field": "pump", "features_field": "."}

    def batch(number):
        return None, {"rows": [{"pump": f"P-{item % 4}", "id": 8 * number + item, "heat": item} for item in range(8)]}

    bad = json.dumps({"rows": [{"pump": "P-0", "heat": 1}, {"heat": 2}]})
    plant.send([*map(batch, range(20)), (None, bad)], "readings")
    worker = plant.add_worker()
    wait_for("the first answers", lambda: plant.read("predictions"), every=0.1)
    worker.kill()
    plant.send(map(batch, range(20, 40)), "readings")
    plant.send([(None, json.dumps([{"pump": f"P-{n % 4}", "id": n, "label": "ok"} for n in range(12)]))], "findings")
    plant.add_worker()
    wait_for("every item", lambda: plant.counts() == {f"P-{n}": (80, 3) for n in range(4)}, every=1)
    answers = {(a["offset"], a["item"]): a["id"] for a in (json.loads(m.value()) for m in plant.read("predictions"))}
    assert answers == {(n // 8 + (n >= 160), n % 8): n for n in range(320)}
    assert {letter.value().decode() for letter in plant.read("dead-letters")} == {bad}


def test_a_devices_latest_sensors_outlast_a_lost_disk(plant):
    plant.settings |= {"sensor_field": "tag", "value_field": "v"}
    plant.send([("P-7", {"tag": "heat", "v": 1.5}), ("P-7", {"tag": "heat", "v": 2.5})], "readings")
    worker = plant.add_worker()
    wait_for("a checkpoint", lambda: plant.counts() == {"P-7": (2, 0)}, every=1)
    worker.stop()
    plant.send([("P-7", {"tag": "load", "v": n, "label": "worn" if n else "ok"}) for n in range(20)], "readings")
    plant.add_worker()
    assert {"heat": 2.5, "load": 0} in learned(plant)
