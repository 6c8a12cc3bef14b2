"""Compiles the kernels, or loads them from disk, before anything depends on a quick answer."""

import random

import orjson

from .driver import Driver, Incoming
from .options import Options


def compile_kernels(options: Options | None = None) -> None:
    """Run a small fleet through every stage."""
    rng, messages = random.Random(0), []
    for number in range(900):
        heat, device = rng.random(), b"%d" % (number % 3)
        features = {"heat": heat, "load": rng.random(), "mode": rng.choice("ab"), "note": rng.choice(["a b", "b c"])}
        label = "fault" if heat + rng.gauss(0, 0.1) > 1.0 else "ok"
        messages.append(Incoming(device, orjson.dumps({"id": number, "features": features})))
        if number % 2:
            messages.append(Incoming(device, orjson.dumps({"id": number, "label": label})))
    messages.append(Incoming(b"0", b'{"id": 0, "label": "ok"}'))
    Driver(Options(learning=(options or Options()).learning), partitions=1, lag_records=300).send(messages)
