import math
import random

import pytest

from collstream.learning.features.columns import encode, hash_records
from collstream.learning.features.hashing import MAX_FEATURES, NUMBER, entries, name_hash, token_hash

ODD = [
    True,
    False,
    None,
    "a",
    "a b",
    "7",
    "2 kg",
    '{"x": 1}',
    1,
    1.0,
    2,
    10**400,
    math.nan,
    [1],
    ["a"],
    {"x": 1},
    {},
    [],
]


@pytest.mark.parametrize("seed", range(200))
def test_columns_give_each_record_its_own_entries_in_order(seed):
    rng, records = random.Random(seed), []
    odd, share = rng.sample(ODD, 3), rng.choice([0, 0.02, 0.5])
    for _ in range(rng.choice([1, 7, 60, 200])):
        gps = {"lat": rng.random(), "fix": rng.random() < 0.5}
        features = {"heat": rng.random(), "mode": rng.choice("ab"), "gps": gps, "load": rng.randrange(9)}
        for fields in (features, gps):
            if rng.random() < share:
                fields[rng.choice([*fields, "more"])] = rng.choice(odd)
        records.append(features if rng.random() > share / 4 else {})
    expected = [
        [
            (name_hash(n), token_hash(n, kind, str(v)), kind, v if kind == NUMBER else 1)
            for n, kind, v in entries(record)
        ]
        for record in records
    ]
    rows = encode(records)
    found = list(zip(*rows[1:], strict=True))
    assert [found[start:end] for start, end in zip(rows.starts, rows.starts[1:], strict=False)] == expected


def test_a_record_past_a_limit_is_refused_alone():
    wide, long = {"heat": [0.5] * (MAX_FEATURES + 1)}, {"x" * 300: 1}
    rows, refusals = hash_records([{"heat": 1}] * 9 + [wide] + [long] * 9)
    assert rows.starts.tolist() == [*range(10), *[9] * 10]
    assert [(place, refusal.code) for place, refusal in refusals.items()] == [(n, "features") for n in range(9, 19)]
