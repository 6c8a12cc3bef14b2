import random

import pytest

from collstream.pipeline.join.spans import MAX_DEVICE_SPANS
from collstream.serializers.layout import Layout
from collstream.serializers.waiting import BLOCK_ENTRIES, Block
from support.stages import DAY, LABELS, RECORDS, START, Bench, label, record, span

BOTH = (RECORDS, LABELS)


def test_a_record_and_its_label_meet_in_either_order():
    bench = Bench()
    bench.send(record(0, "a"), label(1, "a", "ok"), label(2, 7, "fault"), record(3, "7"))
    assert bench.learned == [(0, "ok"), (3, "fault")]
    assert bench.counts() == {"pump": (2, 2)}
    assert bench.gauge("waiting_labels") == 0


def test_a_label_without_a_record_is_dead_lettered_when_idle():
    bench = Bench()
    bench.send(record(0, "a"), label(1, "a", "ok"), label(3, "b", "ok"), label(3, "a", "ok", device="fan"))
    bench.restart()
    bench.idle(3600)
    assert not bench.letters
    bench.idle(3604)
    assert [(key, headers["offset"]) for key, _, headers in bench.letters] == [(b"pump", "2"), (b"fan", "3")]
    assert bench.letters[0][1] == b'{"id":"b","label":"ok"}'
    assert bench.counts() == {"pump": (1, 1)}


def test_a_record_waits_its_fourteen_days_through_restarts():
    bench = Bench()
    bench.send(*(record(number, number) for number in range(1000)))
    bench.restart()
    bench.idle(14 * DAY + 5)
    bench.send(label(14 * DAY + 5, 3, "late"), label(14 * DAY + 5, 6, "ok"), label(14 * DAY + 5, 999, "ok"))
    assert bench.learned == [(6, "ok"), (999, "ok")]
    bench.idle(15 * DAY)
    bench.stage.save()
    assert bench.counters["records_expired_total",] == 998
    assert [key for key, _ in bench.scratch.table("waiting").scan(b"")] == [b"J"]


def test_a_record_sent_again_is_answered_again_and_learned_once():
    bench = Bench()
    messages = [m for n in range(100) for m in (record(n, n, heat=n, mode="eco"), label(n, n, "worn"))]
    bench.send(*messages, *messages)
    bench.restart()
    bench.send(*messages, (200, "pump", b'{"features": {"mode": "eco", "heat": 7.0}, "id": "7", "label": "WORN "}'))
    assert len(bench.predictions) == 301
    assert bench.counts() == {"pump": (100, 100)}
    assert bench.counters["records_repeated_total",] == bench.counters["labels_ignored_total", "repeated"] == 201


def test_another_time_field_makes_another_record():
    bench = Bench(layout=Layout(time_field="at"))
    bench.send(*((9, "pump", {"id": 1, "features": {"heat": 1}, "at": START + n}) for n in (1, 2, 1)))
    assert bench.counts() == {"pump": (2, 0)}
    assert [answer["time"] for answer in bench.predictions] == [f"2023-11-14T22:13:2{n}Z" for n in (1, 2, 1)]


def test_a_record_delivered_again_does_not_undo_a_correction():
    bench = Bench()
    bench.send(record(0, "a", label="worn", heat=1), label(1, "a", "ok"), record(2, "a", label="worn", heat=1))
    assert bench.labels == {0: "ok"}
    bench.send(record(3, "a", label="leak", heat=1))
    assert bench.labels == {0: "leak"}


def test_a_new_record_takes_over_an_id():
    bench = Bench()
    bench.send(record(0, "a"), *(record(0, n) for n in range(300)), record(1, "a"), label(2, "a", "x"))
    assert bench.learned == [(301, "x")]


def test_a_dated_label_delivered_again_does_not_land_on_the_next_record_with_its_id():
    bench = Bench(layout=Layout(time_field="at"))
    ticket = {"id": 7, "label": "worn", "at": START + 60}
    bench.send(record(0, 7), (60, "pump", ticket), record(1800, 7), (1900, "pump", ticket))
    assert bench.labels == {0: "worn"}


def test_scores_follow_corrections_and_withdrawals():
    bench = Bench()
    bench.send(*(record(0, label="ok") for _ in range(70)))
    bench.send(*(record(1, n) for n in range(9)), *(label(2, n, "worn") for n in range(9)))
    assert bench.activity("pump").recent_accuracy == 54 / 63
    bench.restart()
    bench.send(*(label(3, n, "ok") for n in range(6)), *((4, "pump", {"id": n, "withdraw": True}) for n in (6, 7)))
    assert bench.activity("pump")[:2] == (79, 77)
    assert bench.activity("pump").recent_accuracy == 62 / 63
    assert bench.counters["scores_withdrawn_total", "worn", "wrong"] == 8


@pytest.mark.parametrize(
    ("ends", "labelled"),
    [
        (("1002003004", "4005006007"), [7]),
        ((17, 42), [7]),
        (("IBAN-1", "IBAN-2"), [7]),
        (("2019-01-01", "2019-01-02"), [7]),
        ((START + 2, START + 4), [2, 3, 4]),
    ],
)
def test_beside_an_id_only_times_near_the_label_are_a_span(ends, labelled):
    bench = Bench()
    bench.send(
        *(record(n, n) for n in range(10)), (20, "pump", {"id": 7, "label": "x", "from": ends[0], "to": ends[1]})
    )
    assert sorted(bench.labels) == labelled


def test_repeats_from_the_router_are_skipped():
    bench = Bench()
    first = bench.route([record(0, label="ok"), record(1, label="ok")])
    bench.deliver(first + first)
    bench.restart()
    bench.offsets[RECORDS] = 1
    bench.send(record(1, label="ok"), record(2, label="ok"))
    assert bench.counts() == {"pump": (3, 3)}
    bench.send(record(3), source=RECORDS._replace(incarnation="made again"))
    assert bench.counts() == {"pump": (4, 3)}


@pytest.mark.parametrize("first", ["records", "labels", "mixed"])
def test_a_backlog_joins_as_it_would_have_live(first):
    """Forty days, with ids that wrap round every ten, and labels that are two days late."""
    rng = random.Random(0)
    records = [record(hour * 3600, hour % 240) for hour in range(960)]
    truths = [(hour, rng.choice("ab")) for hour in range(960) if rng.random() < 0.3]
    labels = [label((hour + 48) * 3600, hour % 240, text) for hour, text in truths]
    bench, queues = Bench(BOTH), {RECORDS: records, LABELS: labels}
    while waiting := [source for source in BOTH if queues[source]]:
        source = {"records": waiting[0], "labels": waiting[-1], "mixed": rng.choice(waiting)}[first]
        count = rng.randrange(1, 100)
        bench.send(*queues[source][:count], source=source, now=100 * DAY)
        queues[source] = queues[source][count:]
        if not queues[source]:
            bench.idle(100 * DAY, [source])
        if rng.random() < 0.3:
            bench.restart()
    assert sorted(bench.learned) == truths
    assert not bench.letters


@pytest.mark.parametrize("first", BOTH)
@pytest.mark.parametrize("slow", [2 * 3600, 3 * DAY])
def test_labels_from_a_slow_clock_join_from_a_backlog(first, slow):
    bench = Bench(BOTH)
    backlog = {RECORDS: [record(n, n) for n in range(100)], LABELS: [label(n - slow, n, "ok") for n in range(100)]}
    for source in sorted(BOTH, key=first.__ne__):
        bench.send(*backlog[source], source=source, now=200)
        bench.idle(200, [source])
    assert len(bench.labels) == 100


def test_topics_added_later_keep_their_backlogs_labels():
    own = RECORDS._replace(topic="own")
    bench = Bench([own], assume_label="ok", wait_seconds=DAY)
    bench.idle(9 * DAY)
    bench.sources = [own, *BOTH]
    bench.idle(9 * DAY, [own])
    bench.send(*(record(n * 600, n) for n in range(500)), now=9 * DAY)
    bench.idle(9 * DAY, [RECORDS])
    bench.send(*(label(n * 600 + 60, n, "worn") for n in range(0, 500, 10)), source=LABELS, now=9 * DAY)
    bench.idle(9 * DAY)
    assert bench.labels == {n: "ok" if n % 10 else "worn" for n in range(500)}


def test_one_wild_timestamp_moves_no_clock():
    bench = Bench()
    bench.send(*(record(n, n) for n in range(20)), record(9999 * DAY, "future"), now=100 * DAY)
    bench.send(record(-9999 * DAY, "past"), now=100 * DAY)
    bench.send(label(30, 0, "ok"), label(30, "past", "ok"), now=100 * DAY)
    assert bench.learned == [(0, "ok"), (21, "ok")]


def test_a_span_labels_the_devices_records_in_it():
    bench = Bench()
    bench.send(*(record(n, device=device) for n in range(400) for device in ("pump", "fan")))
    bench.restart()
    bench.send(span(500, 100, 390, "fault"), span(501, 100, 390, "fault"), span(502, 900, 901, "fault"))
    bench.catch_up()
    assert bench.learned == [(2 * n, "fault") for n in range(100, 391)]
    bench.idle(DAY)
    assert [headers["offset"] for _, _, headers in bench.letters] == ["802"]


def test_a_span_reads_the_time_field_and_waits_for_its_records():
    bench = Bench(layout=Layout(time_field="at"))
    bench.send(span(1000, 10, 20, "fault"))
    bench.restart()
    bench.send(*((1001, "pump", {"features": {}, "at": START + n}) for n in (9, 10, 20, 21)))
    bench.idle(DAY)
    assert bench.learned == [(2, "fault"), (3, "fault")]
    assert not bench.letters


@pytest.mark.parametrize("span_first", [False, True])
def test_a_long_span_takes_a_small_part_of_the_window(span_first):
    bench, records = Bench(), [record(n) for n in range(3000)]
    for messages in ([span(0, 0, 3000, "fault")], records)[:: 1 if span_first else -1]:
        bench.send(*messages)
    bench.catch_up()
    assert len(bench.labels) == 3000
    assert 10 <= bench.window("pump")["fault"] <= 20


def test_a_span_goes_in_bounded_steps_through_restarts_and_reads_only_its_device(monkeypatch):
    bench, read = Bench(), []
    bench.send(*(record(n, n, "pump" if n % 2 else f"fan-{n}") for n in range(10_000)))
    bench.send(span(10_000, 0, 10_000, "fault"), label(10_001, 9999, "ok"), record(10_002, device="fan"))
    assert len(bench.predictions) == 10_001
    assert len(bench.labels) < 1000
    bench.restart()
    bench.catch_up()
    assert bench.labels == dict.fromkeys(range(1, 9999, 2), "fault") | {9999: "ok"}
    get = Block.__getitem__
    monkeypatch.setattr(Block, "__getitem__", lambda block, at: read.append(at) or get(block, at))
    bench.send(span(10_003, 0, 10_000, "fault", "fan-0"))
    assert len(read) == 1


def test_past_the_limit_on_open_spans_the_oldest_closes():
    bench = Bench()
    for n in range(MAX_DEVICE_SPANS + 1):
        bench.send(span(0, n, n, "fault"))
    bench.send(record(0), record(1))
    assert bench.labels == {MAX_DEVICE_SPANS + 2: "fault"}
    assert [headers["offset"] for _, _, headers in bench.letters] == ["0"]


def test_with_an_assumed_label_faults_do_not_overtake_their_neighbours():
    bench = Bench(BOTH, assume_label="ok", wait_seconds=1000)
    bench.send(*(record(n, n, label="fault" if n == 550 else None) for n in range(600)))
    bench.send(label(600, 5, "fault"), span(600, 300, 302, "fault"), label(601, 5, "fault"), source=LABELS)
    bench.restart()
    assert not bench.learned
    bench.idle(1301)
    assert len(bench.learned) == 301
    bench.restart()
    bench.idle(DAY)
    assert bench.learned == [(n, "fault" if n in (5, 300, 301, 302, 550) else "ok") for n in range(600)]
    assert not bench.letters


def test_held_labels_are_learned_after_a_restart_without_the_assumed_label():
    bench = Bench(assume_label="ok")
    bench.send(*(record(n, n) for n in range(3000)), *(label(3000, n, "worn") for n in range(0, 3000, 7)))
    for _ in range(2):
        bench.restart(assume_label="")
        bench.process([])
    bench.catch_up()
    assert bench.learned == [(n, "worn") for n in range(0, 3000, 7)]


def test_with_an_assumed_label_a_labelled_history_is_learned_at_once():
    bench = Bench(assume_label="ok")
    bench.send(record(0, label="fault"), record(1, label="ok"))
    assert len(bench.learned) == 2


def test_a_record_whose_id_was_taken_over_gets_its_assumed_label():
    bench = Bench(assume_label="ok", wait_seconds=10)
    bench.send(record(0, "a"), record(1, "a"), label(2, "a", "worn"))
    bench.idle(100)
    assert bench.learned == [(0, "ok"), (1, "worn")]


def test_past_the_limit_learning_goes_on_with_true_shares():
    bench, rng = Bench(most_waiting=1000, assume_label="ok", wait_seconds=5000), random.Random(0)
    for start in range(0, 30_000, 200):
        faults = [label(start + 199, n, "worn") for n in range(start, start + 200) if rng.random() < 0.2]
        bench.send(*(record(n, n) for n in range(start, start + 200)), *faults)
    learned = list(bench.labels.values())
    assert len(bench.predictions) == 30_000
    assert bench.gauge("waiting_records") <= 1000
    assert len(learned) > 2000
    assert learned.count("worn") / len(learned) == pytest.approx(0.2, abs=0.025)
    assert not bench.letters


def test_past_the_limit_the_oldest_waiting_labels_are_dead_lettered():
    bench = Bench(most_waiting=100)
    bench.send(*(label(n, n, "ok") for n in range(101)))
    assert [int(headers["offset"]) for _, _, headers in bench.letters] == list(range(BLOCK_ENTRIES))
    assert "MOST_WAITING" in bench.letters[0][2]["reason"]


def test_a_tombstone_forgets_a_device_in_storage_too():
    bench = Bench()
    bench.send(*(record(n, n, device, "ok" if n % 9 == 0 else None) for n in range(3000) for device in ("pump", "fan")))
    bench.send(label(3000, "early", "ok"), span(3000, 9000, 9001, "ok"))
    bench.restart()
    bench.send((3000, "pump", None))
    bench.restart()
    bench.send(label(3001, 2999, "ok"), label(3001, 1, "ok", device="fan"))
    bench.idle(DAY)
    assert bench.counts() == {"fan": (3000, 335)}
    assert [headers["offset"] for _, _, headers in bench.letters] == ["6003"]
    rows = dict(bench.scratch.table("waiting").scan(b""))
    assert {entry.device for key in rows if key[1:2] == b"b" for entry in Block(rows[key])} == {"fan", ""}
    assert not any(b"pump" in key + row for key, row in rows.items())


def test_a_silent_device_expires():
    bench = Bench(device_expiry_days=30)
    bench.send(record(0, label="ok"), record(20 * DAY, device="fan"))
    bench.stage.save()
    bench.idle(31 * DAY)
    bench.stage.publish(0)
    assert bench.counts() == {"fan": (1, 0)}


def test_a_refused_message_changes_nothing():
    bench = Bench()
    wide = {"features": {f"x{n}": n for n in range(5000)}, "label": "ok"}
    bench.send((0, "pump", wide), (0, None, {"features": {}}), (0, "pump", b"{"), record(0, device="fan"))
    assert bench.counts() == {"fan": (1, 0)}
    assert sorted(headers["offset"] for _, _, headers in bench.letters) == ["0", "1", "2"]
