import random
from collections import Counter

import numpy as np
import pytest

from collstream.learning.iusds import chunker as limits
from collstream.learning.iusds.chunker import Chunk, Chunker, ChunkRow
from collstream.learning.iusds.training_set import HISTORY_ROWS, MAX_CHUNK_CLASSES, MAX_PIECE_ENTRIES, extended, join
from collstream.learning.models.forest import train
from collstream.serializers.chunks import dump_chunk, load_chunk
from support.labelled import chances, jumble, plant


def chunks_of(records, chunker=None, size_bytes=100):
    chunker = chunker or Chunker()
    return [chunk for features, label in records if (chunk := chunker.add(features, label, size_bytes))]


def sizes(chunk):
    return Counter(record.label for record in chunk.records)


def history_of(chunks):
    history = {}
    for chunk in chunks:
        history = extended(history, load_chunk(dump_chunk(chunk))[0])
    return history


@pytest.mark.parametrize("seed", range(12))
def test_any_stream_gives_balanced_chunks_that_account_for_every_label(seed):
    records, chunker, chunks, rng = jumble(seed, 3000), Chunker(), [], random.Random(seed)
    if seed % 3 == 0:
        records.sort(key=lambda record: record[1])
    for place, (features, label) in enumerate(records):
        chunks.append(chunker.add(features, label, rng.choice([100, 5000])))
        if rng.random() < 0.02:
            chunks.append(chunker.tick(place * 1000))
    chunks = [chunk for chunk in chunks if chunk]
    assert [chunk.number for chunk in chunks] == list(range(len(chunks)))
    counted = sum((Counter(chunk.stands_for) for chunk in chunks), chunker.stands_for)
    assert counted == Counter(label for _, label in records)
    for chunk in chunks:
        counts, serials = sizes(chunk).values(), [record.serial for record in chunk.records]
        assert len(counts) > 1
        assert max(counts) <= max(1.2 * min(counts) + 1, 50)
        assert serials == sorted(set(serials) - {record.serial for record in chunk.held_out})
        assert [(record.features, record.label) for record in chunk.records] == [records[at] for at in serials]


def test_chunks_grow_from_20_labels_to_3000():
    spans = [sum(chunk.stands_for.values()) for chunk in chunks_of([({}, "a"), ({}, "b")] * 20_000)]
    assert (spans[0], spans[-1]) == (20, 3000)
    assert spans == sorted(spans)


def test_a_rare_class_is_carried_and_the_steps_account_for_the_rest():
    chunk = chunks_of(plant(0, 12_000, 0.03))[-1]
    assert sizes(chunk)["fault"] == limits.CARRY_ROWS + chunk.stands_for["fault"]
    assert sizes(chunk)["ok"] + sum(chunk.removed.values()) == chunk.stands_for["ok"]


def test_one_class_gives_no_chunk_until_another_comes():
    chunker = Chunker()
    assert chunks_of([({}, "ok")] * 5000, chunker) == []
    assert chunker.size_bytes < 800 * 100
    chunker.add({}, "fault", 100)
    chunk = chunker.tick(0) or chunker.tick(10**7)
    assert (sizes(chunk), chunk.stands_for) == ({"ok": 20, "fault": 1}, {"ok": 5000, "fault": 1})


def test_a_quiet_stream_closes_its_chunk_once():
    chunker = Chunker()
    assert chunks_of([({}, "ok"), ({}, "fault")], chunker) == []
    assert [bool(chunker.tick(seconds * 1000)) for seconds in (100, 109, 110, 10_000)] == [False, False, True, False]


def test_a_clock_that_was_set_back_does_not_hold_a_chunk_open():
    chunker = Chunker()
    chunks_of([({}, "ok"), ({}, "fault")], chunker)
    assert [bool(chunker.tick(seconds * 1000)) for seconds in (10**9, 5, 15)] == [False, False, True]


def test_one_very_rare_class_does_not_starve_the_others():
    chunks = chunks_of([({}, "odd")] + [({}, "a"), ({}, "b")] * 10_000)[-20:]
    assert sum(sizes(chunk)["a"] for chunk in chunks) >= 0.45 * sum(chunk.stands_for["a"] for chunk in chunks)
    assert all(sizes(chunk)["odd"] == 1 for chunk in chunks)


def test_carried_records_expire(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CARRY_AGE_LABELS", 500)
    assert sizes(chunks_of([({}, "gone")] + [({}, "a"), ({}, "b")] * 500)[-1]).keys() == {"a", "b"}


@pytest.mark.parametrize(("classes", "size_bytes"), [(2, 200_000), (40, 20_000), (5000, 100)])
def test_bytes_and_classes_are_bounded(classes, size_bytes):
    chunker, most_bytes = Chunker(), limits.MAX_CARRY_BYTES + limits.MAX_CHUNK_BYTES + limits.MAX_RECORD_BYTES
    chunks = chunks_of([({}, str(place % classes)) for place in range(4000)], chunker, size_bytes)
    assert max(chunker.size_bytes, *(len(chunk.records) * size_bytes for chunk in chunks)) <= most_bytes
    assert max(len(chunker.carry), *(len(chunk.stands_for) for chunk in chunks)) <= MAX_CHUNK_CLASSES


def test_an_oversized_record_is_counted_and_left_out():
    chunker = Chunker()
    chunker.add({"note": "huge"}, "a", limits.MAX_RECORD_BYTES + 1)
    [chunk] = chunks_of([({}, "a"), ({}, "b")] * 10, chunker)
    assert (len(chunk.records), chunk.stands_for) == (20, {"a": 11, "b": 10})


def test_the_history_holds_the_newest_rows_once_each_with_their_real_shares():
    records = plant(0, 30_000)
    whole = join(list(history_of(chunks_of(records)).values()))
    assert HISTORY_ROWS <= whole.rows.size < 1.3 * HISTORY_ROWS
    assert whole.serials.tolist() == sorted(set(whole.serials.tolist()))
    assert whole.serials[0] > 5000
    assert [list(whole.stands_for)[label] for label in whole.labels] == [records[at][1] for at in whole.serials]
    assert whole.rows.values[::3].tolist() == [records[at][0]["heat"] for at in whole.serials]
    assert whole.stands_for["fault"] / sum(whole.stands_for.values()) == pytest.approx(0.1, abs=0.01)


def test_cleaning_does_not_make_the_forest_overconfident():
    whole = join(list(history_of(chunks_of(plant(0, 20_000, 0.08))).values()))
    forest, later = train(whole.rows, whole.labels, whole.stands_for, held_out=whole.held_out), plant(1, 20_000, 0.08)
    given, faults = chances(forest, later), np.array([label == "fault" for _, label in later])
    assert given.mean() == pytest.approx(faults.mean(), abs=0.01)
    assert given[given > 0.5].mean() == pytest.approx(faults[given > 0.5].mean(), abs=0.1)


def test_a_trickle_of_labels_keeps_a_long_history():
    chunker, chunks = Chunker(), []
    for place in range(700):
        chunker.add({}, "ab"[place % 2], 100)
        chunks.append(chunker.tick(0) or chunker.tick(10**7))
    history = history_of(filter(None, chunks))
    assert (len(history), join(list(history.values())).rows.size) == (3, 700)


def test_a_chunk_of_too_many_values_is_thinned():
    records = [ChunkRow(place, "ab"[place % 2], {"v": [0] * 4000}, 0) for place in range(90)]
    [piece] = history_of([Chunk(0, records, {"a": 45, "b": 45}, {})]).values()
    assert len(piece.rows.values) == piece.rows.size * 4000 == MAX_PIECE_ENTRIES
