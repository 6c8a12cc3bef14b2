"""Corrections on their way from a partition's model, through the sampler and IUSDS, to the forest."""

import random
from collections import Counter

import orjson
import pytest

from collstream.learning.features.hashing import NUMBER
from collstream.learning.iusds.training_set import join
from collstream.pipeline.devices.model_cache import ModelCache
from collstream.pipeline.devices.sampler import Sampler
from collstream.serializers.examples import EncodedExample, dump_examples, load_examples
from support.fleet_stages import Both
from support.neighbours import Neighbours

FLIP = {"ok": "worn", "worn": "ok"}


class Deployment(Neighbours):
    """One partition's model, and the real stages behind it."""

    def __init__(self):
        super().__init__()
        self.both, self.now_ms = Both(), 0
        self.sampler, self.cache = Sampler(1000, Counter()), ModelCache(Counter())

    def share(self):
        for example in self.examples:
            self.sampler.add(*example)
        self.examples, self.now_ms = [], self.now_ms + 5000
        for output in self.sampler.publish(self.now_ms):
            self.both.iusds.process(output.values)
        self.both.checkpoint(self.now_ms)
        while self.both.models:
            self.cache.receive(*self.both.models.pop(0))
        self.partition_model.use(self.cache.shared)

    def in_batches(self, action, items):
        for at in range(0, len(items), 100):
            action(items[at : at + 100])
            self.share()


def misled(right, wrong, noise):
    """A deployment whose last labels went in the wrong way round; those rows; and a measure of its lost accuracy."""
    rng, deployment = random.Random(right), Deployment()
    heats = [rng.random() for _ in range(right + wrong + 1000)]
    rows = [
        (f"p{n % 20}", {"heat": heat}, "worn" if heat + rng.gauss(0, noise) > 0.8 else "ok")
        for n, heat in enumerate(heats)
    ]

    def accuracy():
        answers = deployment.send([(device, x, None) for device, x, _ in rows[-1000:]])
        del deployment.sent[-1000:]
        return sum(answer[0] == y for answer, (*_, y) in zip(answers, rows[-1000:], strict=True)) / 1000

    deployment.in_batches(deployment.send, rows[:right])
    before = accuracy()
    deployment.in_batches(deployment.send, [(device, x, FLIP[y]) for device, x, y in rows[right:-1000]])
    assert accuracy() < before - 0.3
    return deployment, rows, lambda: before - accuracy()


@pytest.mark.parametrize(
    ("right", "wrong", "noise", "order"),
    [(4000, 1000, 0, 1), (1000, 200, 0, -1), (2000, 3000, 0, 1), (2000, 500, 0.1, 1)],
)
def test_labels_that_went_in_the_wrong_way_round_are_put_right(right, wrong, noise, order):
    deployment, rows, lost = misled(right, wrong, noise)
    changes = [(number, y, FLIP[y]) for number, (*_, y) in enumerate(rows[right:-1000], right + 1)]
    deployment.in_batches(deployment.relabel, changes[::order])
    assert lost() < 0.05
    for _ in range(14):  # A minute, after which the last chunk closes.
        deployment.share()
    assert lost() < 0.02
    history, truths = join(list(deployment.both.trainer.balanced.pieces.values())), {x["heat"]: y for _, x, y in rows}
    names = list(history.stands_for)
    assert [names[label] for label in history.labels] == [truths[heat] for heat in history.rows.values]
    worn = sum(y == "worn" for *_, y in rows) / len(rows)
    assert history.stands_for["worn"] / sum(history.stands_for.values()) == pytest.approx(worn, abs=0.02)


def test_after_wrong_labels_are_withdrawn_a_few_right_ones_mend_what_could_not_be_taken_back():
    deployment, rows, lost = misled(2000, 500, 0)
    changes = [(number, None, FLIP[y]) for number, (*_, y) in enumerate(rows[2000:2500], 2001)]
    deployment.in_batches(deployment.relabel, changes)
    for _ in range(14):
        deployment.share()
    deployment.in_batches(deployment.send, rows[:200])
    assert lost() < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_chunks_and_the_trainer_count_exactly_the_labels_that_stand_whenever_they_crash(seed):
    rng, steady, crashing, labels, now_ms = random.Random(seed), Both(), Both(), {}, 0
    for _ in range(60):
        examples = []
        for _ in range(rng.choice([0, 3, 60])):
            number = (
                rng.choice(list(labels)[-rng.choice([5, 5000]) :]) if labels and rng.random() < 0.3 else len(labels) + 1
            )
            label = rng.choices(["a", "b", "c", None], [6, 3, 1, number in labels and 3])[0]
            features = {"number": number, "says": label}  # So that no label is taken for a lie.
            examples.append(EncodedExample.of(f"d{number % 40}", features, label, b"", number, labels.get(number)))
            labels[number] = label
        now_ms += rng.choice([5000, 5000, 600_000])
        crashing.restore()
        for both in steady, crashing:
            both.iusds.process(dump_examples(examples))
            both.checkpoint(now_ms, train=False)
    for both in steady, crashing:
        both.checkpoint(now_ms + 10**7, train=False)
        both.checkpoint(now_ms + 10**8, train=False)
    assert crashing.chunks == steady.chunks
    assert list(crashing.trainer_table.scan(b"")) == list(steady.trainer_table.scan(b""))

    # As a user's own trainer would read them.
    counts, rows = Counter(), {}
    for chunk in map(orjson.loads, steady.chunks):
        for label, serials in chunk["retracted"].items():
            counts[label] -= len(serials)
            rows = {serial: row for serial, row in rows.items() if serial not in serials}
        counts.update(chunk["stands_for"])
        rows |= {row["serial"]: row for row in chunk["rows"] + chunk["held_out"]}
    history = join(list(steady.trainer.balanced.pieces.values()))
    assert counts == history.stands_for == Counter(filter(None, labels.values()))
    assert history.serials.tolist() == sorted(rows)
    sample = join(list(steady.trainer.sample.pieces.values()))
    numbers = sample.rows.values[sample.rows.kinds == NUMBER].astype(int).tolist()
    assert [list(sample.stands_for)[label] for label in sample.labels] == [labels[number] for number in numbers]
    assert len(set(numbers)) == len(numbers) > 200
    assert all(row["label"] == labels[row["features"]["number"]] for row in rows.values())
    assert len({row["features"]["number"] for row in rows.values()}) == len(rows) > 200


def test_under_a_flood_a_correction_is_sampled_with_its_original():
    sampler, sent = Sampler(50, Counter()), []
    for now_ms, label, previous in (10**5, "ok", None), (10**6, "worn", "ok"):
        for record in random.Random(now_ms).sample(range(1, 1901), 1900):
            sampler.add(f"d{record % 100}", {}, label, b"", record, previous)
        [output] = sampler.publish(now_ms)
        sent.append({example.record for value in output.values for example in load_examples(value)})
    assert sent[0] == sent[1]
    assert len(sent[0]) == 1000
