import random

import pytest

from collstream.serializers.layout import Layout
from collstream.serializers.waiting import load_segment
from support.stages import DAY, LABELS, RECORDS, START, Bench, label, record, span

BOTH = (RECORDS, LABELS)


def test_a_record_and_its_label_meet_in_either_order():
    bench = Bench()
    bench.send(record(0, "a"), label(1, "a", "ok"), label(2, 7, "fault"), record(3, "7"))
    assert bench.learned == [(0, "ok"), (3, "fault")]
    assert bench.counts() == {"pump": (2, 2)}
    assert bench.gauge("waiting_records") == bench.gauge("waiting_labels") == 0


def test_a_label_without_a_record_is_dead_lettered_when_idle():
    bench = Bench()
    bench.send(record(0, "a"), label(1, "a", "ok"), label(2, "a", "ok"), label(3, "a", "ok", device="fan"))
    bench.restart()
    bench.idle(3600)
    assert not bench.letters
    bench.idle(3604)
    assert [(key, headers["offset"]) for key, _, headers in bench.letters] == [(b"pump", "2"), (b"fan", "3")]
    assert bench.letters[0][1] == b'{"id":"a","label":"ok"}'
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
    assert not list(bench.scratch.table("waiting").scan(b""))


def test_a_waiting_id_is_replaced():
    bench = Bench()
    bench.send(
        record(0, "a"), *(record(0, n) for n in range(300)), record(1, "a"), label(2, "a", "x"), label(3, "a", "y")
    )
    bench.idle(DAY)
    assert bench.learned == [(301, "x")]
    assert len(bench.letters) == 1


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
        bench.send(*queues[source][:count], source=source)
        queues[source] = queues[source][count:]
        if not queues[source]:
            bench.idle(100 * DAY, [source])
        if rng.random() < 0.3:
            bench.restart()
    assert sorted(bench.learned) == truths
    assert not bench.letters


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
    bench.send(span(500, 100, 390, "fault"), span(501, 100, 390, "fault"))
    assert bench.learned == [(2 * n, "fault") for n in range(100, 391)]
    bench.idle(DAY)
    assert [headers["offset"] for _, _, headers in bench.letters] == ["801"]


def test_a_span_reads_the_time_field_and_waits_for_its_records():
    bench = Bench(layout=Layout(time_field="at"))
    bench.send(span(1000, 10, 20, "fault"))
    bench.restart()
    bench.send(*((1001, "pump", {"features": {}, "at": START + n}) for n in (9, 10, 20, 21)))
    bench.idle(DAY)
    assert bench.learned == [(2, "fault"), (3, "fault")]
    assert not bench.letters


@pytest.mark.parametrize("span_first", [False, True])
def test_a_long_span_takes_a_small_part_of_the_window(span_first, monkeypatch):
    bench, lessons = Bench(), []
    step = bench.stage._partition_model.step
    monkeypatch.setattr(bench.stage._partition_model, "step", lambda *args: (lessons.extend(args[3]), step(*args))[1])
    records = [record(n) for n in range(3000)]
    bench.send(*([span(0, 0, 3000, "fault"), *records] if span_first else [*records, span(3000, 0, 3000, "fault")]))
    assert len(lessons) == 3000
    assert 10 <= sum(lesson.windowed for lesson in lessons) <= 20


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
    assert len(bench.letters) == 1


def test_with_an_assumed_label_a_labelled_history_is_learned_at_once():
    bench = Bench(assume_label="ok")
    bench.send(record(0, label="fault"), record(1, label="ok"))
    assert len(bench.learned) == 2


def test_a_replaced_record_is_not_assumed_anything():
    bench = Bench(assume_label="ok", wait_seconds=10)
    bench.send(record(0, "a"), record(1, "a"))
    bench.idle(100)
    assert bench.learned == [(1, "ok")]


def test_past_the_limit_records_are_answered_and_the_oldest_stop_waiting():
    bench = Bench(most_waiting=400)
    for start in range(0, 1000, 100):
        bench.send(*(record(n, n) for n in range(start, start + 100)))
    bench.send(label(1000, 599, "ok"), label(1000, 600, "ok"))
    assert (len(bench.predictions), bench.counters["waiting_dropped_total",]) == (1000, 600)
    assert bench.learned == [(600, "ok")]


def test_past_the_limit_a_waiting_label_is_dead_lettered():
    bench = Bench(most_waiting=2)
    bench.send(*(label(0, n, "ok") for n in range(3)))
    assert [(headers["offset"], "MOST_WAITING" in headers["reason"]) for _, _, headers in bench.letters] == [
        ("0", True)
    ]


def test_a_tombstone_forgets_a_device_in_storage_too():
    bench = Bench()
    bench.send(*(record(n, n, device, "ok" if n % 9 == 0 else None) for n in range(600) for device in ("pump", "fan")))
    bench.restart()
    bench.send(label(600, "early", "ok"), (600, "pump", None), label(601, 1, "ok"), label(601, 1, "ok", device="fan"))
    bench.idle(DAY)
    assert bench.counts() == {"fan": (600, 68)}
    assert [headers["offset"] for _, _, headers in bench.letters] == ["1202"]
    rows = [row for key, row in bench.scratch.table("waiting").scan(b"") if key[1:2] != b"i"]
    assert {entry.device for row in rows for entry in load_segment(row)} == {"fan", ""}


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
