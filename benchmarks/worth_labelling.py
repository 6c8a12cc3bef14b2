"""Whether labelling the records that the console asks for beats labelling as many at random.

python benchmarks/worth_labelling.py FOLDER... [--seeds 3] [--rivals]

Each table in the folders is a fleet. Some of its labels come by themselves, at random. After each round of records,
someone labels as many more of that round's, as a queue has chosen them.
"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import orjson
from fleets_promises import FIRST_UNTUNED_SEED
from fleets_runs import Answer, Row, balanced_accuracy, given
from papers_tables import show
from sklearn.metrics import average_precision_score

from collstream.library.files import FileOptions, read_table
from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.devices.label_queue import rank
from collstream.pipeline.options import JoinOptions, Options

ROUND_RECORDS, RANDOM_LABELS, QUEUED_LABELS, BINS = 200, 4, 4, 10
FIGURES = "balanced accuracy", "average precision", "log loss", "calibration error", "rare share, said over true"

# From a record's probabilities, the counts of the labels so far and a random number, its rank. The lowest is labelled.
Queue = Callable[[dict[str, float], Counter[str], float], float]


def margin(scores: list[float]) -> float:
    first, second, *_ = *sorted(scores, reverse=True), 0, 0
    return (first - second) / (sum(scores) or 1)


def at_the_boundary(shares: dict[str, float], counts: Counter[str], _: float) -> float:
    """The default objective answers with the class that is likeliest for its rarity."""
    return margin([share / (counts[name] + 1) for name, share in shares.items()])


QUEUES: dict[str, Queue] = {
    "random": lambda _shares, _counts, draw: draw,
    "the console's: drawn in proportion to doubt": lambda shares, _, draw: rank(shares.values(), draw),
}
RIVALS: dict[str, Queue] = {
    "least sure": lambda shares, _counts, _draw: margin([*shares.values()]),
    "nearest the balanced boundary": at_the_boundary,
}


def read_fleet(path: Path) -> tuple[list[Row], list[int]]:
    """Its rows, and their times if it has a column `time`."""
    table = read_table(path, None)
    if table.place_of("time") is not None:
        table = read_table(path, FileOptions(time="time"))
    label, names, rows, times_ms = table.need_label(), [(at, table.columns[at].name) for at in table.features], [], []
    for cells in (row.cells for row in table.rows()):
        features = {name: cells[place] for place, name in names if cells[place] is not None}
        rows.append(Row("" if table.device is None else str(cells[table.device]), features, str(cells[label])))
        times_ms.append(0 if table.time is None else table.read_time_ms(cells[table.time], "time"))
    return rows, times_ms


def run(rows: list[Row], times_ms: list[int], queue: Queue, seed: int) -> list[Answer]:
    driver = Driver(Options(join=JoinOptions(wait_seconds=3e8)), 2, ROUND_RECORDS)
    chance, counts, answers = random.Random(seed), Counter[str](), list[Answer]()

    def message(number: int, body: dict[str, object], at: int) -> Incoming:
        return Incoming(rows[number].device.encode(), orjson.dumps({"id": number} | body), times_ms[at])

    for start in range(0, len(rows), ROUND_RECORDS):
        numbers = list(range(start, min(start + ROUND_RECORDS, len(rows))))
        results = driver.send([message(n, {"features": rows[n].features}, n) for n in numbers])
        answers += [orjson.loads(value) for _, value in results.predictions]
        chance.shuffle(numbers)  # Every queue gets the same random labels, and breaks its ties at random.
        ranks = {n: queue(answers[n]["probabilities"], counts, chance.random()) for n in numbers[RANDOM_LABELS:]}
        chosen = sorted(numbers[:RANDOM_LABELS] + sorted(ranks, key=ranks.__getitem__)[:QUEUED_LABELS])
        counts.update(rows[n].label for n in chosen)
        driver.send([message(n, {"label": rows[n].label}, max(numbers)) for n in chosen])
    return answers


def score(rows: list[Row], answers: list[Answer]) -> list[float]:
    """The FIGURES, after the first fifth. Average precision and calibration are of the rarest class."""
    rows, answers = rows[len(rows) // 5 :], answers[len(rows) // 5 :]
    rare = Counter(row.label for row in rows).most_common()[-1][0]
    said = np.array([answer["probabilities"].get(rare, 0) for answer in answers])
    true = np.array([row.label == rare for row in rows])
    right = (answer["probabilities"].get(row.label, 0) for row, answer in zip(rows, answers, strict=True))
    gaps = np.bincount(np.minimum(said * BINS, BINS - 1).astype(int), said - true)
    return [
        balanced_accuracy(rows, given(answers)),
        100 * average_precision_score(true, said),
        100 * fmean(-math.log(max(share, 1e-4)) for share in right),
        100 * np.abs(gaps).sum() / len(rows),
        said.mean() / true.mean(),
    ]


def fleets(folders: list[Path]) -> Iterator[tuple[str, list[Row], list[int]]]:
    for path in (path for folder in folders for path in sorted(folder.glob("*.csv*"))):
        yield path.name.partition(".")[0], *read_fleet(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rivals", action="store_true", help="also try two queues that the console does not use")
    args, results = parser.parse_args(), []
    queues = QUEUES | RIVALS if args.rivals else QUEUES
    seeds = range(FIRST_UNTUNED_SEED, FIRST_UNTUNED_SEED + args.seeds)
    for name, rows, times_ms in fleets(args.folders):
        runs = [[score(rows, run(rows, times_ms, q, seed)) for seed in seeds] for q in queues.values()]
        results.append(means := np.mean(runs, axis=1))
        show(name, ("queue", *FIGURES), ((queue, *row) for queue, row in zip(queues, means.tolist(), strict=True)))
    figures = np.array(results)  # [fleet, queue, figure]
    wins = ((figures - figures[:, :1]) * (1, 1, -1, -1, 0) > 0).sum(axis=0)
    table = [
        [
            queue,
            *(f"{figures[:, at, n].mean():.1f}" + f" ({wins[at, n]})" * (at > 0) for n in range(4)),
            "{1:.2f} ({0:.2f} to {2:.2f})".format(*np.quantile(figures[:, at, 4], (0, 0.5, 1))),
        ]
        for at, queue in enumerate(queues)
    ]
    show(f"Means over {len(figures)} fleets, with the number on which a queue beats random", ("queue", *FIGURES), table)


if __name__ == "__main__":
    main()
