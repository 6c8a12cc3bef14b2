"""Compiles the kernels, or loads them from disk, before anything depends on a quick answer."""

import io
import random
from dataclasses import replace

import numpy as np
import orjson

from ...learning.device.explain import explain
from ...learning.ensemble.deference import choose_again
from ...learning.features.columns import encode
from ...learning.history.derived import DerivedBatch
from ...learning.models.boosting.model import constant_trees
from ...learning.models.registry import BOOSTED_MODELS, model_names
from ...learning.partition.model import PartitionModel
from ..options import AlarmOptions, Options
from .driver import Driver, Incoming


def sample_messages(count: int) -> list[Incoming]:
    """Three devices with every kind of feature, and a class so rare that IUSDS has work to do."""
    rng, messages = random.Random(0), []
    for number in range(count):
        heat, device = rng.random(), b"%d" % (number % 3)
        features = {"heat": heat, "load": rng.random(), "mode": rng.choice("ab"), "note": rng.choice(["a b", "b c"])}
        label = "fault" if heat + rng.gauss(0, 0.1) > 1 else "ok"
        messages.append(Incoming(device, orjson.dumps({"id": number, "features": features})))
        if number % 2:
            messages.append(Incoming(device, orjson.dumps({"id": number, "label": label})))
    return messages


def compile_kernels(options: Options | None = None) -> None:
    """Run a small fleet through every stage, through a restore, and explain a device as a query would."""
    # Without the boosted trees, so that only a worker that trains them imports LightGBM.
    pool = tuple(name for name in (*model_names(), "peer") if name not in BOOSTED_MODELS)
    options = Options(
        learning=replace((options or Options()).learning, pool=pool), alarms=AlarmOptions(("fault",), 0.01)
    )
    driver, saved = Driver(options, 1, lag_records=300), io.BytesIO()
    driver.send(sample_messages(900))
    driver.dump(saved)
    saved.seek(0)
    Driver.load(saved).send(sample_messages(6))
    explain(model := PartitionModel(driver.options.learning, 0), model.open("0"))
    constant_trees(["ok"]).predict(encode([{}]), None, DerivedBatch.of([b""]))
    empty = np.zeros(0, np.float32)
    choose_again(empty.reshape(0, 0), empty, True, empty, empty, np.zeros(0, np.int32))  # For a user's model.
