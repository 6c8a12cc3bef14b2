import random
from collections import Counter
from pathlib import Path

import pytest

from support.fuzzing_inputs import run, seeds

FOUND = sorted(Path(__file__).with_name("found-inputs").glob("*"))


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.name)
def test_what_the_fuzzer_found_no_longer_crashes(path):
    assert run(path.read_bytes()) in ("read", "refused")


def test_damaged_messages_and_files_are_read_or_refused():
    rng, outcomes = random.Random(0), Counter()
    for seed in seeds():
        start = seed.index(b"\n") + 1
        for _ in range(20):
            damaged = bytearray(seed)
            damaged[rng.randrange(start, len(seed))] = rng.choice([rng.randrange(256), *seed[start : start + 3]])
            outcomes[run(bytes(damaged))] += 1
        outcomes[run(seed[: rng.randrange(start, len(seed))])] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 50
