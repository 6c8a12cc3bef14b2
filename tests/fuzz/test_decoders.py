import random
from collections import Counter
from pathlib import Path

import pytest

from support.fuzzing import run, seeds


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("found").glob("*")), ids=lambda path: path.name)
def test_what_the_fuzzer_found_no_longer_crashes(path):
    assert run(path.read_bytes()) in ("answered", "stopped")


def test_damaged_bytes_are_refused_or_harmless():
    rng, outcomes = random.Random(0), Counter()
    for seed in seeds():
        assert run(seed) == "answered"
        start, damaged = seed.index(b"\n") + 1, bytearray(seed)
        for _ in range(3):
            damaged[rng.randrange(start, len(seed))] = rng.randrange(256)
            outcomes[run(bytes(damaged))] += 1
        outcomes[run(seed[: rng.randrange(start, len(seed))])] += 1
    assert min(outcomes["answered"], outcomes["stopped"]) > 10
