"""The IUSDS and trainer stages together."""

import random

import orjson
import pytest

from collstream.errors import NewerVersionError
from collstream.pipeline.options import Options
from collstream.pipeline.stages.iusds import IusdsStage
from collstream.serializers.examples import EncodedExample, dump_examples
from collstream.serializers.forest import load_forest
from support.fleet_stages import Both
from support.labelled import accuracy, jumble, plant


def test_labels_become_chunks_a_fleet_model_and_a_forest():
    both = Both()
    both.send(plant(0, 8000, 0.03))
    assert both.iusds.unsaved_bytes() > 0
    both.checkpoint()
    assert both.iusds.unsaved_bytes() == both.trainer.unsaved_bytes() == 0
    assert [key for key, _ in both.models] == [b"fleet", b"forest", b"extra", b"boost"]
    assert accuracy(load_forest(both.models[1][1]), plant(1, 500, 0.03)) > 0.95
    chunks = list(map(orjson.loads, both.chunks))
    assert [chunk["id"] for chunk in chunks] == [f"0-{n}" for n in range(both.counters["chunks_total",])]
    for step in ("noise", "outliers", "random"):
        assert both.counters["chunk_removed_total", step] == sum(chunk["removed"][step] for chunk in chunks) > 0
    assert both.counters["chunk_rows_total", "ok", "before"] == sum(chunk["stands_for"]["ok"] for chunk in chunks)
    assert both.counters["chunk_rows_total", "ok", "after"] == sum(
        row["label"] == "ok" for chunk in chunks for row in chunk["rows"]
    )
    assert all(size > 0 for stage in (both.iusds, both.trainer) for _, size in stage.gauges())


@pytest.mark.parametrize("seed", range(4))
def test_a_crash_after_any_checkpoint_changes_no_chunk_forest_or_row(seed):
    steady, crashing, rng = Both(), Both(), random.Random(seed)
    records, at, now_ms = (jumble if seed % 2 else plant)(seed, 7000), 0, 0
    while at < len(records):
        part, train = records[at : (at := at + rng.choice([0, 3, 40, 700]))], rng.random() < 0.2
        now_ms += rng.choice([5000, 5000, 600_000])
        crashing.send(part)
        crashing.restore()
        for both in (steady, crashing):
            both.send(part)
            both.checkpoint(now_ms, train)
    assert crashing.chunks == steady.chunks
    assert [model for model in crashing.models if model[0] == b"forest"] == [
        model for model in steady.models if model[0] == b"forest"
    ]
    assert list(crashing.trainer_table.scan(b"")) == list(steady.trainer_table.scan(b""))
    assert crashing.models == steady.models
    for prefix in (b"head", b"fresh/", b"carry/"):
        assert list(crashing.iusds_table.scan(prefix)) == list(steady.iusds_table.scan(prefix))


def test_without_chunks_only_the_fleet_model_is_published():
    both = Both()
    both.iusds = IusdsStage(Options(), both.iusds_table, both.counters, chunks=False)
    both.send(plant(0, 100, 0.5))
    both.checkpoint()
    assert (both.chunks, [key for key, _ in both.models]) == ([], [b"fleet"])


def test_a_checkpoint_writes_only_what_changed():
    both = Both()
    both.send(plant(0, 3000))
    both.checkpoint()
    both.send(plant(1, 3))
    both.checkpoint()
    chunker_rows = [value for key, value in both.iusds_table.puts.items() if not key.startswith(b"journal/")]
    assert 0 < sum(map(len, chunker_rows)) < 1000
    models = len(both.models)
    both.checkpoint()
    assert (both.iusds_table.puts, both.trainer_table.puts, len(both.models)) == ({}, {}, models)


def test_a_quiet_stream_gets_its_forest_across_a_restart():
    both = Both()
    both.send(plant(0, 12, 0.5))
    both.checkpoint(1000)
    assert both.chunks == []
    both.restore()
    both.checkpoint(11_000)
    assert len(both.chunks) == 1 and b"forest" in dict(both.models)
    assert list(both.iusds_table.scan(b"fresh/")) == []


def test_a_job_is_due_once_but_again_if_it_was_never_published():
    both = Both()
    assert both.trainer.due() is None
    both.send(plant(0, 200, 0.5))
    both.checkpoint(train=False)
    job = both.trainer.due()
    assert both.trainer.due() is None
    both.checkpoint()
    both.restore()
    assert both.trainer.due()() == job()


def test_chunks_that_come_during_a_job_wait_for_the_next():
    both = Both()
    both.send(plant(0, 200, 0.5))
    both.checkpoint(train=False)
    job = both.trainer.due()
    model = job()
    both.send(plant(1, 200, 0.5))
    both.checkpoint(train=False)
    assert job() == model
    both.trainer.finish(model)
    both.checkpoint(train=False)
    both.restore()
    assert both.trainer.due()() != model


def test_bad_messages_are_counted_and_skipped(caplog):
    both, bad = Both(), [b"", b"null", b"\xff{", b'{"version": 2}', b" " * (8 << 20)]
    good = dump_examples(
        [EncodedExample.of(f"d{place}", *record, b"") for place, record in enumerate(plant(0, 40, 0.5))]
    )
    both.iusds.process([*bad, good[0][:-1], *good])
    both.trainer.process(bad)
    both.checkpoint()
    assert [both.counters["messages_skipped_total", agent] for agent in ("iusds", "trainer")] == [6, 5]
    assert both.counters["forests_trained_total",] == 1
    assert "skipped a message" in caplog.text


@pytest.mark.parametrize(("table", "key"), [("iusds_table", b"head"), ("trainer_table", b"counts")])
def test_state_of_a_newer_release_is_not_opened(table, key):
    both = Both()
    both.send(plant(0, 100, 0.5))
    both.checkpoint()
    row = getattr(both, table).get(key)
    getattr(both, table).put(key, row[:4] + b"\x09" + row[5:])
    with pytest.raises(NewerVersionError):
        both.restore()
