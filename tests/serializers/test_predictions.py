import numpy as np
import orjson

from collstream.serializers.packets import Source
from collstream.serializers.predictions import Questions, dump_predictions


def test_any_text_survives_and_unknown_classes_are_left_out():
    texts, source = ['"%b', "%d,", "a,\n  b"], Source("readings", 1, "", "own")
    shares = np.array([[0.5, 0.25, 0.25], [1, 0, 0], [0, 0, 0]], np.float32)
    questions = Questions(texts, [source] * 3, [0, 1, 2])
    values = dump_predictions(questions, [*texts[:2], None], texts, shares, texts, [True, False, False])
    found = [(p["id"], p["label"], p["model"], p["probabilities"], p["offset"]) for p in map(orjson.loads, values)]
    assert found == [
        (texts[0], texts[0], texts[0], dict(zip(texts, [0.5, 0.25, 0.25], strict=True)), 0),
        (texts[1], texts[1], texts[1], {texts[0]: 1}, 1),
        (texts[2], None, None, {}, 2),
    ]
    first = Questions(*(column[:1] for column in questions))
    assert dump_predictions(first, texts[:1], texts, shares[:1], texts[:1], [True]) == values[:1]
