"""Two sides' answers to the same records, scored against the truth of every record, labelled or not."""

from collections import Counter, OrderedDict, deque
from typing import Any, NamedTuple

WINDOW_SECONDS = 15
_MAX_UNANSWERED, _MAX_HISTORY_SECONDS = 100_000, 240
SHOWN_ALARMS = 3


class Score(NamedTuple):
    balanced: float
    accuracy: float
    found: float  # The share of faults that were answered as such.
    false_positives: float  # The share of the others that were.


class Scoreboard:
    def __init__(self) -> None:
        self.answered, self.dead_letters = 0, 0
        self.history: deque[tuple[Score, Score]] = deque(maxlen=_MAX_HISTORY_SECONDS)  # Together, and alone.
        self.alarms, self.alarmed = 0, set[str]()  # Those opened in this run, and the devices where they still are.
        self.latest_alarms: deque[dict[str, Any]] = deque(maxlen=SHOWN_ALARMS)
        self._unanswered: OrderedDict[str, tuple[str, str | None]] = OrderedDict()
        self._seconds: deque[Counter[tuple[Any, ...]]] = deque([Counter()], maxlen=WINDOW_SECONDS)

    def expect(self, id_: str, truth: str, alone: str | None) -> None:
        self._unanswered[id_] = truth, alone
        if len(self._unanswered) > _MAX_UNANSWERED:
            self._unanswered.popitem(last=False)

    def receive(self, prediction: dict[str, Any]) -> None:
        """Both sides are scored when the workers' answer comes. A repeated or foreign one counts for nothing."""
        if (expected := self._unanswered.pop(prediction["id"], None)) is None:
            return
        (truth, alone), second = expected, self._seconds[-1]
        self.answered += 1
        if prediction["label"] is None or alone is None:  # One side has not seen its first label.
            return
        second["together", truth, prediction["label"] == truth] += 1
        second["alone", truth, alone == truth] += 1
        second["model", prediction["model"].partition(":")[0]] += 1

    def receive_alarm(self, alarm: dict[str, Any]) -> None:
        if alarm["state"] == "open":
            self.alarms += 1
            self.alarmed.add(alarm["device"])
            self.latest_alarms.appendleft(alarm)
        else:
            self.alarmed.discard(alarm["device"])

    def close_second(self) -> None:
        counts = self._window()
        if (together := _score(counts, "together")) and (alone := _score(counts, "alone")):
            self.history.append((together, alone))
        self._seconds.append(Counter())

    def recent_models(self) -> Counter[str]:
        """Recent answers, by the kind of model that led them."""
        return Counter({key[1]: count for key, count in self._window().items() if key[0] == "model"})

    @property
    def unanswered(self) -> int:
        return len(self._unanswered)

    def _window(self) -> Counter[tuple[Any, ...]]:
        return sum(self._seconds, Counter())


def _score(counts: Counter[tuple[Any, ...]], side: str) -> Score | None:
    found, missed, calm, alarmed = (counts[side, truth, right] for truth in ("fault", "ok") for right in (True, False))
    faults, others = found + missed, calm + alarmed
    if not (faults and others):
        return None
    return Score(
        (found / faults + calm / others) / 2, (found + calm) / (faults + others), found / faults, alarmed / others
    )
