"""Alarms on raw time series, scored by incident, with only the class that raises them named.

python benchmarks/alarms.py --data FOLDER [--probability 0.25] [--keep FOLDER]

FOLDER is as for series.py.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from papers_tables import show
from series import read_series
from series_runs import Series, timed_labels

from collstream import evaluate

COLUMNS = "fleet", "incidents", "caught", "alarms", "false", "false a device-month", "records before the end"


def messages(series: Series, rate: float) -> Iterator[dict[str, Any]]:
    for is_label, number in timed_labels(series, rate):
        device, features, label = series.rows[number]
        body = {"label": label} if is_label else {"time": series.seconds[number], "features": features}
        yield {"device": device, "id": number} | body


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--probability", type=float, default=0.5, help="COLLSTREAM_ALARM_PROBABILITY")
    parser.add_argument("--keep", type=Path, help="a folder for each fleet's alarms")
    args, lines = parser.parse_args(), []
    for name, series in read_series(args.data):
        found = evaluate(
            messages(series, 1.0),
            alarms=args.keep and args.keep / f"{name}.jsonl",
            time_field="time",
            wait_seconds=365 * 86_400,
            alarm_on=series.rare,
            alarm_probability=args.probability,
            baselines=False,
        )["alarms"]
        counts = (str(found[key]) for key in ("incidents", "caught", "alarms", "false_alarms"))
        lead = found["median_records_before_end"]
        lines.append([name, *counts, found["false_alarms_per_device_month"], "" if lead is None else f"{lead:g}"])
    show(f"Alarms at a probability of {args.probability}", COLUMNS, lines)


if __name__ == "__main__":
    main()
