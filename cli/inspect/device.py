"""One device: its models, its history, and its region table as a heat map."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from ...learning.device.explain import Explanation, Region
from ...serializers.activity import RECENT_LABELS
from ..display import printable
from ..terminal import columns

_MAX_REGIONS, _MAX_NAME_COLUMNS = 150, 44
# From worst to best. Orange to blue reads without telling red from green.
_HEAT = ("#d7601c", "#f1a163", "#fbdcc0", "#dfe9f1", "#a3c8e2", "#5ba3d0")


def report(summary: dict[str, Any], explanation: Explanation, terminal_columns: int) -> Iterator[RenderableType]:
    facts = f": {summary['records']:,} records and {summary['labels']:,} labels; last record {summary['last_record']}"
    yield Text.assemble((printable(summary["device"]), "bold"), facts)
    if summary["labels"]:
        scored = min(summary["labels"], RECENT_LABELS)
        yield f"Accuracy: {summary['recent_accuracy']:.1%} of its last {scored} labelled answers"
        yield "Window: " + ", ".join(f"{count} {printable(label)}" for label, count in explanation.window.items())
    yield Text("Drift: flagged", "bold yellow") if explanation.drift else "Drift: not flagged"
    if not explanation.models:
        yield "\nIt has no model yet: neither it nor the fleet has learned a label."
        return
    table = columns(">#", "model", ">score", ">weight", "")
    for number, (name, weight, score) in enumerate(explanation.models, 1):
        figures = "-" if score is None else f"{100 * score:.1f}", f"{weight:.0%}", "█" * round(30 * weight)
        table.add_row(str(number), printable(name), *figures)
    yield from ("", table)
    if explanation.history:
        table = columns("number", ">last", ">recent", ">usual", ">spread")
        for feature, *values in explanation.history:
            table.add_row(printable(feature), *(f"{value:.5g}" for value in values))
        yield from ("", table)
    if explanation.importances:
        table = columns("what the fleet's trees rely on", ">share", "")
        for feature, _, share in explanation.importances:
            table.add_row(printable(feature), f"{share:.0%}", "█" * round(30 * share))
        yield from ("", table)
    if explanation.regions:
        yield "\nEach model's score in each region, out of 100, over the n labelled records there:"
        yield from _heat_map(explanation.regions, [model.weight for model in explanation.models], terminal_columns)


def _heat_map(regions: list[Region], weights: list[float], terminal_columns: int) -> Iterator[Text]:
    fullest = sorted(range(len(regions)), key=lambda place: -regions[place].records)[:_MAX_REGIONS]
    shown = [regions[place] for place in sorted(fullest)]
    names = [_name(region) for region in shown]
    width = min(_MAX_NAME_COLUMNS, max(len("region"), *(name.cell_len for name in names)))
    room = max(1, (terminal_columns - width - 6) // 4)  # A narrow terminal gets the models with the most weight.
    models = sorted(sorted(range(len(weights)), key=lambda model: -weights[model])[:room])
    # A few regions of one or two records would otherwise stretch the scale, and leave the rest one colour.
    scores = sorted(score for region in shown for score in region.scores)
    low, high = scores[len(scores) // 10], scores[-1]
    yield Text(f"{'region':{width}}    n " + "".join(f"{f'#{number + 1}':>4}" for number in models), "bold")
    for line, region in zip(names, shown, strict=True):
        line.truncate(width, overflow="ellipsis", pad=True)
        line.append(f" {region.records:4} ")
        for score in (region.scores[model] for model in models):
            shade = min(max(int(len(_HEAT) * (1 - (high - score) / max(high - low, 0.01))), 0), len(_HEAT) - 1)
            line.append(f"{100 * score:4.0f}", f"#000000 on {_HEAT[shade]}")
        yield line
    if len(regions) > len(shown):
        yield Text(f"… and {len(regions) - len(shown):,} regions with no more records than these; --json has them all.")


def _name(region: Region) -> Text:
    relation = {"number": "", "category": "= ", "word": "has "}[region.kind]
    return Text.assemble((printable(region.feature), "cyan"), f" {relation}{printable(region.value)}")
