import datetime
import math
import random

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2_contingency
from sklearn.metrics import mutual_info_score
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB

from collstream import CollStream, CollstreamError, HoeffdingTree, NaiveBayes, concept_similarity, sea, stagger
from collstream.learning.ensemble.relevance import CHI2, GAIN
from collstream.library.paper import counts, hoeffding
from collstream.library.paper.records import observe
from collstream.library.paper.relevance import relevance

WORDS = [f"w{number}" for number in range(30)]


def trained(model, stream):
    for x, y in stream:
        model.learn_one(x, y)
    return model


def accuracy(model, stream):
    return np.mean([model.predict_one(x) == y for x, y in stream])


def texts(records, seed=0):
    chance = random.Random(seed)
    for _ in range(records):
        words = chance.sample(WORDS, chance.randint(2, 15))
        yield {"text": " ".join(words)}, "w0" in words


def mixed(records):
    streams = zip(sea(records), stagger(records), texts(records), strict=True)
    return [(numbers | block | text, int(a) + int(b)) for (numbers, a), (block, b), (text, _) in streams]


@pytest.mark.parametrize(
    ("stream", "reference", "row", "tolerance"),
    [
        (stagger(300, noise=0.1), CategoricalNB(), lambda x: list(x.values()), 1e-9),
        (texts(300), BernoulliNB(), lambda x: [word in x["text"].split() for word in WORDS], 1e-9),
        (sea(1000), GaussianNB(), lambda x: list(x.values()), 0.005),  # It divides by n, and we by n - 1.
    ],
)
def test_naive_bayes_agrees_with_scikit_learn(stream, reference, row, tolerance):
    stream = list(stream)
    rows = np.array([row(x) for x, _ in stream])
    if isinstance(reference, CategoricalNB):
        rows = np.column_stack([np.unique(column, return_inverse=True)[1] for column in rows.T])
    expected = reference.fit(rows, [y for _, y in stream]).predict_proba(rows)[:, 1]
    model = trained(NaiveBayes(), stream)
    assert [model.predict_proba_one(x)[True] for x, _ in stream] == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("window", [1, 3, 40])
def test_a_window_equals_a_model_of_its_records_alone(window):
    stream = mixed(300)
    sliding, fresh = trained(NaiveBayes(window), stream), trained(NaiveBayes(), stream[-window:])
    assert sorted(sliding.features) == sorted(fresh.features)
    for x, _ in stream[:50]:
        assert sliding.predict_proba_one(x) == pytest.approx(fresh.predict_proba_one(x), abs=1e-6)


def test_a_window_recovers_from_a_wild_value():
    model = trained(NaiveBayes(100), [*sea(50), ({"f1": 1e30, "f2": 1e30}, True), *sea(900, seed=1)])
    assert accuracy(model, sea(500, seed=2)) > 0.88


@pytest.mark.parametrize("measure", ["gain", "chi2"])
def test_selecting_features_equals_training_on_those_alone(measure):
    stream = list(stagger(500, concepts=[1]))
    whole = trained(NaiveBayes(), stream)
    selected = whole.select_features(2, measure=measure)
    narrow = trained(NaiveBayes(), [({"color": x["color"], "shape": x["shape"]}, y) for x, y in stream])
    assert selected.features == whole.select_features(threshold=0.05, measure=measure).features == ["color", "shape"]
    assert len(whole.features) == 3
    for x, _ in stream[:30]:
        assert selected.predict_proba_one(x) == pytest.approx(narrow.predict_proba_one(x))


def test_selecting_words():
    selected = trained(NaiveBayes(), texts(300)).select_features(1)
    assert selected.features == ["text:w0"]
    assert accuracy(selected, texts(100, seed=1)) == 1


@pytest.mark.parametrize("seed", range(5))
def test_relevance_agrees_with_scipy_and_scikit_learn(seed):
    table = np.random.default_rng(seed).integers(1, 30, (4, 3))
    padded = np.pad(table, 1).astype(float)
    assert relevance(padded, GAIN) == pytest.approx(mutual_info_score(None, None, contingency=table) / math.log(2))
    assert relevance(padded, CHI2) == pytest.approx(chi2_contingency(table).statistic / table.sum())


def test_a_tree_learns_what_naive_bayes_cannot():
    def exclusive(seed):
        return [(x, (x["size"] == "small") != (x["color"] == "red")) for x, _ in stagger(6000, seed=seed)]

    assert accuracy(trained(HoeffdingTree(), exclusive(0)), exclusive(1)) == 1
    assert accuracy(trained(NaiveBayes(), exclusive(0)), exclusive(1)) < 0.95


def test_a_tree_splits_numbers_and_words_but_no_identifier():
    steps = [({"id": f"r{at}", **x}, x["f1"] < 5) for at, (x, _) in enumerate(sea(1000))]
    for stream in steps, list(texts(1000)):
        tree = trained(HoeffdingTree(), stream)
        assert 2 <= tree.n_leaves <= 4
        assert accuracy(tree, stream) > 0.95


def test_a_tree_does_not_split_on_noise():
    assert trained(HoeffdingTree(), sea(3000, noise=0.5)).n_leaves == 1


@pytest.mark.parametrize("make", [NaiveBayes, lambda: NaiveBayes(5), lambda: HoeffdingTree(20, delta=0.5)])
def test_odd_records_get_valid_probabilities(make):
    model = make()
    assert model.predict_one({"f1": 1.0}) is None
    odd = [{}, {"f1": "high"}, {"size": 1e308}, {"f1": math.nan, "size": None}, {0: np.int64(3)}, {"f2": -(10**400)}]
    for at, (x, y) in enumerate(mixed(200)):
        model.learn_one(x, y)
        shares = model.predict_proba_one(odd[at % len(odd)])
        assert sum(shares.values()) == pytest.approx(1)
        model.learn_one(odd[at % len(odd)], y)


def test_how_a_record_is_read():
    seen = observe({1: np.float32(2), "a": {"tags": ["x"], "on": True}, "note": "Fan on", "day": datetime.date.max})
    assert seen == ({"1": 2}, {"a.on": "true"}, dict.fromkeys(["a.tags:x", "note:fan", "note:on"]))


def test_limits(monkeypatch):
    monkeypatch.setattr(hoeffding, "MAX_LEAVES", 3)
    assert trained(HoeffdingTree(20, delta=0.5), sea(1000)).n_leaves == 3
    monkeypatch.setattr(counts, "MAX_COUNTED", 10)
    for model in NaiveBayes(), NaiveBayes(100):
        trained(model, [(x | {f"new{at}": "on"}, y) for at, (x, y) in enumerate(sea(500))])
        assert len(model.features) <= 10
        assert accuracy(model, sea(500, seed=1)) > 0.88


def test_concept_similarity_is_agreement_less_disagreement():
    sample = [x for x, _ in stagger(3000, seed=1)]
    first, second, third = (trained(NaiveBayes(), stagger(1000, concepts=[concept])) for concept in range(3))
    assert concept_similarity(first, first, sample) == 1
    assert concept_similarity(first, third, sample) == pytest.approx(2 / 9 - 7 / 9, abs=0.05)
    assert concept_similarity(second, third, sample) == pytest.approx(14 / 27 - 13 / 27, abs=0.05)
    with pytest.raises(CollstreamError, match="no record"):
        concept_similarity(first, second, [])


@pytest.mark.parametrize("make", [NaiveBayes, HoeffdingTree, CollStream])
@pytest.mark.parametrize("missing", [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT, " "])
def test_a_missing_label_is_refused_and_is_no_class(make, missing):
    model = make()
    model.learn_one({"heat": 1.0}, np.int64(0))
    with pytest.raises(CollstreamError, match="missing"):
        model.learn_one({"heat": 2.0}, missing)
    assert model.predict_proba_one({"heat": 2.0}) == {0: 1.0}


@pytest.mark.parametrize("make", [NaiveBayes, HoeffdingTree, CollStream])
@pytest.mark.parametrize("label", [["worn"], {"class": "worn"}, np.array([0, 1]), (0, [1]), pd.Series([1])])
def test_a_label_that_cannot_be_hashed_is_refused_and_teaches_nothing(make, label):
    model = make()
    model.learn_one({"heat": 1.0}, 0)
    with pytest.raises(CollstreamError, match="a label is a single value"):
        model.learn_one({"heat": 2.0}, label)
    assert model.predict_proba_one({"heat": 2.0}) == {0: 1.0}
