import copy
import datetime
import random

import numpy as np
import pandas as pd
import pytest
from river import datasets, evaluate, linear_model, metrics, naive_bayes, preprocessing, tree

from collstream import CollStream, CollstreamError, HoeffdingTree, NaiveBayes, sea, stagger

RANGES = dict.fromkeys(("f1", "f2", "f3"), (0, 10))
YES_NO = {"yes": lambda x: True, "no": lambda x: False}


def hits(model, stream):
    found = []
    for x, y in stream:
        found.append(model.predict_one(x) == y)
        model.learn_one(x, y)
    return np.array(found)


def pool_for(generate, concepts, make=NaiveBayes):
    pool = [make() for _ in range(concepts)]
    for concept, model in enumerate(pool):
        for x, y in generate(500, concepts=[concept], seed=concept + 1):
            model.learn_one(x, y)
    return pool


def test_it_answers_as_the_papers_two_algorithms_do():
    pool = [lambda x, most=most: x["f1"] + x["f2"] <= most for most in (7, 8, 9, 9.5)]
    device, window = CollStream(pool, local=False, window=30, bins=5, ranges=RANGES), []
    for x, y in sea(400, drift_every=80, noise=0.1):
        regions = [[right for old, right in window if old[name] // 2 == x[name] // 2] for name in x]
        if regions := [np.mean(region, axis=0) for region in regions if region]:
            accuracies, (chosen,) = np.mean(regions, axis=0), map(int, device.weights(x))
            assert accuracies[chosen] == pytest.approx(accuracies.max(), abs=2e-4)
            assert device.predict_one(x) == pool[chosen](x)
        device.learn_one(x, y)
        window = [*window[-29:], (x, [model(x) == y for model in pool])]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scoring": "soft"},
        {"voters": 2},
        {"relevance": "gain", "select_features": 2},
        {"relevance": "chi2", "select_threshold": 0.05},
        {"grid": True},
    ],
)
def test_it_follows_a_drift_to_a_concept_in_the_pool(settings):
    found = hits(CollStream(pool_for(stagger, 3), local=False, **settings), stagger(900, drift_every=300))
    assert found.reshape(3, -1)[:, 100:].all()


def test_the_soft_vote_recovers_sooner():
    pool = pool_for(stagger, 3)
    soft, published = (
        hits(CollStream(pool, scoring=name), stagger(900, drift_every=150)) for name in ("soft", "published")
    )
    assert (~soft).sum() < 0.7 * (~published).sum()


def test_regions_make_a_new_concept_out_of_known_ones():
    stream = [(x, x["f1"] < 5) for x, _ in sea(800)]
    assert hits(CollStream(YES_NO, local=False), stream)[200:].mean() > 0.9
    assert hits(CollStream(YES_NO, local=False, bins=1), stream)[200:].mean() < 0.6


def test_only_the_grid_sees_an_interaction():
    stream = [({"a": x["f1"] < 5, "b": x["f2"] < 5}, (x["f1"] < 5) != (x["f2"] < 5)) for x, _ in sea(400)]
    assert hits(CollStream(YES_NO, local=False, grid=True), stream)[50:].all()
    assert hits(CollStream(YES_NO, local=False), stream)[50:].mean() < 0.8


def test_relevance_sees_past_irrelevant_features():
    chance = random.Random(0)
    stream = [(x | {f"junk{n}": chance.random() for n in range(30)}, y) for x, y in stagger(400, concepts=[2])]
    assert hits(CollStream(YES_NO, local=False), stream)[100:].mean() < 0.85
    assert hits(CollStream(YES_NO, local=False, relevance="gain", select_features=1), stream)[100:].all()


def test_a_unit_or_offset_changes_nothing():
    stream = list(sea(400, drift_every=100))
    moved = [({name: 1e6 + 1024 * value for name, value in x.items()}, y) for x, y in stream]
    assert (hits(CollStream(YES_NO, local=False), stream) == hits(CollStream(YES_NO, local=False), moved)).all()


def test_the_region_table_is_a_recount_of_the_window():
    stream = [
        (x | block | {"note": f"say w{at % 7}"}, y)
        for at, ((x, y), (block, _)) in enumerate(zip(sea(130), stagger(130), strict=True))
    ]
    device = CollStream(YES_NO, local=False, window=50, bins=2, ranges={"f1": (0, 10)})
    hits(device, stream)
    regions = device.regions()
    for name, holds in {
        "5 <= f1 < inf": lambda x: x["f1"] >= 5,
        "color = red": lambda x: x["color"] == "red",
        "note:w3": lambda x: x["note"].endswith("w3"),
    }.items():
        labels = [y for x, y in stream[-50:] if holds(x)]
        assert regions[name] == (len(labels), pytest.approx({"yes": np.mean(labels), "no": 1 - np.mean(labels)}))
    assert sum(region.records for name, region in regions.items() if " f2 " in name) == 50


def test_a_local_learner_makes_up_for_a_useless_pool_which_is_never_taught():
    untrained = NaiveBayes()
    assert hits(CollStream([untrained, lambda x: False]), stagger(300, concepts=[1]))[150:].all()
    assert untrained.features == []
    assert not hits(CollStream([untrained], local=False), stagger(5)).any()


def test_a_full_pool_drops_its_worst_and_a_newcomer_starts_with_its_record():
    first, second, third = pool_for(stagger, 3)
    device = CollStream({"first": first, "second": second}, local=False, most_models=2)
    hits(device, stagger(150, concepts=[2]))
    assert device.add_model(third, "third") == "first"
    assert hits(device, stagger(30, concepts=[2], seed=1)).all()
    assert device.add_model(first) == "3"
    device.remove_model("second")
    assert device.models == {"third": third}


class OnlyProbabilities:
    def predict_proba_one(self, x):
        return {True: 0.8, False: 0.2}


@pytest.mark.parametrize("settings", [{}, {"scoring": "soft"}, {"voters": 3, "relevance": "gain"}, {"grid": True}])
def test_odd_records_get_valid_probabilities_and_predicting_changes_nothing(settings):
    odd = [{}, {"f1": float("nan")}, {"f1": "high", 7: np.int8(1)}, {"day": datetime.date.max, "f2": 1e308}]
    odd.append({"text": " ".join(map(str, range(300))), "deep": {"tags": {"a", "b"}, "vector": np.ones(3)}})
    asked = CollStream([OnlyProbabilities(), lambda x: None], local=[NaiveBayes(), HoeffdingTree()], **settings)
    quiet = copy.deepcopy(asked)
    for at, (x, y) in enumerate(sea(120)):
        for record, label in (x, y), (odd[at % len(odd)], ("new", at % 3)):
            shares = asked.predict_proba_one(record)
            assert sum(shares.values()) == pytest.approx(1)
            assert shares[asked.predict_one(record)] == pytest.approx(max(shares.values()))
            asked.learn_one(record, label)
            quiet.learn_one(record, label)
    assert asked.regions() == quiet.regions()


@pytest.mark.parametrize("metric", [metrics.Accuracy, metrics.ROCAUC])
@pytest.mark.parametrize("delay", [None, 5])
def test_it_works_in_rivers_progressive_validation(metric, delay):
    stream, shared = list(datasets.Phishing().take(500)), tree.HoeffdingTreeClassifier()
    for x, y in stream[:100]:
        shared.learn_one(x, y)
    local = [preprocessing.StandardScaler() | linear_model.LogisticRegression(), naive_bayes.GaussianNB()]
    model = preprocessing.MinMaxScaler() | CollStream([shared], local=local).clone()
    assert evaluate.progressive_val_score(stream[100:], model, metric(), delay=delay).get() > 0.8


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"window": 0}, "^window must be"),
        ({"bins": 2.5}, "bins must be a whole number"),
        ({"relevance": "entropy"}, "^relevance takes"),
        ({"select_features": 3}, "needs relevance"),
        ({"scoring": "best"}, "scoring"),
        ({"scoring": "soft", "voters": 2}, "voters"),
        ({"ranges": {"f1": (3, 3)}}, "range of 'f1'"),
        ({"pool": YES_NO, "most_models": 1}, "most_models"),
        ({"pool": [3]}, "no model"),
        ({"pool": [NaiveBayes]}, "is a class"),
        ({"local": len}, "learn_one"),
    ],
)
def test_bad_arguments_are_named(arguments, named):
    with pytest.raises(CollstreamError, match=named):
        CollStream(**arguments)


def test_a_refused_label_changes_nothing():
    device = CollStream(local=False)
    hits(device, [({"a": "b"}, label) for label in range(256)])
    for label, named in (256, "256 classes"), (None, "missing"), (float("nan"), "missing"):
        with pytest.raises(CollstreamError, match=named):
            device.learn_one({"c": "d"}, label)
    assert list(device.regions()) == ["a = b"]


@pytest.mark.parametrize(("x", "y"), [(None, "ok"), ([1, 2], "ok"), ({}, ["ok"]), ({}, pd.NA)])
def test_what_is_no_record_or_label_gets_a_message(x, y):
    with pytest.raises(CollstreamError):
        CollStream().learn_one(x, y)
