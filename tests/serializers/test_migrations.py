import sys
from dataclasses import replace

import numpy as np
import pytest

from collstream.errors import CorruptError, MissingMigrationError
from collstream.serializers.migrations.registry import STEPS, Step
from collstream.serializers.revised import RevisedFormat

FIRST = RevisedFormat("a test", b"test", 1)
SECOND = replace(FIRST, version=2, compressed=True)
THIRD = replace(FIRST, version=3)


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.setitem(STEPS, SECOND, Step(FIRST, lambda payload: payload + b" 2"))
    monkeypatch.setitem(STEPS, THIRD, Step(SECOND, lambda payload: payload + b" 3"))


def test_old_bytes_go_through_each_later_step_in_order(steps):
    sealed = [form.seal(b"old") for form in (FIRST, SECOND, THIRD)]
    assert [THIRD.open(data) for data in sealed] == [b"old 2 3", b"old 3", b"old"]
    assert [THIRD.version_of(data) for data in sealed] == [1, 2, 3]


def test_a_missing_step_is_an_error(steps, monkeypatch):
    monkeypatch.delitem(STEPS, SECOND)
    with pytest.raises(MissingMigrationError, match="from version 1 to 2"):
        THIRD.open(FIRST.seal(b"old"))


def test_a_format_does_not_take_the_steps_of_another_with_its_tag(steps):
    with pytest.raises(MissingMigrationError):
        replace(SECOND, name="another").open(FIRST.seal(b"old"))


def test_damaged_old_bytes_reach_no_step(steps):
    for data in FIRST.seal(b"old")[:-1] + b"!", replace(FIRST, version=0).seal(b"old"):
        with pytest.raises(CorruptError):
            THIRD.open(data)


def test_each_step_starts_from_the_version_before():
    for target, step in STEPS.items():
        assert (step.previous.tag, step.previous.version) == (target.tag, target.version - 1)
        assert isinstance(target, RevisedFormat), f"{target.name} has a step, so it must be a RevisedFormat"


def test_a_frame_holds_the_largest_floats():
    largest = np.full(2, sys.float_info.max)
    assert FIRST.unpack(FIRST.pack({}, values=largest)).array("values", np.float64, 2).tolist() == largest.tolist()
