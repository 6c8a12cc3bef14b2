"""Raw time series with a rare class: collstream against one retrained LightGBM on hand-made history features.

python benchmarks/series.py --data FOLDER [--lightgbm SCORES.json] [--ablate]

FOLDER holds CSV files in time order, with the columns device, time (in seconds) and label, and `delays.json`, which
has each file's seconds from a record to its label.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from fleets import ABLATIONS, LABEL_RATES, MODELS, read_fleet
from papers_tables import show
from series_runs import Series, average_precision, chances, timed_labels

from collstream.learning.models.registry import BOOSTED_MODELS

SERIES_ABLATIONS = {
    "history": {"history": False},
    "boosted trees": {"pool": tuple(model for model in (*MODELS, "peer") if model not in BOOSTED_MODELS)},
    "fleet:anomaly": ABLATIONS["fleet:anomaly"],
}


def read_series(folder: Path) -> Iterator[tuple[str, Series]]:
    delays = json.loads((folder / "delays.json").read_text())
    for path in sorted(folder.glob("*.csv*")):
        name, rows = path.name.partition(".")[0], read_fleet(path)
        yield name, Series(rows, [row.features.pop("time") for row in rows], delays[name])


def score(series: Series, rate: float, **settings: Any) -> float:
    return average_precision(series, chances(series, timed_labels(series, rate), **settings))


def against_lightgbm(folder: Path, rates: list[float], kept: Path | None) -> None:
    from series_lightgbm import score_lightgbm

    theirs, lines = json.loads(kept.read_text()) if kept and kept.exists() else {}, []
    for name, series in read_series(folder):
        for rate in rates:
            if str(rate) not in theirs.setdefault(name, {}):
                theirs[name][str(rate)] = score_lightgbm(series, timed_labels(series, rate))
                if kept:
                    kept.write_text(json.dumps(theirs, indent=1))
            ours, (best, recipe) = score(series, rate), max((s, r) for r, s in theirs[name][str(rate)].items())
            lines.append([name, f"{rate:.0%}", ours, f"{best:.2f} {recipe}", ours - best])
    lines.append(["mean", "", "", "", fmean(line[-1] for line in lines)])
    show("Average precision of the rare class", ["fleet", "labels", "collstream", "LightGBM", "lead"], lines)


def ablate(folder: Path, rates: list[float]) -> None:
    cases = [(f"{name}, {rate:.0%}", series, rate) for name, series in read_series(folder) for rate in rates]
    whole, lines = [score(series, rate) for _, series, rate in cases], []
    for part, settings in SERIES_ABLATIONS.items():
        lost = {
            name: all_ - score(series, rate, **settings)
            for all_, (name, series, rate) in zip(whole, cases, strict=True)
        }
        worst = max(lost, key=lost.__getitem__)
        lines.append([part, fmean(lost.values()), f"{lost[worst]:.2f} on {worst}"])
    show("Points of average precision lost without each part", ["without", "mean", "at most"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--label-rates", type=float, nargs="+", default=list(LABEL_RATES))
    parser.add_argument("--lightgbm", type=Path, help="keeps LightGBM's scores between runs")
    parser.add_argument("--ablate", action="store_true", help="score collstream without each of its parts instead")
    args = parser.parse_args()
    if args.ablate:
        ablate(args.data, args.label_rates)
    else:
        against_lightgbm(args.data, args.label_rates, args.lightgbm)


if __name__ == "__main__":
    main()
