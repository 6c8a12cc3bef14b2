"""What each agent's stage costs, in CPU time and in bytes sent, with no broker."""

import argparse
import functools
import gc
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from load import Load

from collstream.pipeline import devices, driver, iusds, router, trainer
from collstream.pipeline.warm import compile_kernels

METERED = {
    "router": (router.Router, ["route"]),
    "devices": (devices.DevicesStage, ["process", "publish"]),
    "iusds": (iusds.IusdsStage, ["process", "publish"]),
    "trainer": (trainer.TrainerStage, ["process", "publish"]),
}
seconds, sizes = Counter[str](), Counter[str]()


def meter(agent: str, call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def metered(*arguments: Any) -> Any:
        start = time.process_time()
        outputs = call(*arguments)
        seconds[agent] += time.process_time() - start
        for output in outputs if isinstance(outputs, list) else ():
            sizes[output.topic] += sum(map(len, filter(None, output.values)))
        return outputs

    return metered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=300_000)
    records = parser.parse_args().records
    compile_kernels()
    gc.disable()  # A worker rarely collects.
    for agent, (stage, methods) in METERED.items():
        for method in methods:
            setattr(stage, method, meter(agent, getattr(stage, method)))
    due = trainer.TrainerStage.due
    trainer.TrainerStage.due = lambda stage: (job := due(stage)) and meter("trainer", job)
    for label_share in (0.1, 0.5):
        run, load = driver.Driver(lag_records=10_000), Load(10_000, label_share)
        for _ in range(2):  # The first round fills the windows and the shelf.
            for counter in (seconds, sizes, run.tally):
                counter.clear()
            for _ in range(records // 10_000):
                run.send([driver.Incoming(*message) for message in load.take(10_000)])
        labels, examples = run.tally["labels_total",], run.tally["examples_total", "sent"]
        print(f"\n{records:,} records, {labels:,} labels, {examples:,} of them sent to the fleet's models")
        for agent, spent in seconds.items():
            count, unit = (examples, "example") if agent in ("iusds", "trainer") else (records, "record")
            print(f"{agent:12}{spent / count * 1e6:8.2f} µs for each {unit}")
        for topic, size in sizes.items():
            print(f"{topic:12}{size / records:8.1f} bytes for each record, before compression")


if __name__ == "__main__":
    main()
