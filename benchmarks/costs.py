"""What each agent's stage costs, in CPU time and in bytes sent, with no broker.

Three fleets take turns, so that a change in the machine's speed meets them alike. They differ only in their labels,
which tells a label's cost from a record's.
"""

import argparse
import functools
import gc
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from load import Load

from collstream.pipeline.backtest import driver
from collstream.pipeline.backtest.warm_up import compile_kernels
from collstream.pipeline.stages import devices, iusds, router, trainer

METERED = {
    "router": (router.Router, ["route"]),
    "devices": (devices.DevicesStage, ["process", "publish"]),
    "iusds": (iusds.IusdsStage, ["process", "publish"]),
    "trainer": (trainer.TrainerStage, ["process", "publish"]),
}
_TURN_RECORDS = 20_000
spent = Counter[str]()  # Microseconds by agent, and bytes by topic.


def meter(agent: str, call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def metered(*arguments: Any) -> Any:
        start = time.process_time_ns()
        outputs = call(*arguments)
        spent[agent] += (time.process_time_ns() - start) // 1000
        for output in outputs if isinstance(outputs, list) else ():
            spent[output.topic] += sum(map(len, filter(None, output.values)))
        return outputs

    return metered


def take_turn(stages: driver.Driver, load: Load) -> Counter[str]:
    spent.clear()
    stages.counters.clear()
    stages.send([driver.Incoming(*message) for message in load.take(_TURN_RECORDS)])
    return spent + Counter(labels=stages.counters["labels_total",], sampled=stages.counters["examples_total", "sent"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=10, help=f"of {_TURN_RECORDS:,} records, after as many unmetered")
    turns = parser.parse_args().turns
    compile_kernels()
    gc.disable()  # A worker rarely collects.
    for agent, (stage, methods) in METERED.items():
        for method in methods:
            setattr(stage, method, meter(agent, getattr(stage, method)))
    due = trainer.TrainerStage.due
    trainer.TrainerStage.due = lambda stage: (job := due(stage)) and meter("training a forest", job)
    records = turns * _TURN_RECORDS
    loads = [Load(10_000, share, most_delay_records=delay) for share, delay in ((0.1, 0), (0.5, 0), (0.1, records))]
    fleets = [(driver.Driver(lag_records=_TURN_RECORDS), load) for load in loads]
    metered = [[take_turn(*fleet) for fleet in fleets] for _ in range(2 * turns)][turns:]
    few, many, scattered = (sum(fleet, Counter()) for fleet in zip(*metered, strict=True))

    for agent in ("router", "devices"):
        record, label = np.linalg.solve(
            [[records, few["labels"]], [records, many["labels"]]], [few[agent], many[agent]]
        )
        stray = (scattered[agent] - records * record) / scattered["labels"]
        print(f"{agent}: {record:.1f} µs a record, {label:.1f} a label, and {stray:.1f} a label in no order")
    for agent in ("iusds", "trainer", "training a forest"):
        print(f"{agent}: {many[agent] / many['sampled']:.1f} µs a sampled label")
    for topic in ("by-device", "predictions", "examples", "training", "models"):
        print(f"{topic}: {few[topic] / records:.1f} bytes a record, with a tenth labelled")


if __name__ == "__main__":
    main()
