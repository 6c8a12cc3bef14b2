import random

import pytest

from collstream.pipeline.backtest.storage import Scratch
from collstream.pipeline.join.buffer import JoinBuffer
from collstream.serializers.waiting import Entry


@pytest.mark.parametrize("seed", range(4))
def test_a_room_agrees_with_a_plain_list(seed):
    rng, table, now, plain = random.Random(seed), Scratch().table(""), 0, {}
    room = JoinBuffer(table, b"r")

    def offsets(found):
        return [entry.offset for _, entry in found]

    for _ in range(150):
        for _ in range(rng.choice([1, 30, 400])):
            now += 1
            body = bytes(100_000 if rng.random() < 0.002 else 20)
            device, id_ = f"d{rng.randrange(20)}", rng.choice([None, str(rng.randrange(300))])
            plain[now] = Entry(device, id_, body, now, now + rng.randrange(-300, 300), now)
            room.add(Entry(device, id_, body, now, plain[now].time_ms, now))
        for _ in range(20):
            device, id_ = f"d{rng.randrange(20)}", str(rng.randrange(300))
            found = list(room.find(device, id_))
            expected = [e for e in reversed(plain.values()) if (e.device, e.id) == (device, id_)]
            assert [entry for _, entry in found] == expected
            if found and rng.random() < 0.5:
                room.remove(found[0][0])
                del plain[found[0][1].offset]
            elif found:
                room.annotate(*found[0], ("x", now))
                plain[found[0][1].offset].note = ("x", now)
        first = rng.randrange(now)
        inside = [e.offset for e in plain.values() if e.device == "d1" and first <= e.event_ms <= first + 900]
        assert offsets(room.between("d1", first, first + 900)) == inside
        if rng.random() < 0.3:
            for place, entry in room.due(now - 3000):
                room.remove(place)
                assert plain.pop(entry.offset).time_ms <= now - 3000
            assert all(entry.time_ms > now - 3000 for entry in plain.values())
        if rng.random() < 0.1:
            room.forget("d2")
            plain = {offset: entry for offset, entry in plain.items() if entry.device != "d2"}
        room.seal()
        if rng.random() < 0.2:
            room.save()
            room = JoinBuffer(table, b"r")
        assert room.count == len(plain)
    assert offsets(room.oldest()) == list(plain)


def test_the_index_of_a_short_wait_stays_small():
    room = JoinBuffer(Scratch().table(""), b"r")
    for now in range(60_000):
        room.add(Entry("pump", str(now), b"{}", now, now, now))
        if now % 500 == 0:
            room.seal()
            room.discard_due(now - 2000)
    assert room.count < 3000
    assert room.nbytes < 100_000


def test_a_note_reaches_a_segment_that_was_opened_again_meanwhile():
    room = JoinBuffer(Scratch().table(""), b"r")
    for now in range(5120):
        room.add(Entry("pump", str(now), b"{}", now, now, now))
    room.seal()
    place, entry = list(room.between("pump", 0, 5120))[0]  # noqa: RUF015 (reading them all closes the first)
    assert next(room.find("pump", "0"))[1] is not entry
    room.annotate(place, entry, ("fault", 1))
    assert next(room.due(0))[1].note == ("fault", 1)
