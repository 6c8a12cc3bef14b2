import json
import re
from collections import Counter

import pytest
from rich.console import Console

from collstream.cli.demo import view
from collstream.cli.demo.pumps import DRIFT_SECONDS, LABEL_DELAY_SECONDS, PUMPS, Pumps, failure_of
from collstream.cli.demo.scoreboard import WINDOW_SECONDS, Scoreboard
from collstream.topics.admin import Admin


def test_the_fleet_is_as_the_demo_says():
    pumps, records, delays, mishaps = Pumps(0), {}, [], []
    for second in range(40):
        for sent in pumps.messages(second, 500):
            if sent.truth:
                records[sent.id] = second, sent
            elif sent.value and sent.value.endswith(b"}") and (label := json.loads(sent.value))["id"] in records:
                then, record = records[label["id"]]
                assert (sent.device, label["label"]) == (record.device, record.truth)
                delays.append(second - then)
            else:
                mishaps.append(sent.value)
    assert len(records) == 20_000 and len(mishaps) == 3 and None in mishaps
    assert Counter(sent.truth for _, sent in records.values())["fault"] / 20_000 == pytest.approx(0.09, abs=0.006)
    assert set(delays) == {LABEL_DELAY_SECONDS} and len(delays) / (37 * 500) == pytest.approx(0.2, abs=0.01)
    moved = [sum(failure_of(p, 0.1) != failure_of(p, 0.1 + DRIFT_SECONDS * t) for p in range(PUMPS)) for t in (0.5, 1)]
    assert moved == [PUMPS // 2, PUMPS]


def test_both_sides_are_scored_once_on_the_same_recent_records():
    board = Scoreboard()
    cases = [("fault", "fault", "ok"), ("fault", "fault", "fault"), ("ok", "fault", "ok")] + [("ok", "ok", "fault")] * 3
    cases += [("ok", "ok", None)]
    board.expect("never answered", "ok", "ok")
    for number, (truth, together, alone) in enumerate(cases):
        board.expect(str(number), truth, alone)
        for _ in range(2):
            board.receive("d", {"id": str(number), "label": together, "model": "peer:x", "drift": True})
    board.close_second()
    assert board.history[-1] == ((0.875, 5 / 6, 1, 0.25), (0.375, 2 / 6, 0.5, 0.75))
    assert (board.answered, board.unanswered) == (7, 1)
    assert (board.recent("model"), board.recent("drift")) == ({"peer": 6}, {"d": 6})
    assert "87.5% (alone 37.5%)" in view.line(board)
    for width in 40, 80:
        console = Console(width=width, record=True)
        console.print(view.panel(board, width, ""), view.panel(Scoreboard(), width, ""))
        assert "87.5%" in console.export_text()
    for _ in range(WINDOW_SECONDS):
        board.close_second()
    assert not board.recent("model")


def test_it_feeds_its_own_deployment_whatever_the_environment_names(site):
    real = site.settings["name"]
    site.settings["name"] = "collstream-demo"
    site.ensure_topics()
    before = len(site.read("records"))
    done = site.run("demo", "--feed-only", "--seconds", 0.5, name=real)
    assert done.returncode == 0 and re.match(r"Feeding collstream-demo\.records", done.stdout)
    assert len(site.read("records")) > before
    assert Admin(site.connection).configs([site.topic("records")])[site.topic("records")]["retention.ms"] == "3600000"
    assert site.run("reset", "--yes", data_dir=site.folder).returncode == 0
