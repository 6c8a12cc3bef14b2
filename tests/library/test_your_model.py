"""A user's own model in a `Fleet` and in a backtest."""

import json
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
from onnx import TensorProto, helper, numpy_helper
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from collstream import CollstreamError, Fleet, evaluate
from collstream.cli.main import main
from collstream.learning.features.columns import encode
from collstream.learning.models.boosting.library import load_lightgbm
from collstream.pipeline.user_models.in_onnx import OnnxModel
from collstream.pipeline.user_models.opening import open_model
from collstream.serializers.user_models import OnnxFile
from support.exports import exported, graph, history, hot_is_fault
from support.pumps import pump_rows, write_table

X, Y = history()
COLUMNS = {"features": "heat,load", "classes": "ok,fault"}
RECORDS = [{"load": load, "heat": heat} for heat, load in X[:50].tolist()]
QUICK = {"partitions": 1, "pool": "own,fleet:linear"}


def said(model, records):
    return model.predict_records(encode(records), dict(enumerate(records)))


def examples(count):
    return [(device, {"heat": heat, "load": load}, label) for device, heat, load, label in pump_rows(count)]


class Rule:
    classes_, n_features_in_ = ("ok", "fault"), 2

    def __init__(self, fault):
        self.fault = fault

    def predict_proba(self, x):
        return [[1 - p, p] for p in map(self.fault, x)]


def test_a_scikit_learn_export_answers_before_any_label_and_is_saved_with_the_fleet(tmp_path):
    forest, fleet = RandomForestClassifier(10, random_state=0).fit(X, Y), Fleet(**QUICK)
    # The classes are named in another order than the model's own, which is the alphabet's.
    fleet.add_model("mine", exported(forest, tmp_path / "m.onnx", X[:1]), **COLUMNS)
    answers = fleet.predict_many(("new", record) for record in RECORDS)
    assert [(each.label, each.model) for each in answers] == [(label, "user:mine") for label in forest.predict(X[:50])]
    assert [each.probabilities["fault"] for each in answers] == pytest.approx(
        forest.predict_proba(X[:50])[:, 0], abs=0.01
    )
    fleet.learn_many(examples(30))
    fleet.save(tmp_path / "fleet")
    assert Fleet.load(tmp_path / "fleet").explain_one("p1", RECORDS[0]) == fleet.explain_one("p1", RECORDS[0])
    fleet.remove_model("mine")
    assert fleet.explain_one("p1", RECORDS[0]).model != "user:mine"


def test_a_lightgbm_export_has_numbered_classes_and_takes_missing_values(tmp_path):
    boosted = load_lightgbm().LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1).fit(X, (Y == "fault").astype(int))
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    onnx = convert_lightgbm(boosted, initial_types=[("x", FloatTensorType([None, 2]))])
    (tmp_path / "m.onnx").write_bytes(onnx.SerializeToString())
    model = open_model("mine", tmp_path / "m.onnx", **COLUMNS)
    assert model.classes == ["ok", "fault"]
    assert said(model, RECORDS) == pytest.approx(boosted.booster_.predict(X[:50])[:, None] * [-1, 1] + [1, 0], abs=1e-5)
    hot, quoted, other = said(model, [{"heat": 0.95}, {"heat": "0.95"}, {"rpm": 3}])
    assert hot[1] == quoted[1] > 0.5 and not other.any()


@pytest.mark.parametrize("export", [False, True])
def test_a_pipeline_with_categories_names_its_own_columns(export, tmp_path):
    frame = pd.DataFrame({"heat": X[:, 0], "mode": np.where(X[:, 1] > 0.5, "eco", "full")})
    columns = make_column_transformer((OneHotEncoder(), ["mode"]), ("passthrough", ["heat"]))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(frame, (frame["mode"] == "eco") & (frame.heat > 0.5))
    model = open_model("mine", exported(pipeline, tmp_path / "m.onnx", frame[:1]) if export else pipeline)
    records = [*frame[:20].to_dict("records"), {"heat": 0.5, "mode": "new"}, {"mode": "eco"}]
    assert said(model, records)[:20] == pytest.approx(pipeline.predict_proba(frame[:20]), abs=1e-5)
    assert not said(model, records)[-1].any()
    if not export:
        (fleet := Fleet(**QUICK)).add_model("mine", pipeline)
        assert fleet.predict_one("p", {"heat": 0.99, "mode": "eco"}) is True


def test_it_counts_where_it_is_right_and_a_useless_one_costs_little():
    def scores(rows, fault=None):
        model = {"model": {"mine": Rule(fault)}, "features": "heat,load"} if fault else {}
        found = evaluate(rows, baselines=False, **model, **QUICK)["scores"]
        return {name: each["balanced_accuracy"] for name, each in found.items()}

    rows, rng = examples(3000), random.Random(0)
    without = scores(rows)["collstream"]
    good = scores(rows, lambda x: 0.02 + 0.96 * (x[0] > 0.8))
    assert good["user:mine"] == 1 and good["collstream"] > 0.99 > without
    for useless in (lambda _: rng.choice((0.0, 1.0)), lambda _: 0.2):
        assert scores(rows, useless)["collstream"] > without - 0.005

    # On half of the devices it is the load that matters.
    rows = [(name, x, y if name < "p18" else ("ok", "fault")[x["load"] > 0.8]) for name, x, y in rows]
    half = scores(rows, lambda x: 0.02 + 0.96 * (x[0] > 0.8))
    assert half["collstream"] > scores(rows)["collstream"] > half["user:mine"]


def test_evaluate_shows_it_as_a_baseline(tmp_path, capsys):
    table, report = write_table(tmp_path / "pumps.csv", pump_rows(450)), tmp_path / "report.html"
    flags = f"--model=mine={hot_is_fault(tmp_path / 'm.onnx', batch=1)}", "--features=heat,load", "--classes=ok,fault"
    quick = "--baselines=false", "--partitions=1", "--pool=own"
    assert main(["evaluate", str(table), *flags, *quick, f"--report={report}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["scores"]["user:mine"]["accuracy"] == 1
    assert "user:mine" in report.read_text()


def external(path):
    tensor = numpy_helper.from_array(np.float32([1, 1]), "w")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")
    return graph(path, helper.make_node("Mul", ["x", "w"], ["p"]), w=tensor)


def loop_in_a_branch(path):
    branch = helper.make_graph([helper.make_node("Loop", ["", ""], ["q"])], "branch", [], [])
    return graph(path, helper.make_node("If", ["c"], ["p"], then_branch=branch, else_branch=branch), c=np.array(True))


UNFIT = {
    "not an ONNX file": lambda path: path.write_bytes(b"\x80\x04a pickle") and path,
    "custom operator 'mine.Op'": lambda path: graph(path, helper.make_node("Op", ["x"], ["p"], domain="mine")),
    "external data": external,
    "a Loop": loop_in_a_branch,
    "not probabilities": lambda path: graph(path, helper.make_node("Neg", ["x"], ["p"])),
}


@pytest.mark.parametrize("why", UNFIT)
def test_an_unfit_model_is_refused_with_the_reason(why, tmp_path):
    with pytest.raises(CollstreamError, match=why):
        open_model("mine", UNFIT[why](tmp_path / "m.onnx"), **COLUMNS)


def test_columns_that_do_not_fit_are_refused(tmp_path):
    path = hot_is_fault(tmp_path / "m.onnx")
    with pytest.raises(CollstreamError, match="takes 2 features, but 3 are named"):
        open_model("mine", path, "a,b,c", "ok,fault")
    with pytest.raises(CollstreamError, match="gives 2 probabilities, but 3 classes"):
        open_model("mine", path, "a,b", "ok,worn,fault")
    with pytest.raises(CollstreamError, match="does not name its features"):
        open_model("mine", Rule(abs))


def test_a_model_that_dies_or_raises_only_falls_silent(tmp_path, caplog):
    model = OnnxModel("user:mine", OnnxFile(hot_is_fault(tmp_path / "m").read_bytes(), ["heat", "load"], ["a", "b"]))
    assert said(model, RECORDS).all()
    psutil.Process(model._sandbox._process.pid).kill()
    assert not said(model, RECORDS).any() and "user:mine left records unanswered: it crashed" in caplog.text
    model._rests_until = 0
    assert said(model, RECORDS).all()

    fleet = Fleet(**QUICK)
    fleet.add_model("broken", Rule(lambda x: 1 / 0), features=["heat", "laod"])
    fleet.learn_many(examples(300))
    assert fleet.predict_one("p1", {"heat": 0.99, "load": 0.5}) == "fault"
    assert caplog.text.count("ZeroDivisionError") == caplog.text.count("reads 'laod'") == 1


def test_a_record_that_makes_a_huge_tensor_costs_only_its_own_answer(tmp_path):
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["most"], axes=[0, 1], keepdims=0),
        helper.make_node("Range", ["zero", "most", "one"], ["range"]),
        helper.make_node("ReduceSum", ["range"], ["sum"]),
        helper.make_node("Add", ["x", "sum"], ["z"]),
        helper.make_node("Softmax", ["z"], ["p"]),
    ]
    path = graph(tmp_path / "m.onnx", *nodes, zero=np.array(0, "f4"), one=np.array(1, "f4"))
    fine, huge = said(open_model("mine", path, **COLUMNS), [{"heat": 1, "load": 1}, {"heat": 1e12, "load": 1}])
    assert (fine.tolist(), huge.tolist()) == ([0.5, 0.5], [0, 0])


def test_onnx_is_imported_only_by_the_models_own_process():
    program = "import sys, collstream.agents.roles, collstream.cli.models; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "collstream.pipeline.user_models.in_onnx" in modules and not {"onnx", "onnxruntime"} & {*modules}
