"""A whole deployment and a saved fleet, as release 0.1.0 wrote them. The files' own README says how."""

import base64
import io
import json
from pathlib import Path

import pytest

from collstream import Fleet
from collstream.pipeline.backtest.driver import Driver
from collstream.pipeline.stages.protocol import Output
from support.release import FACTS, FOLDER, accuracy, end_waits, message, open_deployment, probe

WAITING = 420


def scored(driver, label):
    return sum(driver.counters["scored_total", label, outcome] for outcome in ("right", "wrong"))


def test_the_deployment_answers_as_the_release_did():
    answers = probe(open_deployment())
    for answer, (*_, probabilities, model) in zip(answers, FACTS["probes"], strict=True):
        assert answer["probabilities"] == pytest.approx(probabilities, abs=1e-5)
        assert answer["model"] == model


def test_every_published_model_opens():
    driver = open_deployment()
    received = {key[1]: count for key, count in driver.counters.items() if key[0] == "models_received_total"}
    assert received == {"fleet": 1, "forest": 1, "peer": 5}
    assert not [key for key in driver.counters if key[0] == "models_skipped_total"]


def test_unread_messages_of_the_internal_topics_are_taken():
    driver, unread = open_deployment(), FACTS["unread"]
    for topic in "training", "examples", "by-device":
        assert unread[topic]
        driver._deliver([Output(topic, [None], [base64.b64decode(value)], partition=n) for n, value in unread[topic]])
    driver.checkpoint()
    assert driver.counters["records_total",] == 1
    assert driver.counters["models_published_total", "fleet"] == driver.counters["forests_trained_total",] == 1
    assert driver._iusds._learner.learned == FACTS["labels"]
    assert not [key for key in driver.counters if key[0] in ("messages_skipped_total", "dead_letters_total")]


def test_all_that_waited_is_learned_and_trains_the_stacker():
    driver = open_deployment()
    before = driver._iusds._learner.stacker.weights.copy()
    results = driver.send(
        [
            message("pump-1", 730, id="w1", label="fault"),
            message("pump-3", 730, id="w417", label="fault"),
        ]
    )
    end_waits(driver)
    # Those two, and the fault that was held.
    assert (scored(driver, "fault"), scored(driver, "ok"), results.dead_letters) == (3, WAITING - 3, [])
    assert abs(driver._iusds._learner.stacker.weights - before).max() > 0.01


def test_the_early_label_and_the_open_span_meet_their_records():
    driver = open_deployment()
    driver.send(
        [message("pump-1", 730, id="early", features={"heat": 1}), message("pump-2", 800, features={"heat": 1})]
    )
    assert driver.finish().dead_letters == []
    assert (scored(driver, "fault"), scored(driver, "ok")) == (3, WAITING - 1)


def test_it_goes_on_learning_and_is_saved_in_todays_formats():
    driver, saved = open_deployment(), io.BytesIO()
    driver.send([message(device, 600, features=x, label=y) for device, x, y, *_ in FACTS["probes"]] * 2)
    driver.dump(saved)
    saved.seek(0)
    answers = probe(Driver.load(saved))
    assert answers == probe(driver)
    assert accuracy(answers) > 0.9


def test_the_saved_fleet_answers_as_the_release_did_and_learns_from_its_waiting_records():
    fleet, probes = Fleet.load(FOLDER / "robots.fleet"), json.loads(Path(FOLDER, "robots.json").read_text())
    answers = fleet.predict_many((device, x) for device, x, *_ in probes)
    assert [answer.probabilities[True] for answer in answers] == pytest.approx([row[-1] for row in probes], abs=1e-5)
    fleet = Fleet.load(FOLDER / "robots.fleet")
    fleet.learn_many(row[:3] for row in probes[:6])
    assert (fleet._driver.counters["labels_total",], fleet._driver.counters["records_total",]) == (6, 0)
