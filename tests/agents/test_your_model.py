"""A user's own model, and then a break in the input that it reads, on real Kafka."""

import json

import numpy as np

from collstream.serializers.user_models import OnnxFile, dump_user_model
from support.exports import hot_is_fault
from support.kafka import wait_for
from support.pumps import ask, labelled, learned
from support.workers import metric


def test_a_model_answers_from_the_first_record_and_a_renamed_feature_is_noticed(site, tmp_path):
    def models(*arguments, fails=False):
        done = site.run("models", *arguments)
        assert done.returncode == fails, done.stderr
        return done.stderr if fails else done.stdout

    # It is too large for one message of this topic, and it is there before any worker.
    site.settings["pool"] = "own,fleet:linear"
    site.create_topic("models", cleanup_policy="compact", max_message_bytes=1_000_000)
    file = hot_is_fault(tmp_path / "m.onnx", ballast=np.random.default_rng(0).integers(256, size=1_200_000, dtype="u1"))
    assert "takes 2 features" in models("add", "mine", file, "--features=heat", "--classes=ok,fault", fails=True)
    models("add", "mine", file, "--features=heat,load", "--classes=ok,fault")
    site.send([("user:junk", dump_user_model(OnnxFile(b"junk", ["heat"], ["ok", "fault"])))], "models")
    worker = site.add_worker()
    answers = [ask(site, heat) for heat in (0.95, 0.1)]
    assert [(each["label"], each["model"]) for each in answers] == [("fault", "user:mine"), ("ok", "user:mine")]
    assert [metric(worker, "user_model_answering", model=f"user:{name}") for name in ("mine", "junk")] == [1, 0]
    assert "user:junk left records unanswered: it is not an ONNX file" in worker.log.read_text()

    site.send(rows := labelled(800))
    wait_for("the labels", lambda: learned(site) == len(rows))
    assert not metric(worker, "broken_feature")
    site.send((device, {"features": {"Heat": x["features"]["heat"], "load": n}}) for n, (device, x) in enumerate(rows))
    wait_for("the break", lambda: metric(worker, "broken_feature", feature="heat", fault="missing"))
    assert metric(worker, "broken_feature") == worker.log.read_text().count("The feature 'heat' has vanished") == 1
    site.send(rows)
    wait_for("it to end", lambda: not metric(worker, "broken_feature"))

    site.send([("user:junk", None)], "models")
    assert json.loads(models("list", "--json"))["features"] == ["heat", "load"]
    models("remove", "mine")
    wait_for("it to leave", lambda: "user:mine" not in worker.get("/metrics").partition("user_model_answering")[2])
    assert ask(site, 0.95)["label"] == "fault" and ask(site, 0.95)["model"] != "user:mine"
