"""A golden file was written by the release that brought its format. It never changes, and later releases open it."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from collstream.errors import CorruptError, NewerVersionError
from collstream.learning.features.columns import encode
from collstream.pipeline.join.keys import content_digests, name_hashes, with_digests
from collstream.serializers import (
    activity,
    alarms,
    labels,
    packets,
    profiles,
    progress,
    queries,
    settings,
    user_models,
    waiting,
)
from collstream.serializers.frames import Format
from collstream.serializers.migrations.waiting import _read_label, read_old_segment

GOLDEN = Path(__file__).parents[1] / "golden"
SOURCE = packets.Source("readings", 3, "topic-id", "records")
ENTRY = waiting.Entry("pump", "7", "ok", b'{"features":{"heat":0.5}}', b"\1\2", 2**63, 9, 41, -1, 1_700_000_000_000, -5)
ORIGIN = labels.Origin("findings", 1, 2, None, b"{}")
LABEL = labels.Label("风扇", "7", "fault", -1, 5, 9, 2, -1, 8, None, 9, 8, 1, ORIGIN)
MARK = labels.Mark("fault", 8, 1, None, "ok", False, 3)


def dump_mark(mark):
    marks = labels.BlockMarks(None)
    marks.put(31, mark)
    return marks.dump()


def dump_profile(found):
    made = profiles.new_profiles()
    made.devices[3], made.keys[3, 9], made.features[3, 9], names = found
    return profiles.dump_profiles(made, names)


def load_profile(data):
    (devices, keys, features), names = profiles.load_profiles(data)
    return devices[3].tolist(), keys[3, 9], features[3, 9].tolist(), names


FORMATS = {
    "profiles": ((list(range(5)), 77, list(range(-1, 12)), ["风扇"]), dump_profile, load_profile),
    "user-model": (
        user_models.OnnxFile(b"\1\2", ["heat"], ["ok", "worn"]),
        user_models.dump_user_model,
        user_models.load_user_model,
    ),
    "packet": (
        packets.Packet(SOURCE, 9, 5, [1, 4], [6, 7], ["pump", "风扇"], [b"{}\n", None], [None, b""]),
        packets.dump_packet,
        packets.load_packet,
    ),
    "heartbeat": (packets.Heartbeat({"readings/id": 4}, {SOURCE.name: 9}), packets.dump_packet, packets.load_packet),
    "block": (
        [ENTRY._replace(likeliest=2**62 + 1), waiting.BLANK],
        lambda entries: waiting.dump_blocks(waiting.Entries.of(entries))[0],
        lambda data: list(waiting.Block(data)),
    ),
    "block-index": (
        bytes(range(234)) * 2,
        lambda row: waiting.dump_index(np.frombuffer(row, waiting.INDEX_ROW))[0],
        lambda data: waiting.load_index([data]).tobytes(),
    ),
    "query": (queries.Query("a1", 9, "recent", "风扇", (200,), ("heat",)), queries.dump_query, queries.load_query),
    "reply": (queries.Reply(3, False, {"records": [1]}), queries.dump_reply, queries.load_reply),
    "forgotten": (("pump", 77), lambda found: waiting.dump_forgotten(*found), waiting.load_forgotten),
    "label": (LABEL, labels.dump_label, labels.load_label),
    "span": (labels.Span(LABEL, 3, 40, 2), labels.dump_span, lambda data: labels.load_span(data, LABEL)),
    "marks": (MARK, dump_mark, lambda data: labels.BlockMarks(data).get(31)),
    "deferred": (labels.DeferredLabel(40, MARK, None, b"{}\n"), labels.dump_deferred, labels.load_deferred),
    "settings": ({"COLLSTREAM_ALARM_ON": "风扇"}, settings.dump_variables, settings.load_variables),
    "join": (labels.JoinState(4, 5, True, 0), labels.dump_join, labels.load_join),
    "progress": (
        ([SOURCE.name], {SOURCE.name: progress.Position(5, 8, 9)}),
        lambda found: progress.dump_progress(*found),
        progress.load_progress,
    ),
    "watch": (
        (1, 2, 3, 4, 5, 6, 7, 0.5, 2.0, 0.75, 1, 2, 1, alarms.OPEN),
        lambda watch: alarms.dump_watches(np.array([watch], alarms.WATCH_FIELDS))[0],
        lambda data: alarms.load_watches([data]).item(0),
    ),
    "alarm": ({"alarm": "3-41-ab~2", "class": "worn", "id": 7, "time": None}, alarms.dump_alarm, alarms.load_alarm),
    "alarm-rule": (('[["worn"],null]', {"worn"}), lambda found: alarms.dump_rule(*found), alarms.load_rule),
    "spending": ({19_675: alarms.Day(3, 5, -0.5)}, alarms.dump_spending, alarms.load_spending),
    "activity": (
        (activity.Activity(10, 4, 99, 0b1011), b"\1\2"),
        lambda found: activity.dump_activities(np.array([tuple(found[0])], activity.COUNTERS), [found[1]])[0],
        activity.load_activity,
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_golden_bytes_open_and_values_make_the_round_trip(name):
    value, dump, load = FORMATS[name]
    assert load((GOLDEN / f"{name}-1.bin").read_bytes()) == value == load(dump(value))


@pytest.mark.parametrize("name", FORMATS)
def test_damage_and_newer_versions_are_noticed(name):
    value, dump, load = FORMATS[name]
    data, rng = dump(value), random.Random(0)
    with pytest.raises(NewerVersionError):
        load(data[:4] + b"\xff" + data[5:])
    for place in rng.choices(range(6, len(data)), k=50):
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]):
            with pytest.raises(CorruptError):
                load(damaged)


def test_the_keys_of_waiting_records_never_change():
    names = name_hashes(["pump", "风扇"], ["7", None])
    digests = content_digests(names, encode([{"heat": 0.5, "mode": "eco"}, {}]), np.array([5, 0]))
    assert [*map(np.ndarray.tolist, with_digests(names, digests))] == [
        [2551689709, 2390382132],
        [4145587042, 0],
        [1238674308, 0],
    ]


def test_the_segments_of_the_first_release_are_read():
    rows = {b"ri1": (GOLDEN / "segment-index-1.bin").read_bytes(), b"rs1": (GOLDEN / "segment-1.bin").read_bytes()}
    held = labels.Mark("fault", 0, 0)
    (first, first_mark), (second, second_mark) = read_old_segment(b"ri1", rows.get).records
    assert (first, first_mark) == (ENTRY._replace(digest=0, source=0), held)
    assert (second.device, second.id, second_mark) == ("fan", None, replace(held, windowed=False))
    label = _read_label(first._replace(body=(GOLDEN / "held-label-1.bin").read_bytes()))
    assert (label.text, label.first_ms, label.last_ms, label.origin) == ("fault", -1, 5, ORIGIN)


def test_a_frame_gives_out_only_arrays_of_the_right_type_shape_and_range():
    form = Format("a test", b"test", 1)
    frame = form.unpack(form.pack({}, good=np.arange(3.0), bad=np.array([np.nan])))
    assert frame.array("good", np.float64, 3, most=2).tolist() == [0, 1, 2]
    for name, dtype, size, most in [
        ("good", "f4", 3, 2),
        ("good", "f8", 4, 2),
        ("good", "f8", 3, 1),
        ("bad", "f8", 1, 9),
    ]:
        with pytest.raises(CorruptError):
            frame.array(name, dtype, size, most=most)


def test_a_small_message_cannot_unpack_into_a_huge_one():
    with pytest.raises(CorruptError):
        Format("a test", b"test", 1, True, most_bytes=100).open(Format("a test", b"test", 1, True).seal(bytes(101)))


def test_a_blocks_numbers_take_little_more_than_their_entropy():
    rng, now_ms = random.Random(0), 1_772_496_000_000
    entries = [
        waiting.Entry("pump", None, "ok", b"{}", b"", rng.getrandbits(64), 7, 10**6 + n, -1, *[now_ms + 12 * n] * 2)
        for n in range(waiting.BLOCK_ENTRIES)
    ]
    (row,) = waiting.dump_blocks(waiting.Entries.of(entries))
    assert list(waiting.Block(row)) == entries
    assert len(row) < 20 * len(entries)  # A digest alone takes 8 bytes.


def test_a_packet_that_lacks_some_of_its_bytes_is_corrupt_even_beside_a_tombstone():
    packet = packets.Packet(SOURCE, 9, 5, [1, 4], [6, 7], ["pump", "fan"], [b"{}", None], None)
    payload = packets.PACKET.open(packets.dump_packet(packet))
    with pytest.raises(CorruptError, match="its parts do not match"):
        packets.load_packet(packets.PACKET.seal(payload[:-1]))
