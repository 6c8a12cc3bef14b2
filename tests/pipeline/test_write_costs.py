"""Large models are written and published rarely, and nothing is lost by it."""

import io
import random
import sys

import orjson
import pytest

from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.stages.learner_store import MAX_JOURNAL_AGE_MS
from collstream.serializers.devices import dump_partition_model, load_partition_model
from collstream.serializers.examples import EncodedExample, dump_examples
from collstream.serializers.learner import dump_learner
from support.fleet_stages import Both
from support.neighbours import Neighbours


def texts(count, seed, words=20):
    rng = random.Random(seed)
    for number in range(count):
        yield (
            {"text": " ".join([f"kind{number % 4}", *(f"w{rng.randrange(3000)}" for _ in range(words))])},
            f"c{number % 4}",
        )


@pytest.fixture
def both():
    both = Both()
    both.send(texts(3000, 0))
    both.checkpoint(train=False)
    return both


def test_a_trickle_of_texts_writes_little_and_is_still_published(both):
    whole, written, fleet_bytes = (
        sum(len(row or b"") for row in both.iusds_table.puts.values()),
        0,
        len(both.models[0][1]),
    )
    both.models.clear()
    for step in range(1, 25):
        both.send(texts(2, step))
        both.checkpoint(5000 * step, train=False)
        written += sum(len(row or b"") for row in both.iusds_table.puts.values())
    assert fleet_bytes > 3e6 and whole > 1e6
    assert written < whole / 20
    assert 2 <= len(both.models) <= 120 * 100_000 / fleet_bytes


def test_a_restore_has_every_example_and_publishes_what_was_held_back(both):
    for step in range(1, 4):
        both.send(texts(2, step))
        both.checkpoint(5000 * step, train=False)
    examples = [EncodedExample.of("d", x, y, b"", record=7) for x, y in texts(1, 9)]
    both.iusds.process(dump_examples(examples))
    both.checkpoint(20_000, train=False)
    before, published = dump_learner(both.iusds._learner), len(both.models)
    both.restore()
    assert dump_learner(both.iusds._learner) == before
    assert both.iusds._learner.log.find([7])[0].serial == 3006
    both.checkpoint(25_000, train=False)
    assert len(both.models) == published == 1
    both.checkpoint(100_000, train=False)
    assert len(both.models) == 2


def test_much_news_is_published_at_once(both):
    both.send(texts(100, 1))
    both.checkpoint(1000, train=False)
    assert len(both.models) == 2


def test_records_leave_the_journal_in_time_though_nothing_more_comes(both):
    both.send(texts(2, 1))
    both.checkpoint(5000, train=False)
    assert list(both.iusds_table.scan(b"journal/"))
    both.checkpoint(5000 + MAX_JOURNAL_AGE_MS, train=False)
    assert not list(both.iusds_table.scan(b"journal/"))
    both.restore()
    assert both.iusds._learner.learned == 3002


def test_a_partition_does_not_repeat_its_published_peers():
    fleet = Neighbours()
    for seed in range(4):
        fleet.send([("writer", x, y) for x, y in texts(100, seed)])
        fleet.share()
    state = dump_partition_model(model := fleet.partition_model)
    assert len(state) < 2000 < fleet.peers["0"].nbytes
    copy = load_partition_model(state, fleet.options, 0, model.borrowing.shared)
    assert copy.state.published_peers[0].model is fleet.peers["0"]
    early = load_partition_model(state, fleet.options, 0)
    early.forget("writer")
    assert early.peer_updates() == {0: None}


LARGEST = sys.float_info.max
EXTREMES = [LARGEST, -LARGEST, 5e-324, -5e-324, 0, 1e308, 2**63, 1]


@pytest.mark.parametrize("seed", range(6))
def test_whatever_is_saved_can_be_loaded(seed):
    """Extreme numbers, from the first reading on."""
    rng, driver = random.Random(seed), Driver(partitions=1)
    for count in 1, 1, 30, 300:
        values = EXTREMES[: 1 + seed] if seed < 3 else EXTREMES
        bodies = [
            {
                "features": {"heat": rng.choice(values), "load": rng.choice(values), "mode": "off"},
                "label": rng.choice("aaab"),
            }
            for _ in range(count)
        ]
        results = driver.send([Incoming(b"p%d" % rng.randrange(3), orjson.dumps(body)) for body in bodies])
        assert (len(results.predictions), results.dead_letters) == (count, [])
        assert not any(
            b"null" in orjson.dumps(orjson.loads(value)["probabilities"]) for _, value in results.predictions
        )
        driver.dump(saved := io.BytesIO())
        saved.seek(0)
        driver = Driver.load(saved)
        assert not [key for key in driver.counters if key[0] == "models_skipped_total"]
    assert driver.counters["models_received_total", "forest"] == 1
