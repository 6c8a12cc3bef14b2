import numpy as np
import orjson

from collstream.serializers.packets import Source
from collstream.serializers.predictions import Predictions, dump_predictions


def test_any_text_survives_and_unknown_classes_are_left_out():
    texts, source = ['"%b', "%d,", "a,\n  b"], Source("readings", 1, "", "own")
    shares = np.array([[0.5, 0.25, 0.25], [1, 0, 0], [0, 0, 0]], np.float32)
    places = np.arange(3), np.array([-1, 0, 1]), np.array([1_772_525_700_250, 0, 2**53])
    predictions = Predictions(texts, [source] * 3, *places, [*texts[:2], None], shares, texts, np.arange(3) == 0)
    values = dump_predictions(predictions, texts)
    found = [(p["id"], p["label"], p["model"], p["probabilities"], p["offset"]) for p in map(orjson.loads, values)]
    assert found == [
        (texts[0], texts[0], texts[0], dict(zip(texts, [0.5, 0.25, 0.25], strict=True)), 0),
        (texts[1], texts[1], texts[1], {texts[0]: 1}, 1),
        (texts[2], None, None, {}, 2),
    ]
    assert [(p["time"], p.get("item")) for p in map(orjson.loads, values)] == [
        ("2026-03-03T08:15:00.250000Z", None),
        (None, 0),
        ("9999-01-01T00:00:00Z", 1),
    ]
    assert dump_predictions(Predictions(*(column[:1] for column in predictions)), texts) == values[:1]
