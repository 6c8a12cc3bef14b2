import orjson

from collstream.server import alarm_index
from collstream.server.alarm_index import AlarmIndex

TIME = "2026-03-03T08:15:00Z"


def message(alarm, state="open", device="pump"):
    return device.encode(), orjson.dumps({"alarm": alarm, "state": state, "device": device, "time": TIME})


def verdict(alarm, word):
    return None, orjson.dumps({"alarm": alarm, "verdict": word, "from": TIME, "to": TIME})


def listed(index, state):
    return [
        (alarm["alarm"], alarm.get("verdict", {}).get("verdict")) for alarm in index.page(state, None, None, 9).alarms
    ]


def test_pages_of_alarms_that_opened_together_miss_none_while_others_close():
    index, seen, after = AlarmIndex(), [], None
    index.add("open-alarms", [message(f"a{number}", device=f"d{number}") for number in range(25)])
    while not seen or after:
        alarms, _, after = index.page("open", None, after, 4)
        seen += [alarm["device"] for alarm in alarms]
        index.add("open-alarms", [(seen[-1].encode(), None)])
    assert sorted(seen) == sorted(f"d{number}" for number in range(25))


def test_an_alarm_that_is_opened_again_is_listed_once_and_only_a_confirmation_follows_it():
    index = AlarmIndex()
    index.add("alarms", [message("a"), message("a", "closed")])
    index.add("alarm-verdicts", [verdict("a", "dismissed")])
    assert listed(index, "closed") == [("a", "dismissed")]
    for kind in "alarms", "open-alarms":
        index.add(kind, [message("a~2")])
    assert (listed(index, "open"), listed(index, "closed")) == ([("a~2", None)], [])
    index.add("alarm-verdicts", [verdict("a", "confirmed")])
    assert listed(index, "open") == [("a~2", "confirmed")] and index.find("a")["alarm"] == "a~2"


def test_only_the_latest_closed_alarms_are_kept_and_strange_messages_are_passed_over(monkeypatch):
    monkeypatch.setattr(alarm_index, "MAX_CLOSED_ALARMS", 2)
    index, odd = AlarmIndex(), orjson.dumps({"alarm": "x", "state": "closed", "device": [], "time": TIME})
    for kind in "alarms", "open-alarms", "alarm-verdicts":
        index.add(kind, [(b"\xff", None), (None, b"[]"), (None, b"{"), (None, b'{"alarm": 1}'), (None, odd)])
    index.add("alarms", [message(name, "closed") for name in "abc"])
    assert (listed(index, "open"), listed(index, "closed")) == ([], [("c", None), ("b", None)])
