"""Reproduces the tables of the Coll-Stream and IUSDS papers. docs/papers.md has the method and the results."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

import papers_iusds
from papers_collstream import accuracy, show_lengths, show_tables
from papers_plots import plot
from papers_runs import LENGTHS, PUBLISHED, run_length, run_tables
from papers_streams import FILES, GENERATED, NAMES
from rich.console import Console
from rich.progress import track

from collstream import CollstreamError


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, metavar="FOLDER", help="holds text/ and uci/; without it, generated sets only"
    )
    parser.add_argument("--json", action="store_true", help="end with the headline figures, as one line of JSON")
    parser.add_argument("--only", choices=("coll-stream", "iusds"), help="one of the two papers")
    parser.add_argument("--seeds", type=int, default=10, help="repeats of each table (default: 10)")
    parser.add_argument("--most-records", type=int, default=250_000, help="section 5.9's longest stream, up to 500000")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 4), help="processes for Coll-Stream")
    parser.add_argument("--plot", type=Path, default=Path("build/drift.png"), help="(default: build/drift.png)")
    args = parser.parse_args()
    if min(args.seeds, args.jobs) < 1:
        parser.error("--seeds and --jobs must be at least 1")
    if args.only == "iusds" and not args.data:
        parser.error("the IUSDS tables need --data")
    needed = [] if args.only == "coll-stream" else ["uci"]
    if args.only != "iusds":
        needed += [f"text/{file.format(half)}" for file in FILES.values() for half in ("train", "test")]
    if args.data and (missing := [name for name in needed if not (args.data / name).exists()]):
        parser.error(f"{args.data} has no {', '.join(missing)}; docs/papers.md says where to get the data")
    return args


def start_coll_stream(args: argparse.Namespace, processes: Executor) -> Callable[[], dict[str, float]]:
    """Returns what waits for the runs and prints their tables."""
    # The longest go first, so that no process is left to finish alone.
    lengths = {n: processes.submit(run_length, n) for n in reversed(LENGTHS) if n <= args.most_records}
    tables = {
        name: [processes.submit(run_tables, name, seed, args.data) for seed in range(args.seeds)]
        for name in (NAMES if args.data else GENERATED)
    }

    def finish() -> dict[str, float]:
        jobs = [*lengths.values(), *(job for seeds in tables.values() for job in seeds)]
        for job in track(jobs, "Coll-Stream", console=Console(stderr=True), transient=True):
            job.result()
        found = {name: [job.result() for job in seeds] for name, seeds in tables.items()}
        print(f"\n## Coll-Stream\n\nAccuracy in percent over {args.seeds} seeds, with the paper's in brackets.")
        show_tables(found)
        if lengths:
            show_lengths({records: job.result() for records, job in reversed(lengths.items())})
        plot(found, args.plot)
        print(f"\nAccuracy through each drift is plotted in {args.plot}.")
        return {name: round(accuracy(seeds, PUBLISHED), 3) for name, seeds in found.items()}

    return finish


def main() -> None:
    args, figures = arguments(), {}
    processes = ProcessPoolExecutor(args.jobs)
    try:
        finish = start_coll_stream(args, processes) if args.only != "iusds" else None
        if args.data and args.only != "coll-stream":
            figures["iusds"] = papers_iusds.run(args.data / "uci", args.seeds)
        if finish:
            figures = {"coll_stream": finish()} | figures
    except (CollstreamError, OSError) as error:
        sys.exit(str(error))
    finally:
        processes.shutdown(cancel_futures=True)
    if args.json:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
