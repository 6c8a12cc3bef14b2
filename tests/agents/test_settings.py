"""A deployment's settings, on real Kafka. The tests share one worker, which only the last of them ends."""

import json
import re
import signal

import pytest

from collstream.agents.settings import LiveOptions
from collstream.pipeline.options import Options
from support.kafka import Site, wait_for
from support.pumps import ask, labelled, learned
from support.workers import last_words, metric, restart, stop_cleanly


@pytest.fixture(scope="module")
def plant(broker, tmp_path_factory):
    settings = {"objective": "accuracy", "pool": "own,fleet:linear", "session_seconds": 6}
    with Site(broker.address, tmp_path_factory.mktemp("plant"), **settings) as site:
        site.settings |= {"schema_registry_username": "me", "schema_registry_password": "Zq81xxPw"}
        site.settings |= {"schema_registry_url": "http://127.0.0.1:9", "transform": "json:loads"}
        site.add_worker()
        site.send(labelled(600))
        wait_for("the fleet to learn", lambda: learned(site) == 600 and ask(site, 0.1)["label"] == "ok")
        yield site


def settings(site, *arguments):
    done = site.run("settings", *arguments)
    assert done.returncode == 0, done.stderr
    return done


def test_a_worker_with_other_settings_exits_and_names_them(plant):
    claims = sum(message.key() == b"\0claim" for message in plant.read("devices-state"))
    harmless = {"pool": "fleet:linear,own", "cache_megabytes": 10}
    stray = plant.add_worker(wait=False, window=50, id_field="serial", transform="json:dumps", **harmless)
    assert re.search(
        "running: COLLSTREAM_WINDOW is '50' here and '100' there; COLLSTREAM_ID_FIELD is 'serial' here and 'id' there;"
        " COLLSTREAM_TRANSFORM_HASH is '[0-9a-f]+' here and '[0-9a-f]+' there. Give it the same, or stop them all",
        last_words(stray),
    )
    assert claims == sum(message.key() == b"\0claim" for message in plant.read("devices-state"))
    assert plant.workers[0].alive and not list(stray.data_dir.rglob("*.db"))


def test_changes_act_at_once_and_outlast_a_restart(plant):
    worker, labels = plant.workers[0], learned(plant)
    assert "no known class" not in settings(plant, "set", "thresholds=Fault=0.000001", "learn=false").stderr
    wait_for("the threshold", lambda: ask(plant, 0.5)["label"] == "fault" and not metric(worker, "learning"))
    plant.send(labelled(50))
    wait_for("the labels to be kept", lambda: metric(worker, "deferred_labels") == 50)
    stop_cleanly(worker)
    restart(worker)
    assert (ask(plant, 0.5)["label"], learned(plant), metric(worker, "deferred_labels")) == ("fault", labels, 50)
    shown = json.loads(settings(plant, "--json").stdout)
    assert shown["changes"] == {"thresholds": "Fault=0.000001", "learn": "false"}
    assert (shown["settings"]["learn"], shown["variables"]["learn"]) == ("false", "true")

    settings(plant, "unset", "thresholds", "learn")
    wait_for("the kept labels", lambda: learned(plant) == labels + 50)
    assert ask(plant, 0.1)["label"] == "ok"
    assert "COLLSTREAM_LEARN is 'true' again" in worker.log.read_text()


def test_the_alarm_rule_changes_and_an_unknown_class_gets_a_warning(plant):
    warned = settings(plant, "set", "alarm-on=fault,wron", "alarm_probability=0.01").stderr
    assert "alarm_on names 'wron', which is no known class" in warned and "names 'fault'" not in warned
    wait_for("an alarm", lambda: ask(plant, 0.99, "hot") and plant.read("alarms"))
    settings(plant, "unset", "alarm_on", "alarm_probability")
    wait_for("it to close", lambda: b'"cause":"rule"' in plant.read("alarms")[-1].value())


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("transform=os:system", "not a setting that changes"),
        ("thresholds=worn", "CLASS=PROBABILITY"),
        ("alarms_per_day=3", "needs COLLSTREAM_ALARM_ON"),
        ("learn", "NAME=VALUE"),
    ],
)
def test_a_wrong_change_is_refused_whole(plant, argument, cause):
    done = plant.run("settings", "set", "objective=balanced", argument)
    assert done.returncode == 1 and cause in done.stderr
    assert b"change/COLLSTREAM_OBJECTIVE" not in [message.key() for message in plant.read("settings")]


def test_no_secret_and_no_path_to_code_is_stored(plant):
    stored = b"".join(message.value() or b"" for message in plant.read("settings"))
    assert b"COLLSTREAM_WINDOW" in stored and b"Zq81xxPw" not in stored and b"json:loads" not in stored


def test_variables_change_once_the_others_are_gone_and_one_that_was_frozen_exits(plant):
    frozen = plant.workers[0]
    frozen.process.send_signal(signal.SIGSTOP)
    new = plant.add_worker("iusds", window=50)
    assert "The deployment's COLLSTREAM_WINDOW changes from '100' to '50'" in new.log.read_text()
    frozen.process.send_signal(signal.SIGCONT)
    assert "COLLSTREAM_WINDOW is '100' here and '50' there" in last_words(frozen)


def test_a_change_that_no_longer_fits_the_variables_is_left_out():
    (live := LiveOptions(Options())).use({"COLLSTREAM_ALARMS_PER_DAY": "3", "COLLSTREAM_OBJECTIVE": "accuracy"})
    assert (live.options.alarms.alarms_per_day, live.options.learning.objective) == (0, "accuracy")
