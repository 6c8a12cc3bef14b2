import subprocess
import sys
from collections import Counter
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from imblearn.pipeline import make_pipeline
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from collstream import IUSDS
from support.labelled import changed, plant

RECORDS = changed(
    plant(0, 600), lambda place, _: {"heat": None} if place % 50 == 7 else {"mode": None} if place % 9 == 1 else {}
)
FEATURES, LABELS = [features for features, _ in RECORDS], [label for _, label in RECORDS]
FRAME = pd.DataFrame(FEATURES, index=range(5000, 4400, -1))
NUMBERS = FRAME[["heat", "load"]].fillna(0).to_numpy()


def chosen(table, labels=LABELS, **settings):
    sampler = IUSDS(**settings)
    sampler.fit_resample(table, labels)
    assert sampler.removed_["noise"]
    return sampler.sample_indices_.tolist()


@pytest.mark.parametrize(
    "table",
    [
        FEATURES,
        [list(features.values()) for features in FEATURES],
        FRAME.to_numpy(),
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes().to_numpy(),
        FRAME.astype({"mode": "category"}),
        FRAME.assign(load=FRAME.load.map(Decimal)),
        FRAME.assign(heat=FRAME.heat.fillna(np.inf)),
    ],
)
def test_every_form_of_a_table_gives_the_same_rows(table):
    assert chosen(table) == chosen(FRAME)


def test_numbers_can_be_categories():
    codes = FRAME.assign(mode=FRAME["mode"].map({"a": 7, "b": 1, "c": 3}))
    assert chosen(codes, categorical_features=["mode"]) == chosen(FRAME)
    assert chosen(codes.to_numpy(), categorical_features=[2]) == chosen(FRAME)


def test_times_are_numbers():
    seconds = (NUMBERS[:, 0] * 1000).round()
    expected = chosen(seconds)
    assert chosen(pd.DataFrame({"at": pd.to_datetime(seconds, unit="s")})) == expected
    assert chosen(pd.DataFrame({"for": pd.to_timedelta(seconds, unit="s")})) == expected
    assert chosen((seconds * 1e9).astype("datetime64[ns]")) == expected
    assert chosen([date.fromordinal(700_000 + int(days)) for days in seconds]) == expected


def test_a_frame_keeps_its_types_and_index():
    frame, labels = FRAME.astype({"mode": "category"}), pd.Series(LABELS, FRAME.index, "category", "state")
    kept, kept_labels = IUSDS().fit_resample(frame, labels)
    pd.testing.assert_frame_equal(kept, frame.iloc[chosen(frame)])
    pd.testing.assert_series_equal(kept_labels, labels.loc[kept.index])


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
def test_a_sparse_matrix_stays_one(kind):
    kept, _ = IUSDS().fit_resample(kind(NUMBERS), np.array(LABELS))
    assert type(kept) is kind
    assert (kept.toarray() == NUMBERS[chosen(NUMBERS)]).all()


def test_many_classes_and_a_ratio():
    labels = np.repeat([3, 1, 2], [60, 400, 70])
    assert Counter(IUSDS(ratio=1.5).fit_resample(NUMBERS[:530], labels)[1].tolist()) == {3: 60, 1: 90, 2: 70}


def test_seeds():
    assert chosen(FRAME, random_state=np.random.RandomState(1)) == chosen(FRAME, random_state=np.random.RandomState(1))
    assert chosen(FRAME, random_state=1) != chosen(FRAME) != chosen(FRAME, random_state=None)


@pytest.mark.parametrize(
    ("settings", "table", "labels", "cause"),
    [
        ({"ratio": 0.5}, FRAME, LABELS, "ratio must be at least 1"),
        ({"cleaning": "noise"}, FRAME, LABELS, "cleaning must be a list"),
        ({"categorical_features": ["mod"]}, FRAME, LABELS, "names no column of X: .'mod'"),
        ({}, FRAME, LABELS[1:], "600 rows, but y has 599"),
        ({}, FRAME, ["ok"] * 600, "two classes or more"),
        ({}, [], [], "two classes or more"),
        ({}, FRAME, [*LABELS[:-1], np.nan], "missing label, in row 599"),
        ({}, FRAME, NUMBERS, "one label for each row"),
        ({}, np.zeros((2000, 1)), np.arange(2000.0), "2,000 classes"),
        ({}, [[1, 2], [3]], ["a", "b"], "differ in length"),
    ],
)
def test_bad_input_names_its_cause(settings, table, labels, cause):
    with pytest.raises(ValueError, match=cause):
        IUSDS(**settings).fit_resample(table, labels)


def test_parameters():
    assert repr(clone(IUSDS().set_params(ratio=2))) == "IUSDS(ratio=2)"
    with pytest.raises(ValueError, match="no parameter 'rate'"):
        IUSDS().set_params(rate=2)


@pytest.mark.filterwarnings("error")
def test_a_grid_search_over_a_pipeline_finds_more_of_the_rare_class():
    frame, faults = FRAME.fillna({"heat": 0, "mode": "?"}), np.array(LABELS) == "fault"
    encoder = make_column_transformer((OneHotEncoder(), ["mode"]), remainder=StandardScaler())
    pipeline = make_pipeline(IUSDS(), encoder, LogisticRegression())
    search = GridSearchCV(pipeline, {"iusds__ratio": [100, 1.2]}, scoring="recall", cv=3).fit(frame, faults)
    assert search.best_params_ == {"iusds__ratio": 1.2}
    assert recall_score(faults, search.predict(frame)) > 0.8
    assert "IUSDS" in search.best_estimator_._repr_html_()


def test_it_needs_neither_scikit_learn_nor_pandas():
    blocked = "import sys; sys.modules.update(sklearn=None, pandas=None, imblearn=None); from collstream import IUSDS; "
    program = blocked + "print(len(IUSDS().fit_resample([[n] for n in range(99)], [0] * 90 + [1] * 9)[0]))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "29\n"


def test_an_arrow_table_is_sampled_like_a_data_frame():
    columns = {"heat": [n / 7 for n in range(200)], "mode": ["a", "b"] * 100}
    labels = [int(n >= 180) for n in range(200)]
    kept, kept_labels = IUSDS().fit_resample(pa.table(columns), pa.array(labels))
    expected, expected_labels = IUSDS().fit_resample(pd.DataFrame(columns), labels)
    assert (kept.to_pydict(), kept_labels.to_pylist()) == (expected.to_dict("list"), expected_labels)


@pytest.mark.parametrize(("rows", "labels"), [(None, [0, 1]), (iter([[1], [2]]), [0, 1]), ([[1], [2]], [{}, {}])])
def test_what_is_no_table_gets_a_message(rows, labels):
    with pytest.raises(ValueError, match="must"):
        IUSDS().fit_resample(rows, labels)
