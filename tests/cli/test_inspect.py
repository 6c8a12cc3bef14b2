import json
import random
import re
import subprocess
import sys

import pytest

from collstream.cli.inspect.device import report
from collstream.learning.device.explain import Explanation, ModelScore, Region
from support.kafka import Site, environment, wait_for

ODD = "[bold]ü\x1b[2J"


@pytest.fixture(scope="module")
def fleet(broker, tmp_path_factory):
    """Stopped, so that all there is to read is in Kafka."""
    chance, messages = random.Random(0), [("silent", {"features": {}}), ("gone", {"features": {}}), ("gone", None)]
    for _ in range(300):
        for device in "steady", "noisy", ODD:
            heat = chance.uniform(500, 600)
            features = {"motor": {"heat": heat}, "mode": chance.choice(["eco", ODD]), "note": "fan is noisy"}
            label = chance.choice(["fault", "ok"]) if device == "noisy" else "fault" if heat > 550 else "ok"
            messages.append((device, {"features": features, "label": label}))
    with Site(broker.address, tmp_path_factory.mktemp("fleet")) as site:
        worker = site.add_worker()
        for part in messages[:300], messages[300:]:  # The second is ranked by the scale that the first teaches.
            site.send(part)
            wait_for("the fleet's model", lambda: b"fleet" in [message.key() for message in site.read("models")])
        wait_for("a checkpoint", lambda: sum(labels for _, labels in site.counts().values()) == 900)
        worker.stop()
        yield site


def test_the_fleet_is_listed_worst_first(fleet):
    rows = [json.loads(line) for line in fleet.run("inspect", "--json").stdout.splitlines()]
    assert (rows[0]["device"], rows[-1]["device"], rows[-1]["recent_accuracy"]) == ("noisy", "silent", None)
    assert fleet.counts() == {"noisy": (300, 300), "steady": (300, 300), ODD: (300, 300), "silent": (1, 0)}
    text = fleet.run("inspect").stdout
    assert re.match(r"device .*\nnoisy +\d+\.\d% +300 +300 ", text) and "[bold]ü\\x1b[2J" in text


def test_a_device_is_explained_under_real_names(fleet):
    found = json.loads(fleet.run("inspect", ODD, "--json").stdout)
    assert sum(model["weight"] for model in found["models"]) == pytest.approx(1, abs=1e-4)
    assert sum(found["window"].values()) == 100
    assert sum(region["records"] for region in found["regions"] if region["feature"] == "mode") == 100
    text = fleet.run("inspect", ODD).stdout
    for expected in r"own:linear +\d", r"motor\.heat 5\d\d to 5\d\d +\d", r"mode = \[bold\]ü", "note has fan", "Drift":
        assert re.search(expected, text), text
    assert "\x1b" not in text


def test_a_device_with_no_label_shows_the_fleets_models_and_a_forgotten_one_is_not_found(fleet):
    assert "fleet:linear" in fleet.run("inspect", "silent").stdout
    done = fleet.run("inspect", "gone")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "no device 'gone'" in done.stderr


def test_an_empty_deployment_lists_nothing_and_loads_no_compiler(site):
    assert site.counts() == {}
    site.ensure_topics()
    script = "import sys; from collstream.cli.main import main; sys.exit(main(['inspect']) or 'numba' in sys.modules)"
    done = subprocess.run([sys.executable, "-P", "-c", script], env=environment(**site.settings), capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")


def test_a_narrow_heat_map_keeps_the_weightiest_models():
    models = [ModelScore(f"m{n}", weight, 0.5) for n, weight in enumerate([0.3, 0.1, 0.6])]
    explanation = Explanation(
        "d", models, {}, False, [Region("heat", "number", "1 to 2", 7, [0.11, 0.22, 0.33])], [], []
    )
    *_, header, row = report({"device": "d", "records": 1, "labels": 0, "last_record": ""}, explanation, 26)
    assert (header.plain, row.plain) == ("region         n   #1  #3", "heat 1 to 2    7   11  33")
