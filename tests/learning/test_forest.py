import numpy as np
import pytest

from collstream.learning.features.columns import encode
from collstream.learning.features.hashing import name_hash
from collstream.learning.models.forest import training
from collstream.learning.models.forest.growing import CODES, MIN_LEAF_ROWS, Histogram, best_split
from collstream.learning.models.forest.model import LEAF
from support.labelled import accuracy, chances, changed, forest_of, jumble, plant, rows_and_labels


def plain_votes(forest, rows, row):
    entries = slice(rows.starts[row], rows.starts[row + 1])
    values = dict(zip(rows.tokens[entries].tolist(), rows.values[entries], strict=True))
    columns, trees = forest.columns, forest.trees
    cuts = np.split(columns.cuts, columns.cut_counts.cumsum())
    codes = [1 + (cuts[at] < values[key]).sum() if key in values else 0 for at, key in enumerate(columns.keys.tolist())]
    votes = np.zeros(len(forest.classes))
    for node in trees.roots.tolist():
        while trees.spans[node] != LEAF:
            low = int(trees.lows[node])
            node = int(trees.lefts[node]) + (not low <= codes[trees.columns[node]] <= low + int(trees.spans[node]))
        votes += trees.leaf_votes[(trees.spans[:node] == LEAF).sum()]
    return votes


@pytest.mark.parametrize("seed", range(12))
def test_any_records_give_the_probabilities_of_a_plain_walk(seed):
    forest = forest_of(jumble(seed, [1, 5, 40, 400][seed % 4]), trees=5)
    rows = rows_and_labels(jumble(seed + 1, 30))[0]
    power, scales = forest.calibration
    for row, answer in enumerate(forest.predict(rows)):
        votes = plain_votes(forest, rows, row)
        expected = scales * (votes / votes.sum() + 0.002 / len(votes)) ** power
        assert answer == pytest.approx(expected / expected.sum(), rel=1e-4)
        assert answer.min() > 0


@pytest.mark.parametrize("seed", range(30))
def test_the_best_split_is_the_purest_of_all_tests(seed):
    rng = np.random.default_rng(seed)
    codes, labels = rng.integers(seed % 2, rng.integers(2, CODES), 25), rng.integers(3, size=25)

    def purity(low, span):
        left = (low <= codes) & (codes <= low + span)
        if min(left.sum(), (~left).sum()) < MIN_LEAF_ROWS:
            return 0
        return sum((np.bincount(labels[side]) ** 2).sum() / side.sum() for side in (left, ~left))

    histogram = np.zeros((CODES, 3))
    np.add.at(histogram, (codes, labels), 1)
    sizes, occupied = np.bincount(codes, minlength=CODES), np.bitwise_or.reduce(1 << codes)
    found, low, span = best_split(Histogram(histogram, sizes, np.zeros(3)), occupied, histogram.sum(axis=0))
    assert found == pytest.approx(max(purity(low, span) for low in (0, 1) for span in range(CODES)))
    assert found == pytest.approx(purity(low, span))


def mixed(seed, size):
    rng, records = np.random.default_rng(seed), []
    for _ in range(size):
        x, mode, noisy, gap = rng.normal(), "ab"[rng.integers(2)], rng.random() < 0.2, rng.random() < 0.2
        words = [f"w{n}" for n in rng.integers(2000, size=20)] + ["rattle"] * noisy
        label = "noisy" if noisy else "gap" if gap else "odd" if (x > 0) == (mode == "a") else "even"
        records.append(({"x": None if gap else x, "mode": mode, "note": " ".join(words)}, label))
    return records


def test_it_learns_numbers_categories_words_and_gaps_together():
    assert accuracy(forest_of(mixed(0, 2000)), mixed(1, 500)) > 0.9


def test_the_seed_decides_the_forest_and_the_batch_decides_nothing():
    records, later = plant(0, 500), plant(1, 50)
    forest = forest_of(records, seed=1)
    assert chances(forest, later).tolist() == [chances(forest_of(records, seed=1), [each])[0] for each in later]
    assert chances(forest, later).tolist() != chances(forest_of(records, seed=2), later).tolist()
    assert forest.predict(encode([])).shape == (0, 2)


@pytest.mark.parametrize(("unit", "offset"), [(1e-30, 0), (1e200, 0), (1, 1e9), (1.8, 32)])
def test_units_and_offsets_change_nothing(unit, offset):
    def convert(records):
        return changed(records, lambda _, features: {"heat": features["heat"] * unit + offset})

    records, later = plant(0, 1000), plant(1, 300)
    assert chances(forest_of(convert(records)), convert(later)).tolist() == chances(forest_of(records), later).tolist()


def test_absurd_values_do_no_harm():
    records, later = plant(0, 1500, 0.5), plant(1, 2000, 0.5)
    spoiled = changed(records, lambda place, _: {"heat": (-1) ** place * 1.7e308} if place < 4 else {})
    assert accuracy(forest_of(spoiled), later) > accuracy(forest_of(records), later) - 0.01


@pytest.mark.parametrize(
    "clock", [lambda n: 1.7e12 + 1000 * n + 30_000 * (n % 3), lambda n: -n, lambda n: n // 200, lambda n: f"S-{n}"]
)
def test_a_clock_or_serial_number_is_left_out_although_the_oldest_rows_are_all_rare(clock):
    records, later = plant(0, 200, 1) + plant(1, 1000, 0.02), plant(2, 100)
    timed = changed(records + later, lambda place, _: {"time": clock(place)})
    assert chances(forest_of(timed[:-100]), timed[-100:]).tolist() == chances(forest_of(records), later).tolist()


def test_a_reading_is_no_clock_when_labels_come_sorted_by_class_or_it_climbs_through_a_fault():
    records = plant(0, 300, 0) + [({"heat": 3 + n / 100}, "fault") for n in range(300)]
    assert name_hash("heat") in forest_of(records, {"ok": 5000, "fault": 300}).columns.keys


def test_probabilities_are_those_of_the_stream_and_not_of_the_balanced_rows():
    forest, later = forest_of(plant(0, 4000, 0.5), {"fault": 2000, "ok": 38_000}), plant(1, 20_000, 0.05)
    given, faults = chances(forest, later), np.array([label == "fault" for _, label in later])
    assert given.mean() == pytest.approx(faults.mean(), abs=0.01)
    for low, high in [(0, 0.02), (0.02, 0.1), (0.1, 0.35), (0.35, 1)]:
        band = (low < given) & (given <= high)
        assert given[band].mean() == pytest.approx(faults[band].mean(), abs=0.08)


def test_it_holds_no_value_of_a_record():
    records = plant(0, 40)
    held = set(forest_of(records).columns.cuts.tolist())
    assert held
    assert not held & {features[name] for features, _ in records for name in ("heat", "load")}


def test_many_classes_make_the_trees_smaller(monkeypatch):
    monkeypatch.setattr(training, "MAX_LEAF_VOTES", 64_000)
    records = [(features, f"c{place % 100}") for place, (features, _) in enumerate(plant(0, 1000))]
    assert 32_000 < forest_of(records).trees.leaf_votes.size <= 64_000
