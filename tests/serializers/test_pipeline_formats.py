"""The golden files were written by the first release. They never change, and every later release opens them."""

import random
from pathlib import Path

import numpy as np
import pytest

from collstream.errors import CorruptError, NewerVersionError
from collstream.pipeline.join.index import key_of
from collstream.serializers import activity, packets, progress, waiting
from collstream.serializers.frames import Format

GOLDEN = Path(__file__).parents[1] / "golden"
SOURCE = packets.Source("readings", 3, "topic-id", "records")
ENTRY = waiting.Entry("pump", "7", b'{"features":{"heat":0.5}}', 41, 1_700_000_000_000, -5, "ok", b"\1\2", ("fault", 1))
KEYS = [key_of("pump", "7"), key_of("风扇", None), *[0] * 254]
FORMATS = {
    "packet": (
        packets.Packet(SOURCE, 9, 5, [1, 4], [6, 7], ["pump", "风扇"], [b"{}\n", None], [None, b""]),
        packets.dump_packet,
        packets.load_packet,
    ),
    "heartbeat": (packets.Heartbeat({"readings/id": 4}, {SOURCE.name: 9}), packets.dump_packet, packets.load_packet),
    "segment": (
        [ENTRY, waiting.Entry("fan", None, b'{"features":{}}', 0, 0, 0)],
        lambda entries: waiting.dump_segment(waiting.Segment.of(entries)),
        lambda data: list(waiting.load_segment(data)),
    ),
    "segment-index": (
        (waiting.Summary(1, 2, 3, 4, 500, True, {1: ("fault", 0)}, live=2), KEYS),
        lambda found: waiting.dump_index(found[0], np.array(found[1])),
        lambda data: (waiting.load_index(data)[0], waiting.load_index(data)[1].tolist()),
    ),
    "held-label": (
        waiting.HeldLabel("fault", (-1, 5), waiting.Origin("findings", 1, 2, None, b"{}")),
        waiting.dump_held_label,
        waiting.load_held_label,
    ),
    "progress": (
        (8, [SOURCE.name], {SOURCE.name: progress.Position(5, 8, 9)}),
        lambda found: progress.dump_progress(*found),
        progress.load_progress,
    ),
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
