"""Runs a fleet whose records have times through the backtest, and scores how well it ranks the rare class."""

import bisect
import random
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson
from fleets_runs import Event, Row
from sklearn.metrics import average_precision_score

from collstream.learning.options import LearningOptions
from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.options import JoinOptions, Layout, Options

UNSCORED_SHARE = 0.2


class Series(NamedTuple):
    rows: list[Row]
    seconds: list[float]
    delay_seconds: float

    @property
    def rare(self) -> str:
        counts = Counter(row.label for row in self.rows)
        return min(counts, key=counts.__getitem__)


def timed_labels(series: Series, rate: float) -> list[Event]:
    """Every record, and for a share of them a label just before the first record that is over the delay later."""
    draw, count = random.Random(0).random, len(series.rows)
    labelled = [number for number in range(count) if draw() < rate]
    labels = [(bisect.bisect_right(series.seconds, series.seconds[n] + series.delay_seconds), 0, n) for n in labelled]
    events = sorted([(number, 1, number) for number in range(count)] + [each for each in labels if each[0] < count])
    return [(not is_record, number) for _, is_record, number in events]


def chances(series: Series, events: Sequence[Event], partitions: int = 8, **settings: Any) -> list[float]:
    """The probability of the rare class that each record was given."""
    options = Options(LearningOptions(**settings), Layout(time_field="time"), JoinOptions(wait_seconds=365 * 86_400))
    messages = []
    for is_label, number in events:
        device, features, label = series.rows[number]
        body = {"label": label} if is_label else {"time": series.seconds[number], "features": features}
        messages.append(Incoming(device.encode(), orjson.dumps({"id": number} | body)))
    predictions, rare = Driver(options, partitions).send(messages).predictions, series.rare
    return [orjson.loads(value)["probabilities"].get(rare, 0.0) for _, value in predictions]


def average_precision(series: Series, scores: Sequence[float]) -> float:
    """In percent, after the first fifth of the records."""
    first, rare = int(UNSCORED_SHARE * len(scores)), series.rare
    return 100 * float(average_precision_score([row.label == rare for row in series.rows[first:]], scores[first:]))
