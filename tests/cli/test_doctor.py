import random
import re
import shlex

import pytest

from collstream.cli.doctor.features import survey
from collstream.cli.doctor.sample import Label, Record, joined
from collstream.topics.admin import Admin


@pytest.fixture
def plant(site):
    """Keyless readings and findings, in the plant's own JSON."""
    chance, readings, findings = random.Random(0), [], []
    for seq in range(300):
        asset, heat = {"tag": f"P-{seq % 6}"}, chance.random()
        reading = {"asset": asset, "seq": seq, "heat": heat, "ticket": heat > 0.8, "at": 1_800_000_000 + seq}
        readings.append((None, reading | {"[red]odd\x1b[2J": "x"}))
        findings.append((None, {"asset": asset, "seq": seq, "finding": "worn" if heat > 0.8 else "fine"}))
    site.settings |= {"record_topics": site.create_topic("readings", 3), "label_topics": site.create_topic("findings")}
    site.settings |= {"device_field": "asset.tag", "id_field": "seq", "label_field": "finding", "features_field": "."}
    site.send([*readings, (None, "{broken")], "readings")
    site.send(findings, "findings")
    return site


def test_it_shows_what_workers_would_see_and_writes_nothing(plant):
    done = plant.run("doctor")
    assert done.returncode == 0, done.stderr
    for expected in (
        r"readings +301 +300 +0 +0 +1\b",
        r"not JSON.*partition \d, offset \d+",
        r"Devices: 6\. P-",
        r"Classes: 2\. fine \(\d+\), worn",
        r"with a label: 300 of 300",
        r"ticket .* a copy of the label",
        r"at .* a clock",
        r"heat +number +100% +\S+ to \S+ *\n",
        r"\[red\]odd\\x1b\[2J",
    ):
        assert re.search(expected, done.stdout), done.stdout
    admin = Admin(plant.connection)
    assert not admin.describe(plant.deployment.own_topics)
    assert not [g for g in admin.client.list_consumer_groups().result().valid if plant.deployment.name in g.group_id]


def test_settings_that_cannot_work_fail_with_their_cause(plant):
    for settings, cause in [
        ({"device_field": "asset.name"}, "would be refused: asset.name is missing"),
        ({"label_field": "verdict"}, "would be refused: the message has no verdict"),
        ({"ignore": "*"}, "no record has a feature"),
        ({"ignore": "heat,ticket"}, "no feature is usable"),
        ({"thresholds": "wron=0.2"}, "names 'wron', which is not among"),
        ({"alarm_on": "wron"}, "ALARM_ON names 'wron'"),
        ({"record_topics": plant.topic("typo")}, "typo does not exist"),
    ]:
        done = plant.run("doctor", **settings)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1) and cause in done.stderr, done.stderr


def test_what_it_proposes_can_be_pasted(plant):
    for name in ("device_field", "id_field", "label_field", "features_field"):
        del plant.settings[name]
    done = plant.run("doctor", thresholds="WORN=0.2")
    assert done.returncode == 1 and "can work" not in done.stdout
    pasted = dict(shlex.split(line)[1].split("=", 1) for line in done.stdout.splitlines() if line.startswith("export "))
    done = plant.run("doctor", thresholds="WORN=0.2", **{k.removeprefix("COLLSTREAM_"): v for k, v in pasted.items()})
    assert "with a label: 300 of 300" in done.stdout
    assert done.stdout.endswith("These settings can work.\n") and "export" not in done.stdout


def test_only_the_newest_messages_count_and_one_class_is_pointed_out(site):
    site.create_topic("records")
    site.send([("d", "old junk")] * 50 + [("d", {"features": {"x": 1}, "label": "fault"})] * 10)
    done = site.run("doctor", "--sample", 10)
    assert done.returncode == 0 and "the only class is 'fault'" in done.stdout
    assert "only class" not in site.run("doctor", "--sample", 10, assume_label="ok").stdout


def test_a_deployment_with_no_messages_passes(site):
    done = site.run("doctor")
    assert done.returncode == 0 and "no messages yet" in done.stdout


def test_suspects_are_told_from_honest_features():
    chance, records = random.Random(1), []
    for n in range(600):
        heat, device = chance.random(), n % 20
        fault = heat > 0.9
        honest = {"heat": heat, "rpm": chance.randrange(1400, 1500), "mode": chance.choice("ab"), "site": device % 3}
        features = honest | {
            "uuid": f"{chance.getrandbits(64):x}",
            "uptime": n * 1.5,
            "when": f"2026-01-01T00:{n % 60:02}:00",
            "serial": f"S{device}",
            "code": 7 if fault else 0,
            "cost": chance.random() if fault else None,
            "volts": f"{chance.choice([1.5, 3.3])}",
        }
        records.append(Record(f"d{device}", 0, None, 0, features, "fault" if fault else "ok"))
    found = {feature.name: feature.looks_like for feature in survey(records, [record.label for record in records])}
    assert found == dict.fromkeys(honest, "") | {
        "uuid": "an id",
        "uptime": "a clock or a counter",
        "when": "a clock or a counter",
        "serial": "the device's id",
        "code": "a copy of the label",
        "cost": "a copy of the label",
        "volts": "",
    }


def test_labels_join_by_id_and_by_span_within_a_device():
    records = [
        Record(device, 0, id_, ms, {}, None) for device, id_, ms in [("a", "1", 0), ("a", None, 15), ("b", "1", 15)]
    ]
    assert joined(records, [Label("a", "1", None, "x"), Label("a", None, (10, 20), "y")]) == ["x", "y", None]
