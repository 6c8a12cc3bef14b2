"""Kernels against plain references."""

from collections import Counter

import numba
import numpy as np
import pytest

from collstream.learning.compiled.sorted_map import find, merge
from collstream.learning.features.columns import encode
from collstream.learning.features.encoding import make_inputs
from collstream.learning.features.keys import WORD_PAIR, kind_of
from collstream.learning.features.quantiles import Sparse, make_quantiles, new_samples, rank_rows, sample_rows
from collstream.learning.features.vocabulary import Vocabulary, rows_of
from collstream.learning.fleet.admission import BUCKETS, rate_limit
from collstream.learning.fleet.learner import Example, FleetLearner
from collstream.learning.fleet.served import join_served, split_served
from collstream.learning.history.derived import DerivedBatch, served_bytes
from collstream.learning.models.fleet_linear import LINEAR, UNIT
from collstream.learning.models.lda import solve
from collstream.learning.models.local import new_lookup, sum_inputs
from collstream.learning.models.prototypes import Centroids, Prototypes
from collstream.learning.models.softmax import Noise, SparseExample, update_softmax
from collstream.learning.options import LearningOptions


def test_sorted_rows_behave_as_a_dictionary():
    rng, keys, rows, used, plain = np.random.default_rng(0), np.zeros(99, np.int64), np.ones((99, 2), np.float32), 0, {}
    for step in range(40):
        wanted = np.unique(rng.integers(99, size=rng.integers(6)))
        used = merge(keys, rows, used, wanted)
        for key in wanted.tolist():
            rows[find(keys, used, key)] += step
            plain[key] = plain.get(key, 0) + step
        assert list(zip(keys[:used], rows[:used, 1], strict=True)) == sorted(plain.items())
        assert find(keys, used, 100) == find(keys, used, -1) == -1


@numba.njit
def logits_of(known, cells, keys, values, lookup):
    logits = np.full(cells.shape[1] // 2, np.nan, np.float32)
    sum_inputs(known, cells, keys, values, lookup, logits)
    return logits


@pytest.mark.parametrize("known", [0, 1, 2, 90, 400])
def test_a_devices_logits_are_the_sum_over_the_inputs_that_it_knows(known):
    rng = np.random.default_rng(known)
    known, cells = np.sort(rng.choice(400, known, replace=False)), rng.normal(size=(known, 6)).astype(np.float32)
    for size in 0, 1, 64, 65, 300:
        keys, values = np.sort(rng.choice(400, size, replace=False)), rng.normal(size=size).astype(np.float32)
        wanted = values @ (keys[:, None] == known) @ cells[:, ::2]
        assert logits_of(known, cells, keys, values, new_lookup()) == pytest.approx(wanted, abs=1e-4)


def test_centroids_vote_by_their_counts_and_a_gaussian_kernel():
    rng, keys = np.random.default_rng(0), np.arange(4)
    centres, points = (rng.normal(size=shape).astype(np.float32) for shape in ((4, 37), (20, 4)))
    labels, counts = rng.integers(3, size=37).astype(np.uint8), rng.uniform(2, 9, 37).astype(np.float32)
    model = Prototypes(list("abc"), Centroids(keys, centres, labels, counts, np.ones(1, np.float32)))
    votes = model.predict(encode([{}] * 20), Sparse(np.arange(21) * 4, np.tile(keys, 20), points.ravel()))
    distances = ((points[:, :, None] - centres) ** 2).sum(axis=1)
    closeness = (1 - 2 / 1.01 * (distances - distances.min(axis=1, keepdims=True)) / 32).clip(0) ** 32
    assert votes == pytest.approx(closeness * counts @ (labels[:, None] == np.arange(3)), rel=1e-3, abs=1e-9)


@pytest.mark.parametrize("numbers", [[3, 3, 3], [3, 1, 9], [3, None, 3], [None, None], []])
def test_a_batch_is_served_as_each_of_its_records_would_be(numbers):
    own = [b"" if n is None else bytes([n, 1, at]).ljust(served_bytes(n, 1), b"x") for at, n in enumerate(numbers)]
    values = np.arange(len(own) * 6, dtype=np.int8).reshape(-1, 2, 3)
    served = join_served(DerivedBatch.of(own), b"header", values)
    assert list(map(split_served, served)) == [(d, b"header" + v.tobytes()) for d, v in zip(own, values, strict=True)]


def ranks(values, probes):
    samples = new_samples()
    for at in range(0, len(values), 50):
        sample_rows(samples, encode({"x": value} for value in values[at : at + 50]), np.random.default_rng(at))
        quantiles = make_quantiles(samples)
    return rank_rows(encode({"x": probe} for probe in probes), quantiles).values


def test_a_rank_is_the_share_of_values_below_whatever_came_first():
    values = [1e308, -1e308, *np.random.default_rng(0).random(2000).tolist()]
    assert ranks(values, [-5, 0.1, 0.5, 0.9, 5]) == pytest.approx([0, 0.1, 0.5, 0.9, 1], abs=0.06)


def test_equal_values_share_their_middle_rank():
    assert ranks([0, 0, 0, 1] * 50, [0, 1]) == pytest.approx([0.375, 0.875])


def test_ranks_follow_a_change_of_unit_within_a_few_hundred_values():
    values = np.random.default_rng(0).random(20_300) + 20
    values[20_000:] = values[20_000:] * 1.8 + 32
    assert ranks(values.tolist(), [20.2 * 1.8 + 32, 20.8 * 1.8 + 32]) == pytest.approx([0.2, 0.8], abs=0.08)


def test_a_text_has_its_words_and_their_pairs_in_order():
    rows = encode([{"a": "not good at all", "b": "good not"}, {"a": "good not"}, {"a": "not good"}])
    ranked = rank_rows(rows, make_quantiles(new_samples()))
    parts = np.split(ranked.keys, ranked.starts[1:-1])
    assert all((np.diff(keys) > 0).all() for keys in parts)
    first, swapped, same = (set(keys[kind_of(keys) == WORD_PAIR].tolist()) for keys in parts)
    assert len(first) == 4 and same <= first and not swapped & first


def test_the_kalman_step():
    rng = np.random.default_rng(0)
    cells = (rng.random((5, 3, 2)) / 20).astype(np.float32)
    x, p, weights, variances = rng.random((5, 1)), np.array([0.2, 0.7, 0.1]), cells[..., 0].copy(), 0.1 - cells[..., 1]
    curvature = 0.5 * p * (1 - p)
    gain = 1 / (1 + curvature * (variances * x**2).sum(axis=0))
    shrunk = variances - (variances * x) ** 2 * curvature * gain
    example = SparseExample(np.arange(5), x[:, 0].astype(np.float32), label=2, weight=0.5)
    update_softmax(cells.reshape(5, 6), 0, example, p.astype(np.float32), Noise(variance=0.1, drift=0.01))
    assert cells[..., 0] == pytest.approx(weights + variances * x * 0.5 * gain * ([0, 0, 1] - p), abs=1e-6)
    assert 0.1 - cells[..., 1] == pytest.approx(shrunk + 0.005 * (0.1 - shrunk), abs=1e-6)


@pytest.fixture(scope="module")
def taught():
    """Two numbers that are almost one, and a label that hangs on their difference."""
    rng, learner = np.random.default_rng(0), FleetLearner(LearningOptions())
    common, gaps = rng.normal(size=(2, 500))
    records = [
        {"a": a, "b": a + gap / 4, "c": "xy"[a > 0]} for a, gap in zip(common.tolist(), gaps.tolist(), strict=True)
    ]
    learner.learn([Example("pump", x, str(gap > 0), b"") for x, gap in zip(records, gaps, strict=True)])
    return learner, make_inputs(rank_rows(encode(records), learner.quantiles)), encode(records)


def test_the_discriminant_is_fishers(taught):
    _, counts, sums, products = moments = taught[0].moments
    scatter = products + np.tril(products, -1).T - sums / counts @ sums.T
    wanted = np.linalg.solve(scatter + (8 + 0.02 * counts.sum()) * np.eye(len(sums)), np.diff(sums / counts)[:, 0])
    found = np.diff(solve(moments)[1][1:])[:, 0]
    assert found[:2] / np.abs(found[0]) == pytest.approx(wanted[:2] / np.abs(wanted[0]), abs=0.02)


def test_a_snapshot_answers_by_softmax_over_its_weights(taught):
    snapshot, inputs = taught[0].snapshot(), taught[1]
    rows = rows_of(snapshot.keys, inputs.keys)
    terms = snapshot.weights[rows, LINEAR] / UNIT * (inputs.values * (rows >= 0))[:, None]
    odds = np.exp(np.add.reduceat(terms, inputs.starts[:-1])) * (snapshot.counts + 1)
    assert snapshot.predict_linear(inputs)[:, LINEAR] == pytest.approx(odds / odds.sum(1, keepdims=True), abs=1e-4)


def test_centroids_vote_by_closeness_and_none_is_a_record(taught):
    snapshot, inputs = taught[0].snapshot(), taught[1]
    keys, centres, labels, counts, spread = snapshot.centroids
    points = inputs.values[np.isin(inputs.keys, keys)].reshape(-1, 2, 1)
    distances = ((points - centres) ** 2).sum(axis=1)
    votes = counts * np.exp(-(2**0.5) * (distances - distances.min(1, keepdims=True)) / (spread + 0.01))
    found = snapshot.batch_models["fleet:centroids"].predict(taught[2], inputs)
    assert found[:, 1] / found.sum(1) == pytest.approx(votes[:, labels == 1].sum(1) / votes.sum(1), abs=0.1)
    assert counts.min() > 1.5


def test_a_flood_is_held_to_its_share_but_a_lone_device_is_not():
    buckets = np.array([0 if number % 10 else 1 + number // 10 % 50 for number in range(20_000)])
    taken = np.zeros(BUCKETS, np.float32)
    kept = np.concatenate([rate_limit(taken, part) for part in np.split(buckets, 100)])
    assert kept[buckets > 0].all()
    assert (buckets[kept][500:] == 0).mean() < 0.15
    assert all(rate_limit(np.zeros(BUCKETS, np.float32), np.zeros(5000, np.int64)))


def test_a_vocabulary_splits_each_record_s_vote_among_its_keys():
    rng, plain = np.random.default_rng(0), Counter()
    vocabulary = Vocabulary(np.zeros(0, np.int64), np.zeros(0, np.float32))
    for _ in range(20):
        records = [rng.choice(60, rng.integers(6), replace=False) for _ in range(3)]
        keys = np.concatenate(records)
        vocabulary.note(np.cumsum([0, *map(len, records)]), keys, 100, wanted=keys % 7 > 0)
        for record in records:
            plain.update({key: 1 / len(record) for key in record.tolist() if key % 7})
        assert vocabulary.keys.tolist() == sorted(plain)
        assert vocabulary.uses == pytest.approx([plain[key] for key in sorted(plain)], rel=0.01)
