import contextlib
import random

import numpy as np
import pandas as pd
import pytest

from collstream.learning.features.columns import encode
from collstream.learning.models.boosting.library import load_lightgbm
from collstream.learning.options import LearningOptions
from collstream.library.evaluation.retrained import RetrainedLightGBM
from collstream.library.evaluation.rolling import MAX_FIELDS, RollingTable
from collstream.pipeline.devices.batch import Truth


def run(features, truths, devices=None, **settings):
    with contextlib.closing(RetrainedLightGBM(load_lightgbm(), LearningOptions(**settings))) as trees:
        numbers = list(range(len(features)))
        return list(trees.run(numbers, devices or [b"a"] * len(numbers), features, truths).values())


def at_once(labels):
    return [Truth(number, label, number) for number, label in enumerate(labels)]


def test_the_rolling_features_are_each_devices_own():
    values, devices = np.random.default_rng(0).normal(size=40), [b"a", b"b"] * 20
    rows = RollingTable().rows(devices, encode({"x": value} for value in values.tolist()))
    own = pd.Series(values[::2])
    expected = [own, own.diff().fillna(0), *(own.ewm(span=span, adjust=False).mean() for span in (8, 100))]
    assert rows[::2, :4] == pytest.approx(np.column_stack(expected), abs=1e-5)


def test_an_earlier_row_is_the_start_of_a_later_one_and_width_is_limited():
    table = RollingTable()
    first = table.rows([b"a"], encode([{"x": 1e308, "mode": "idle and cool"}]))
    wide = table.rows([b"b"], encode([{f"y{n}": n for n in range(1000)} | {"x": 1e308, "mode": "idle and cool"}]))
    np.testing.assert_array_equal(wide[:, : first.shape[1]], first)
    assert wide.shape[1] == table.width < 2 * MAX_FIELDS


def test_it_finds_what_shows_only_against_a_devices_past():
    rng = random.Random(0)
    labels = ["fault" if rng.random() < 0.1 else "ok" for _ in range(1000)]
    features = [{"x": rng.gauss(5 * (n % 20) + 10 * (label == "fault"))} for n, label in enumerate(labels)]
    guesses = run(features, at_once(labels), [b"%d" % (n % 20) for n in range(1000)], objective="accuracy")
    assert np.mean([answer == label for (answer, _), label in zip(guesses, labels, strict=True)][500:]) > 0.97


def test_no_record_is_answered_with_its_own_label_or_a_later_one():
    features, labels = [{"mode": "abc"[n % 3]} for n in range(60)], ["xyz"[n % 3] for n in range(60)]
    guesses = run(features, at_once(labels))
    assert guesses[:20] == [(None, {})] * 20 and guesses[20][0]
    assert run(features, at_once(labels[:40] + ["w"] * 20))[:41] == guesses[:41]


def test_a_correction_replaces_a_label_whatever_its_letter_case():
    truths = at_once(["Wrong"] * 30) + [Truth(number, "right", 30, "WRONG") for number in range(30)]
    truths += [Truth(number, "right", number) for number in range(31, 60)]
    assert run([{"x": n} for n in range(61)], truths)[-1] == ("right", {"right": 1.0})


@pytest.mark.parametrize(("threshold", "answer"), [(0.1, "fault"), (0.5, "ok")])
def test_a_threshold_decides(threshold, answer):
    labels = ["fault", "ok", "ok", "ok"] * 10
    assert run([{"x": 1}] * 40, at_once(labels), thresholds=(f"Fault={threshold}",))[-1][0] == answer
