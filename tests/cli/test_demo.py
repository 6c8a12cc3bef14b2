import json
import random
import re
import statistics
from collections import Counter

import pytest
from rich.console import Console

from collstream.cli.demo import view
from collstream.cli.demo.pumps import FAULT_SECONDS, LABEL_DELAY_SECONDS, Pump, Pumps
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
    assert Counter(sent.truth for _, sent in records.values())["fault"] / 20_000 == pytest.approx(0.08, abs=0.025)
    assert set(delays) == {LABEL_DELAY_SECONDS} and len(delays) / (30 * 500) == pytest.approx(0.2, abs=0.01)


def test_a_pump_wears_out_and_is_repaired():
    pump, chance = Pump(1), random.Random(0)
    features, truths = zip(*(pump.read(tenth / 10, chance) for tenth in range(12_000)), strict=True)
    starts = [at for at in range(600, len(truths) - 600) if truths[at - 1 : at + 1] == ("ok", "fault")]
    assert {truths[at:].index("ok") for at in starts} == {10 * FAULT_SECONDS} and len(starts) >= 4

    def level(sensor, first):
        return statistics.median(each[sensor] for each in features[first : first + 50])

    normal = {sensor: level(sensor, starts[0] - 500) for sensor in ("temperature", "vibration", "pressure")}
    changes = [{s: abs(level(s, at + 110) / normal[s] - 1) for s in normal} for at in starts]
    assert all(max(change.values()) > 0.08 for change in changes)
    assert {max(change, key=change.get) for change in changes} == normal.keys()
    assert all(level(s, at + 170) == pytest.approx(normal[s], rel=0.04) for s in normal for at in starts)


def test_both_sides_are_scored_once_on_the_same_recent_records():
    board = Scoreboard()
    cases = [("fault", "fault", "ok"), ("fault", "fault", "fault"), ("ok", "fault", "ok")] + [("ok", "ok", "fault")] * 3
    cases += [("ok", "ok", None)]
    board.expect("never answered", "ok", "ok")
    for number, (truth, together, alone) in enumerate(cases):
        board.expect(str(number), truth, alone)
        for _ in range(2):
            board.receive({"id": str(number), "label": together, "model": "peer:x"})
    for device, state in ("pump-1", "open"), ("pump-2", "open"), ("pump-1", "closed"):
        board.receive_alarm({"device": device, "state": state, "reasons": [{"text": "[red]hot"}]})
    board.close_second()
    assert board.history[-1] == ((0.875, 5 / 6, 1, 0.25), (0.375, 2 / 6, 0.5, 0.75))
    assert (board.answered, board.unanswered) == (7, 1)
    assert board.recent_models() == {"peer": 6}
    assert "87.5% (alone 37.5%)" in view.line(board)
    for width in 40, 80:
        console = Console(width=width, record=True)
        console.print(view.panel(board, width, ""), view.panel(Scoreboard(), width, ""))
        shown = console.export_text()
        assert "87.5%" in shown and "2 so far, 1 open" in shown and "pump-2  [red]hot" in shown
    for _ in range(WINDOW_SECONDS):
        board.close_second()
    assert not board.recent_models()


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
