import math
import random

from collstream.learning.features.hashing import NUMBER, encode, entries, name_hash, token_hash


def test_remembered_shapes_change_no_row():
    rng = random.Random(0)
    odd = [True, False, None, "a", "a b", 1, 1.0, 10**400, math.nan, [1], ["a"], {"x": 1}, []]
    for _ in range(3000):
        features = {"heat": rng.random(), "mode": rng.choice("ab"), "load": rng.randrange(9), "age": 0.5}
        for name in rng.sample(list(features), rng.choice([0, 0, 1, 2])):
            features[name] = rng.choice(odd)
        expected = [
            (name_hash(name), token_hash(name, kind, str(value)), kind, value if kind == NUMBER else 1)
            for name, kind, value in entries(features)
        ]
        rows = encode([features])
        assert (list(zip(*rows[1:], strict=True)), rows.starts.tolist()) == (expected, [0, len(expected)])
