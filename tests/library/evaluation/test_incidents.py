import contextlib
import json
import random

import pytest

from collstream import evaluate
from collstream.errors import CollstreamError
from collstream.library.evaluation.incidents import score_incidents
from collstream.library.evaluation.ledger import Answer, Ledger
from collstream.pipeline.alarms.incidents import Change
from support.alarms import still_open

DAY_MS = 86_400_000


def scored(truths, alarms):
    """A record a day. A truth is `x`, `.` for fine or `?`; an alarm is open from `[` to `]`, or at `!`."""
    with contextlib.closing(Ledger()) as ledger:
        labels = [{"x": "fault", ".": "ok"}.get(truth) for truth in truths]
        ledger.add_answers([Answer(n, "d", y, y, y, None, b"{}", n, (n + 1) * DAY_MS) for n, y in enumerate(labels)])
        for number, mark in enumerate(alarms):
            for _ in range({"[": 1, "]": 1, "!": 2}.get(mark, 0)):
                ledger.add_alarm(Change({"device": "d"}, number, number))
        return score_incidents(ledger, {"fault"}).figures()


@pytest.mark.parametrize(
    ("truths", "alarms", "expected"),
    [
        ("...xxx...x..", "    [      ]", (1, 0, 0, -1, 5)),
        ("...x..........x", "   [    ]", (1, 1, 0, 0, 0)),
        ("..............xx", "[", (1, 0, 0, 14, 15)),
        ("..............xx", "[ ]      !", (1, 0, 1, 5, 6)),
        ("xx....", "   [ ]", (0, 1, 1, None, None)),
        ("x....x", "  [ ]", (1, 0, 0, -2, 3)),
        ("x??????????????x", "               !", (1, 0, 0, -15, 0)),
        ("????", " [ ]", (0, 0, 0, None, None)),
    ],
)
def test_incidents_are_matched_with_alarms(truths, alarms, expected):
    names = "caught", "missed", "false_alarms", "median_records_before_start", "median_records_before_end"
    assert tuple(map(scored(truths, alarms).get, names)) == expected


def test_rates_are_by_the_devices_own_time():
    figures = scored("." * 50 + "x" * 11, "[   ]     !" + " " * 37 + "[")
    assert (figures["false_alarms_per_device_month"], figures["median_seconds_before_end"]) == (1, 12 * 86_400)
    assert (figures["alarms"], figures["fine_share_in_alarm"]) == (3, 8 / 50)


def test_a_backtest_writes_the_workers_alarms_with_the_files_own_ids(tmp_path):
    rng, table, out = random.Random(0), tmp_path / "pumps.csv", tmp_path / "alarms.jsonl"
    rows = [
        f"p{pump},r{hour}-{pump},{1_700_000_000 + 3600 * hour},{rng.gauss(60 + 30 * worn, 3)},{('ok', 'Worn')[worn]}"
        for hour in range(150)
        for pump in range(20)
        for worn in [0 <= hour - 6 * pump < 15]
    ]
    table.write_text("\n".join(["device,id,at,heat,label", *rows]))
    settings = {"time": "at", "label_delay": 100, "baselines": False}
    figures = evaluate(table, alarms=out, alarm_on="worn", **settings)["alarms"]
    messages = [json.loads(line) for line in out.read_bytes().splitlines()]
    assert not still_open(messages) and len(messages) == 2 * figures["alarms"]
    assert all(message["id"].endswith("-" + message["device"][1:]) for message in messages)
    assert figures["incidents"] == 20 and figures["caught"] == figures["alarms"] >= 17
    assert "an alarm on 'warn'" in evaluate(table, alarm_on="warn", **settings)["notes"][0]


def test_what_alarms_need_is_named(tmp_path):
    data = [("a", {"heat": 1}, "ok")]
    for settings, words in [
        ({"alarms": tmp_path / "out.jsonl"}, "alarm_on="),
        ({"alarms_per_day": 5}, "ALARM_ON"),
        ({"alarms_per_day": 5, "alarm_on": "fault"}, "time_field="),
    ]:
        with pytest.raises(CollstreamError, match=words):
            evaluate(data, **settings)
