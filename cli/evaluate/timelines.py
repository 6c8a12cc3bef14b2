"""The report's timelines: a few devices' probabilities, with their incidents and alarms."""

import itertools
from collections.abc import Container, Iterator, Sequence

import orjson

from ...library.evaluation.incidents import Example, IncidentScores
from ...library.evaluation.ledger import Ledger
from ...library.evaluation.scores import OURS
from ...serializers.alarms import time_text
from .markup import Markup, tag
from .sheets import short

_TITLES = {"caught": "an incident that was caught", "missed": "an incident that was missed", "false": "a false alarm"}
_MAX_TIMELINES, _RECORDS_EACH_SIDE = 4, 120
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM, _BAR_HEIGHT = 520, 124, 36, 516, 8, 92, 6


def timelines(scores: IncidentScores, ledger: Ledger, classes: Container[str]) -> list[Markup]:
    figures = [_timeline(kind, example, ledger, classes) for kind, example in _choose(scores)]
    keys = ("probability", "series-0"), ("labelled as such", "incident"), ("alarm open", "alarm")
    legend = tag("ul", (tag("li", name, class_=style) for name, style in keys), class_="legend")
    return [tag("div", figures, class_="timelines"), legend] if figures else []


def _choose(scores: IncidentScores) -> list[tuple[str, Example]]:
    """Each kind in turn, the latest first, since the earliest show only a fleet that had yet to learn."""
    kinds = [[(kind, each) for each in scores.examples.get(kind, ())] for kind in _TITLES]
    turns = itertools.zip_longest(*(sorted(some, key=lambda pair: -pair[1].number) for some in kinds))
    by_device = dict[str, tuple[str, Example]]()
    for kind, example in filter(None, itertools.chain.from_iterable(turns)):
        by_device.setdefault(example.device, (kind, example))
    return list(by_device.values())[:_MAX_TIMELINES]


def _timeline(kind: str, example: Example, ledger: Ledger, classes: Container[str]) -> Markup:
    numbers, times_ms, truths, guesses = zip(*ledger.around(*example, _RECORDS_EACH_SIDE), strict=True)
    step, stretches = (_RIGHT - _LEFT) / len(numbers), ledger.alarm_stretches(example.device)

    def bars(flags: Sequence[bool], style: str, top: float, height: float) -> Iterator[Markup]:
        for flag, run in itertools.groupby(range(len(flags)), flags.__getitem__):
            if flag and (places := list(run)):
                yield tag(
                    "rect", x=_LEFT + places[0] * step, y=top, width=len(places) * step, height=height, class_=style
                )

    chances = (sum(p for name, p in orjson.loads(each)[OURS][1].items() if name in classes) for each in guesses)
    points = (f"{_LEFT + (at + 0.5) * step:.1f},{_BOTTOM - p * (_BOTTOM - _TOP):.1f}" for at, p in enumerate(chances))
    near = [(start, end) for start, end in stretches if start <= numbers[-1] and end >= numbers[0]]
    ends = [(time_text(times_ms[at]) or f"message {numbers[at] + 1:,}").replace("T", " ")[:19] for at in (0, -1)]
    marks = [
        *bars([truth is not None and truth in classes for truth in truths], "incident", _TOP, _BOTTOM - _TOP),
        *bars([any(start <= n <= end for start, end in near) for n in numbers], "alarm", _BOTTOM + 3, _BAR_HEIGHT),
        *(tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, class_="grid") for y in (_TOP, _BOTTOM)),
        *(tag("text", text, x=_LEFT - 5, y=y + 4, text_anchor="end") for text, y in (("100%", _TOP), ("0%", _BOTTOM))),
        tag("text", ends[0], x=_LEFT, y=_HEIGHT - 8),
        tag("text", ends[1], x=_RIGHT, y=_HEIGHT - 8, text_anchor="end"),
        tag("polyline", points=" ".join(points), class_="series-0"),
    ]
    title = f"{short(example.device)}: {_TITLES[kind]}"
    chart = tag("svg", marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    reasons = _reasons(example, ledger) if kind != "missed" else ()
    return tag("figure", tag("figcaption", title), chart, (tag("p", text) for text in reasons))


def _reasons(example: Example, ledger: Ledger) -> list[str]:
    """Of the first alarm that had not closed by then or, failing that, the last."""
    messages = ledger.alarms(example.device)
    later = (message for at, message in messages if at >= example.number)
    return [reason["text"] for reason in next(later, messages[-1][1])["reasons"]]
