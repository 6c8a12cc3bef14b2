"""A small generated table, for the commands that read files."""

import csv
import random

HEADER = ("device", "heat", "load", "label")


def pump_rows(count, devices=tuple(f"p{number}" for number in range(20)), classes=("ok", "fault")):
    """A pump is faulty when it is hot, which is a fifth of the time."""
    rng = random.Random(0)
    for _ in range(count):
        heat = round(rng.random(), 4)
        yield rng.choice(devices), heat, round(rng.random(), 4), classes[heat > 0.8]


def write_table(path, rows, header=HEADER):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path
