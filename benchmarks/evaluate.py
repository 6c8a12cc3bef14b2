"""`collstream evaluate`, baselines included, beside River's adaptive random forest on the same table.

Each runs in a process of its own, start-up included. CPU time covers the baselines' process too;
peak memory is that of the larger process. Without a table, one is generated.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from load import Load

from collstream.library.files import read_table
from collstream.library.files.records import read_records

_EVALUATE = (sys.executable, "-P", "-m", "collstream", "evaluate", "--json", "--objective", "accuracy")
_DEVICES, _BLOCK_ROWS = 100, 1000


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    output: bytes


def measure(*command: str | Path) -> Run:
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
        if status:
            sys.exit(f"{command} failed")
        output.seek(0)
        peak_megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Run(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_megabytes, output.read())


def generate(folder: Path, rows: int) -> Path:
    load, path = Load(_DEVICES, label_share=0), folder / f"{rows}.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        for first in range(0, rows, _BLOCK_ROWS):
            for row, (key, value) in enumerate(load.take(min(_BLOCK_ROWS, rows - first)), first):
                features = json.loads(value)["features"]
                if row == 0:
                    writer.writerow(["device", *features, "label"])
                writer.writerow([key.decode(), *features.values(), "fault" if load.faulty[row] else "ok"])
    return path


def river_accuracy(path: Path) -> float:
    """One forest with River's defaults, tested and then trained on each row. The device is a feature."""
    from river.forest import ARFClassifier

    table, outcomes = read_table(path), list[bool]()
    columns = [table.columns[place] for place in table.features]
    forest = ARFClassifier(nominal_attributes=["device", *(each.name for each in columns if not each.numeric)], seed=0)
    for record in read_records(table, [each.name for each in columns]):
        answer = forest.predict_one(features := record.features | {"device": record.key})
        if record.label is not None:
            outcomes.append(answer == record.label)
            forest.learn_one(features, record.label)
    return sum(outcomes) / len(outcomes)


def compare(path: Path) -> None:
    ours, river = measure(*_EVALUATE, path), measure(sys.executable, __file__, "--only-river", path)
    accuracies = json.loads(ours.output)["scores"]["collstream"]["accuracy"], float(river.output)
    print("| | seconds | CPU seconds | peak memory, MB | accuracy, % |\n|---|---|---|---|---|")
    for name, run, accuracy in zip(("collstream evaluate", "River's forest"), (ours, river), accuracies, strict=True):
        print(
            f"| {name} | {run.seconds:.1f} | {run.cpu_seconds:.1f} | {run.peak_megabytes:.0f} | {100 * accuracy:.1f} |"
        )
    print(f"{river.seconds / ours.seconds:.1f} times as fast; by CPU time, {river.cpu_seconds / ours.cpu_seconds:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, nargs="?")
    parser.add_argument("--rows", type=int, default=30_000, help="of the generated table")
    parser.add_argument("--memory", action="store_true", help="instead, show peak memory at 10 and 30 times the rows")
    parser.add_argument("--only-river", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.only_river:
        print(river_accuracy(args.table))
        return
    with tempfile.TemporaryDirectory() as name:
        measure(*_EVALUATE, generate(folder := Path(name), 3000))  # The first run ever compiles the kernels.
        if not args.memory:
            compare(args.table or generate(folder, args.rows))
            return
        for rows in (10 * args.rows, 30 * args.rows):
            run = measure(*_EVALUATE, "--label-rate", "0.1", "--label-delay", "1000", generate(folder, rows))
            print(f"{rows:,} rows: {run.peak_megabytes:.0f} MB, {run.cpu_seconds:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
