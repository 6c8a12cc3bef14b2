"""Chunks, and the stored state of the two stages that make and read them."""

import contextlib
import random
from pathlib import Path

import orjson
import pytest

from collstream.errors import CorruptError, NewerVersionError
from collstream.learning.features.columns import encode
from collstream.learning.iusds.chunker import Chunk, ChunkRow
from collstream.learning.models.forest import train
from collstream.serializers.chunker import HEAD, RECORDS, load_chunker
from collstream.serializers.chunks import dump_chunk, load_chunk
from collstream.serializers.training_set import COUNTS, PIECE, dump_piece, load_counts, load_piece
from support.labelled import jumble

HOT, COOL = ChunkRow(7, "fault", {"heat": 80.5, "note": "loud fan"}, 90), ChunkRow(9, "ok", {"heat": 21}, 60)


def golden(name):
    return (Path(__file__).parents[1] / "golden" / name).read_bytes()


def plain(piece):
    return [array.tolist() for array in (*piece.rows, piece.serials, piece.labels, piece.held_out)], piece.stands_for


def test_the_golden_chunk_is_what_is_written_and_the_golden_piece_is_what_it_holds():
    removed = {"noise": 2, "outliers": 1, "weak_ranges": 3, "random": 23}
    written = dump_chunk(Chunk(41, [HOT], {"ok": 30, "fault": 1}, removed, [COOL], (5, 36), {"ok": [2]}))
    assert orjson.loads(written) == orjson.loads(golden("chunk-1.json")) | {
        "extra": [],
        "counted": [5, 36],
        "retracted": {"ok": [2]},
    }
    rows = [array.tolist() for array in encode([HOT.features, COOL.features])]
    expected = [*rows, [7, 9], [1, 0], [False, True]], {"ok": 30, "fault": 1}
    assert plain(load_chunk(golden("chunk-1.json"))[0]) == plain(load_piece(golden("trainer-piece-1.bin"))) == expected


def test_the_golden_state_opens():
    assert load_counts(golden("trainer-counts-1.bin")) == (42, 40)
    run = golden("chunker-records-1.bin")
    chunker = load_chunker(golden("chunker-head-1.bin"), [run], [run])
    assert (chunker.seen, chunker.chunks, chunker.capacity, chunker.opened_ms) == (8, 3, 20, 1_700_000_000_000)
    assert (chunker.stands_for, chunker.fresh, chunker.carry) == ({"fault": 1}, [HOT], {"fault": [HOT]})


@pytest.mark.parametrize("seed", range(8))
def test_any_records_survive_a_chunk_and_the_trainers_state(seed):
    records = [ChunkRow(place, label, features, 0) for place, (features, label) in enumerate(jumble(seed, 60))]
    piece = load_chunk(dump_chunk(Chunk(0, records, {record.label: 1 for record in records}, {})))[0]
    assert plain(piece)[0][:5] == [array.tolist() for array in encode(record.features for record in records)]
    assert plain(load_piece(dump_piece(piece))) == plain(piece)


@pytest.mark.parametrize(
    "change",
    [
        {"version": "1"},
        {"rows": [], "held_out": []},
        {"rows": 3},
        {"counted": [1]},
        {"retracted": {"ok": [-1]}},
        {"retracted": [1]},
        {"rows": ["row"]},
        {"rows": [{"features": [], "label": "ok", "serial": 0}]},
        {"rows": [{"features": {"n" * 300: 1}, "label": "ok", "serial": 0}]},
        {"rows": [{"features": {}, "label": "unheard of", "serial": 0}]},
        {"rows": [{"features": {}, "label": [], "serial": 0}]},
        {"rows": [{"features": {}, "label": "ok", "serial": 2**63}]},
        {"rows": [{"features": {}, "label": "ok", "serial": 0}] * 2},
        {"stands_for": ["ok", "fault"]},
        {"stands_for": {"ok": -1, "fault": 1}},
        {"stands_for": dict.fromkeys(["ok", "fault", *map(str, range(255))], 1)},
    ],
)
def test_a_bad_chunk_is_refused(change):
    with pytest.raises(CorruptError):
        load_chunk(orjson.dumps(orjson.loads(golden("chunk-1.json")) | change))


def test_a_newer_chunk_is_told_apart():
    with pytest.raises(NewerVersionError):
        load_chunk(b'{"version": 2}')


def use_piece(data):
    piece = load_piece(data)
    train(piece.rows, piece.labels, piece.stands_for, trees=1, held_out=piece.held_out)


def use_chunker(head=None, run=None):
    head, run = head or golden("chunker-head-1.bin"), run or golden("chunker-records-1.bin")
    chunker = load_chunker(head, [run], [run])
    chunker.add({}, "ok", 10)
    chunker.tick(2**60)


@pytest.mark.parametrize(
    ("form", "name", "use"),
    [
        (PIECE, "trainer-piece-1.bin", use_piece),
        (COUNTS, "trainer-counts-1.bin", load_counts),
        (HEAD, "chunker-head-1.bin", use_chunker),
        (RECORDS, "chunker-records-1.bin", lambda run: use_chunker(run=run)),
    ],
)
def test_damaged_state_is_refused_or_usable(form, name, use):
    rng, payload, used = random.Random(0), form.open(golden(name)), 0
    for _ in range(500):
        damaged = bytearray(payload)
        damaged[rng.randrange(len(damaged))] = rng.choice(b"\0\1\x7f\xff019-[")
        with contextlib.suppress(CorruptError):
            use(form.seal(bytes(damaged)))
            used += 1
    assert 0 < used < 400
