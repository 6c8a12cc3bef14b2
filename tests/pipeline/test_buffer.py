import random

import numpy as np
import pytest

from collstream.pipeline.backtest.storage import Scratch
from collstream.pipeline.join.buffer import JoinBuffer
from collstream.pipeline.join.keys import name_hashes, text_key
from collstream.serializers.waiting import BLANK, BLOCK_ENTRIES, Block, Entries


def entry(device, id_, now, time_ms=None, body=b"{}"):
    return BLANK._replace(device=device, id=id_, body=body, offset=now, time_ms=time_ms or now, event_ms=now * 1000)


def add(buffer, entries):
    columns = Entries.of(entries)
    return buffer.add(columns, name_hashes(columns.devices, columns.ids)).tolist()


def stored(table):
    return [entry for _, row in table.scan(b"Rb") for entry in Block(row) if entry != BLANK]


@pytest.mark.parametrize("seed", range(4))
def test_a_buffer_agrees_with_a_plain_dictionary(seed):
    rng, table, now, plain = random.Random(seed), Scratch().table(""), 1000, {}
    buffer = JoinBuffer(table, b"R")
    for _ in range(150):
        batch = []
        for _ in range(rng.choice([1, 30, 400])):
            now += 1
            device, id_ = f"d{rng.randrange(20)}", rng.choice([None, str(rng.randrange(300))])
            body = bytes(70_000 if rng.random() < 0.004 else 20)
            batch.append(entry(device, id_, now, now + rng.randrange(-300, 300), body))
        plain |= zip(add(buffer, batch), batch, strict=True)
        for _ in range(20):
            name = f"d{rng.randrange(20)}", str(rng.randrange(300))
            found = buffer.entries(buffer.index.find("ids", name_hashes(name[:1], name[1:]).ids[0]))
            assert found == [item for item in plain.items() if item[1][:2] == name]
            if found and rng.random() < 0.5:
                buffer.remove(np.array([found[0][0]]))
                del plain[found[0][0]]
        first, last = sorted(1000 * rng.randrange(now) for _ in range(2))
        near = buffer.entries(buffer.index.between(text_key("d1"), first, last))
        assert all(first - 66_000 < each.event_ms < last + 66_000 for _, each in near)
        assert {p for p, each in plain.items() if each.device == "d1" and first <= each.event_ms <= last} <= dict(
            near
        ).keys()
        while rng.random() < 0.3 and (due := buffer.pop_due(now - 3000, 100)):
            assert all(each is BLANK or plain.pop(place).time_ms <= now - 3000 for place, each in due)
        if rng.random() < 0.1:
            buffer.forget("d2")
            plain = {place: each for place, each in plain.items() if each.device != "d2"}
        buffer.scrub(rng.choice([1, 50]))
        buffer.seal()
        if rng.random() < 0.2:
            buffer.save()
            buffer = JoinBuffer(table, b"R")
    while buffer.scrub(50)[1]:
        pass
    for place, each in buffer.pop_due(now - 3000, now):
        assert plain.pop(place) == each
    buffer.save()
    assert all(each.time_ms > now - 3000 for each in plain.values())
    assert list(buffer) == list(plain.items())
    assert stored(table) == list(plain.values())
    assert len(buffer) == len(plain)


def test_the_index_of_a_short_wait_stays_small():
    buffer = JoinBuffer(Scratch().table(""), b"R")
    for start in range(1, 60_000, 500):
        add(buffer, [entry("pump", str(now), now) for now in range(start, start + 500)])
        buffer.seal()
        buffer.drop_due(start - 1500, 10_000)
    assert 2000 <= len(buffer) < 2000 + BLOCK_ENTRIES
    assert buffer.nbytes < 150_000


def test_thinning_keeps_the_newest_and_an_even_share_of_the_rest():
    buffer, dropped = JoinBuffer(Scratch().table(""), b"R"), set()
    for start in range(1, 100_000, 500):
        add(buffer, [entry("pump", None, now) for now in range(start, start + 500)])
        while len(buffer) > 20_000:
            dropped.update(buffer.thin(len(buffer) - 20_000).tolist())
        buffer.seal()
    kept = np.bincount([place // 10_000 for place, _ in buffer])
    assert kept[-1] > 9900
    assert kept[:-2].max() < 1.1 * kept[:-2].min()
    assert len(buffer) + len(dropped) == 100_000


def test_large_entries_close_their_block_early():
    buffer = JoinBuffer(table := Scratch().table(""), b"R")
    add(buffer, [entry("pump", str(n), n, body=random.Random(n).randbytes(900_000)) for n in range(1, 12)])
    buffer.save()
    assert max(len(row) for _, row in table.scan(b"")) < 1_000_000
    assert len(stored(table)) == 11
