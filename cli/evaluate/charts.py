"""The report's charts, as inline SVG."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...library.evaluation.baselines import ALONE, LIGHTGBM, POOLED, WITHOUT_HISTORY
from ...library.evaluation.ranking import Ranking
from ...library.evaluation.scores import LAST, MAJORITY, OURS, Odds, Period
from .markup import Markup, tag
from .sheets import percent

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 520, 270, 44, 500, 10, 226
_MAX_TICKS, _CURVE_POINTS = 6, 200
_CONTENDERS = OURS, ALONE, POOLED, LAST, MAJORITY, WITHOUT_HISTORY, LIGHTGBM
_STYLES = {name: f"series-{place}" for place, name in enumerate(_CONTENDERS)}
_USER_STYLE = "series-user"


class _Plot:
    """Two axes. Shares are drawn as percentages."""

    def __init__(self, x_span: tuple[float, float], y_span: tuple[float, float]) -> None:
        self._x_span, self._y_span = x_span, y_span

    def x(self, value: float) -> float:
        return float(np.interp(value, self._x_span, (_LEFT, _RIGHT)))

    def y(self, value: float) -> float:
        return float(np.interp(value, self._y_span, (_BOTTOM, _TOP)))

    def line(self, points: Sequence[tuple[float, float]], style: str, about: str) -> Markup:
        path = " ".join(f"{self.x(x):.1f},{self.y(y):.1f}" for x, y in points)
        return tag("polyline", tag("title", about), points=path, class_=style)

    def dot(self, x: float, y: float, radius: float, style: str, about: str) -> Markup:
        return tag("circle", tag("title", about), cx=self.x(x), cy=self.y(y), r=radius, class_=style)

    def draw(self, about: str, x_name: str, x_unit: str, y_unit: str, marks: Sequence[Markup]) -> Markup:
        axes = [tag("text", x_name, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 6, text_anchor="middle")]
        for tick in _ticks(*self._y_span):
            axes.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=self.y(tick), y2=self.y(tick), class_="grid"))
            axes.append(tag("text", f"{tick:,}{y_unit}", x=_LEFT - 6, y=self.y(tick) + 4, text_anchor="end"))
        for tick in _ticks(*self._x_span):
            axes.append(tag("text", f"{tick:,}{x_unit}", x=self.x(tick), y=_BOTTOM + 18, text_anchor="middle"))
        return tag("svg", axes, marks, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=about)


def time_chart(about: str, periods: Sequence[Period], shares: Callable[[Period], dict[str, float]]) -> list[Markup]:
    lowest = min(share for period in periods for share in shares(period).values())
    plot, marks, keys = _Plot((0, periods[-1].end), (min(int(10 * lowest) * 10, 90), 100)), [], []
    for name in shares(periods[0]):
        style, points = _STYLES.get(name, _USER_STYLE), [(each.end, 100 * shares(each)[name]) for each in periods]
        dots = [plot.dot(x, y, 2, style, f"{name}: {y:.1f}%") for x, y in points]
        marks = [plot.line(points, style, name), *dots, *marks]  # Ours comes first, and is drawn on top.
        keys.append(tag("li", name, class_=style))
    return [plot.draw(about, "scored records", "", "%", marks), tag("ul", keys, class_="legend")]


def precision_recall_chart(about: str, rankings: dict[str, Ranking]) -> list[Markup]:
    """The two naive baselines give no probabilities, and so have no curve."""
    plot, marks, keys = _Plot((0, 100), (0, 100)), [], []
    for name, ranking in rankings.items():
        if name not in (LAST, MAJORITY) and (average := ranking.average_precision()) is not None:
            recalls, precisions = ranking.curve()
            wanted = np.linspace(0, 1, _CURVE_POINTS + 1)[1:]
            points = zip(100 * wanted, 100 * precisions[np.searchsorted(recalls, wanted)], strict=True)
            marks.insert(0, plot.line(list(points), _STYLES.get(name, _USER_STYLE), name))
            keys.append(tag("li", f"{name}, {percent(average)}", class_=_STYLES.get(name, _USER_STYLE)))
    return [plot.draw(about, "recall", "%", "%", marks), tag("ul", keys, class_="legend")]


def calibration_chart(odds: Odds) -> Markup:
    plot, bins = _Plot((0, 100), (0, 100)), odds.calibration()
    marks, most = [plot.line([(0, 0), (100, 100)], "ideal", "perfectly calibrated")], max(each.records for each in bins)
    for promised, happened, records in bins:
        about = f"{records:,} records given {percent(promised)}% on average; {percent(happened)}% turned out so"
        marks.append(plot.dot(100 * promised, 100 * happened, 2.5 + 7 * (records / most) ** 0.5, "series-0", about))
    return plot.draw(f"Calibration of {odds.name}", "probability given", "%", "%", marks)


def gains_chart(devices_by_gain: dict[int, int]) -> Markup:
    """A histogram of devices by their gain in whole points."""
    low, high = min(min(devices_by_gain), -5) - 1, max(max(devices_by_gain), 5) + 1
    plot, bars = _Plot((low, high), (0, max(devices_by_gain.values()))), []
    for gain, count in devices_by_gain.items():
        left, top = plot.x(gain - 0.45), plot.y(count)
        box = {"x": left, "y": top, "width": plot.x(gain + 0.45) - left, "height": _BOTTOM - top}
        style = "gain" if gain > 0 else "loss" if gain < 0 else "even"
        bars.append(tag("rect", tag("title", f"{gain:+} points: {count:,}"), class_=style, **box))
    return plot.draw("Devices by their gain", "points gained over learning alone", "", "", bars)


def _ticks(low: float, high: float) -> Iterator[int]:
    steps = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step <= _MAX_TICKS)
    return iter(range(-int(-low // step) * step, int(high) + 1, step))
