"""Accuracy: what users can count on, on generated fleets; or with --data, tables of your own against River.

python benchmarks/fleets.py [--seeds 3]
python benchmarks/fleets.py --data FOLDER [--river SCORES.json] [--ablate]
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from fleets_hostile import CHANGES, MISCHIEF, hostile
from fleets_promises import FIRST_UNTUNED_SEED, PROMISES
from fleets_runs import Backtest, Event, Row, accuracy, balanced_accuracy, given, late_labels, likeliest
from papers_tables import show

from collstream.learning.models.registry import model_names
from collstream.library.files import read_table

LABEL_RATES, MAX_DELAY_ROWS = (1.0, 0.1), 300
OBJECTIVES = ("accuracy", "balanced")
MODELS = model_names()
ABLATIONS = {
    model: {"pool": tuple(other for other in (*MODELS, "peer") if other != model)}
    for model in (*MODELS, "peer")
    if model != "own:linear"
} | {
    "own:linear and peer": {"pool": tuple(model for model in MODELS if model != "own:linear")},
    "all but the device's own": {"pool": ("own",)},
    "all but the published method": {"method": "published"},
}


def read_fleet(path: Path) -> list[Row]:
    table = read_table(path, None)
    label, names = table.need_label(), {place: table.columns[place].name for place in table.features}
    return [
        Row(
            "" if table.device is None else str(row.cells[table.device]),
            {name: row.cells[place] for place, name in names.items() if row.cells[place] is not None},
            str(row.cells[label]),
        )
        for row in table.rows()
    ]


def score(rows: list[Row], events: list[Event], **settings: object) -> dict[str, float]:
    """With a deployment's partitions, and the lag of `collstream evaluate`."""
    answers = Backtest(8, 100, **settings).replay(rows, events)
    return {"accuracy": accuracy(rows, likeliest(answers)), "balanced": balanced_accuracy(rows, given(answers))}


def cases(folder: Path, rates: list[float]) -> list[tuple[str, float, list[Row], list[Event]]]:
    fleets = {path.name.partition(".")[0]: read_fleet(path) for path in sorted(folder.glob("*.csv*"))}
    return [
        (name, rate, rows, list(late_labels(len(rows), rate, min(MAX_DELAY_ROWS, len(rows) // 50))))
        for name, rows in fleets.items()
        for rate in rates
    ]


def against_river(folder: Path, rates: list[float], kept: Path | None) -> None:
    from fleets_river import score_river  # River is slow to import, and the other tables do without it.

    river, lines = json.loads(kept.read_text()) if kept and kept.exists() else {}, []
    for name, rate, rows, events in cases(folder, rates):
        if str(rate) not in river.setdefault(name, {}):
            river[name][str(rate)] = score_river(rows, events)
            if kept:
                kept.write_text(json.dumps(river, indent=1))
        line, ours = [name, f"{rate:.0%}"], score(rows, events)
        for objective in OBJECTIVES:
            best, model = max((scores[objective], model) for model, scores in river[name][str(rate)].items())
            line += [ours[objective], f"{best:.2f} {model}", ours[objective] - best]
        lines.append(line)
    lines.append(["mean", "", "", "", fmean(line[4] for line in lines), "", "", fmean(line[7] for line in lines)])
    show("Against River", ["fleet", "labels", "accuracy", "River", "lead", "balanced", "River", "lead"], lines)


def ablate(folder: Path, rates: list[float]) -> None:
    found = cases(folder, rates)
    whole, lines = [score(rows, events) for _, _, rows, events in found], []
    for part, settings in ABLATIONS.items():
        without = [score(rows, events, **settings) for _, _, rows, events in found]
        lost = [[a[objective] - b[objective] for a, b in zip(whole, without, strict=True)] for objective in OBJECTIVES]
        most, (name, rate, *_) = max(zip(lost[1], found, strict=True), key=lambda pair: pair[0])
        lines.append([part, fmean(lost[0]), fmean(lost[1]), f"{most:.2f} on {name}, {rate:.0%}"])
    show("Points lost without each part", ["without", "accuracy", "balanced", "balanced, at most"], lines)


def promises(seeds: range) -> None:
    lines = []
    for promise in PROMISES:
        runs = [promise(seed) for seed in seeds]
        lines += [[promise.__name__, name, *_summary([run[name] for run in runs])] for name in runs[0]]
    lines += [["hostile", case, *_summary([hostile(seed, case) for seed in seeds])] for case in MISCHIEF | CHANGES]
    show("Generated fleets", ["promise", "figure", "mean", "least", "most"], lines)


def _summary(figures: list[float]) -> list[float]:
    return [fmean(figures), min(figures), max(figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", type=Path, help="a folder of CSV files with the columns device and label")
    parser.add_argument("--label-rates", type=float, nargs="+", default=list(LABEL_RATES))
    parser.add_argument("--river", type=Path, help="keeps River's scores between runs, since they take long")
    parser.add_argument("--ablate", action="store_true", help="score the pool without each of its parts instead")
    args = parser.parse_args()
    if not args.data:
        promises(range(FIRST_UNTUNED_SEED, FIRST_UNTUNED_SEED + args.seeds))
    elif args.ablate:
        ablate(args.data, args.label_rates)
    else:
        against_river(args.data, args.label_rates, args.river)


if __name__ == "__main__":
    main()
