"""All that input can grow, grown at once, in a process that may not take much more memory."""

import resource
import subprocess
import sys

import orjson
import psutil
import pytest

from collstream.learning.models.boosting.library import load_lightgbm
from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.backtest.warm_up import compile_kernels
from collstream.pipeline.collector import collect_rarely
from collstream.pipeline.options import JoinOptions, Options

SPARE_BYTES, ROUNDS = 600 << 20, 60


def inventions(n):
    yield b"names", {"features": {f"{n}-{i}": i for i in range(4000)}, "label": "ok"}
    yield b"words", {"features": {"text": " ".join(f"w{n}x{i}" for i in range(9000))}, "label": "fault"}
    yield b"too-wide", {"features": {"vector": [1] * 200_000}}
    yield b"too-wordy", {"features": {"text": " ".join(f"w{i}" for i in range(50_000))}}
    for i in range(12):
        yield b"large", {"id": f"{n}-{i}", "features": {"blob": f"{n}-{i}" + "x" * 990_000}}
    for i in range(200):
        yield b"classes", {"features": {"heat": i}, "label": f"order-{n}-{i}"}
        yield b"device-%d-%d" % (n, i), {"features": {"heat": i, "serial": f"{n}-{i}"}, "label": "ok"}
        yield b"orphans", {"id": f"{n}-{i}", "label": "ok"}


def flood():
    compile_kernels()
    load_lightgbm()
    collect_rarely()
    cap = psutil.Process().memory_info().data + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    driver = Driver(Options(join=JoinOptions(cache_megabytes=20, most_waiting=5000)), 2, lag_records=4000)
    for n in range(ROUNDS):
        driver.send([Incoming(key, orjson.dumps(body)) for key, body in inventions(n)])
    refused = sorted(key[1] for key in driver.counters if key[0] == "dead_letters_total")
    print(orjson.dumps([refused, driver.counters["records_total",]]).decode())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_input_that_grows_everything_stays_under_a_cap_on_memory():
    done = subprocess.run([sys.executable, "-P", __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    refused, answered = orjson.loads(done.stdout)
    assert refused == ["features", "waiting", "words"]
    assert answered >= ROUNDS * 214


if __name__ == "__main__":
    flood()
