"""What a user can count on, each measured on a generated fleet. Figures are in percent unless named otherwise."""

from collections.abc import Sequence
from statistics import fmean

from fleets_generated import World, deal
from fleets_runs import Backtest, Event, accuracy, balanced_accuracy, given, late_labels, likeliest, recalls

Figures = dict[str, float]
FIRST_UNTUNED_SEED = 100  # The defaults were chosen with the first few seeds in view.


def cold_start(seed: int) -> Figures:
    world, fleet = World(seed), Backtest()
    concepts = [world.plane()]
    fleet.teach(world.rounds(devices := deal("old", 30, concepts), 100))
    probes = world.rounds(devices, 50)
    figures = {
        "devices with 100 labels": fleet.accuracy_on(probes),
        "a new device's first record": fleet.accuracy_on([r._replace(device=f"new-{n}") for n, r in enumerate(probes)]),
    }
    concepts = [world.plane() for _ in range(4)]
    history, newcomers = world.rounds(deal("old", 40, concepts), 100), deal("new", 24, concepts)
    for name, fleet, labels in ("borrowing", Backtest(), 10), ("alone", Backtest(pool=("own",)), 50):
        fleet.teach(history + world.rounds(newcomers, labels))
        figures[f"four concepts, {labels} labels, {name}"] = fleet.accuracy_on(world.rounds(newcomers, 60))
    return figures


def drift(seed: int, fault_share: float = 0.5, labels: int = 20) -> Figures:
    world, fleet = World(seed), Backtest()
    concepts = [world.plane(fault_share) for _ in range(3)]
    fleet.teach(world.rounds(devices := deal("pump", 36, concepts), 150))
    flags = fleet.driver.counters["drift_flags_total",]
    fleet.teach(steady := world.rounds(devices, 200))
    false_flags = fleet.driver.counters["drift_flags_total",] - flags
    moved = deal("pump", 15, concepts[1:] + concepts[:1])
    before = fleet.accuracy_on(world.rounds({device: devices[device] for device in moved}, 100))
    rows = world.rounds(devices | moved, labels)
    flagged = {row.device for row, answer in zip(rows, fleet.teach(rows), strict=True) if answer.get("drift")}
    return {
        "before a switch": before,
        f"{labels} labels after it": fleet.accuracy_on(world.rounds(moved, 100)),
        "switches flagged by then": 100 * len(flagged & moved.keys()) / len(moved),
        "flags in 2,000 steady labels": 2000 * false_flags / len(steady),
    }


def rare_drift(seed: int) -> Figures:
    """Only the 8% of faults move, so a device's errors hardly rise."""
    return drift(seed, fault_share=0.08, labels=80)


def patchwork(seed: int) -> Figures:
    world = World(seed)
    first, second = world.plane(), world.plane()
    patched = deal("patched", 6, [lambda numbers: first(numbers) if numbers[0] < 0 else second(numbers)])
    rows, probes = world.rounds(deal("plain", 24, [first, second]) | patched, 200), world.rounds(patched, 300)
    figures = {}
    for name, fleet in ("with regions", Backtest()), ("one score for each model", Backtest(bins=1)):
        fleet.teach(rows)
        figures[name] = fleet.accuracy_on(probes)
    return figures


def long_life(seed: int, labels: int = 1_000_000) -> Figures:
    """A thousand devices with so few labels each that only the fleet's models can follow in time."""
    world, fleet = World(seed), Backtest(lag_records=5000)
    devices = deal("pump", 1000, [world.plane()])
    for _ in range(labels // 10_000):
        fleet.teach(world.rounds(devices, 10))
    figures = {"before": fleet.accuracy_on(world.rounds(devices, 2))}
    devices = deal("pump", 1000, [world.plane()])
    for name, factor, offset in ("a change of concept", 1, 0), ("a change of every unit", 1000, 5000):
        rows = world.rounds(devices, 5)
        rows = [row._replace(features={key: x * factor + offset for key, x in row.features.items()}) for row in rows]
        for at in range(0, 3000, 250):
            fleet.teach(rows[at : at + 250])
            fleet.driver.checkpoint()
        figures[f"3,000 labels after {name}"] = fleet.accuracy_on(rows[3000:])
    return figures


def many_concepts(seed: int, concepts: int = 20, devices: int = 60) -> Figures:
    world = World(seed)
    rows = world.rounds(deal("pump", devices, [world.plane() for _ in range(concepts)]), 7200 // devices)
    fleets = {"borrowing": Backtest(), "alone": Backtest(pool=("own",))}
    return {name: accuracy(rows, likeliest(fleet.teach(rows))) for name, fleet in fleets.items()}


def no_harm(seed: int) -> Figures:
    return many_concepts(seed, concepts=30, devices=30)


def bursts(seed: int, day: int = 1000, days: int = 7) -> Figures:
    """Labels are half a day late on average. Balanced accuracy from the third day on."""
    world = World(seed)
    rows = world.rounds(deal("pump", 20, [world.plane(0.2, 0.4), world.plane(0.2, 0.4)]), day * days // 20)

    def daily(by_class: bool) -> list[Event]:
        events = []
        for start in range(0, len(rows), day):
            numbers: Sequence[int] = range(start, start + day)
            events += [(False, number) for number in numbers]
            events += [(True, number) for number in sorted(numbers, key=lambda n: rows[n].label * by_class)]
        return events

    orders = {"trickling": late_labels(len(rows), 1, day // 2), "daily": daily(False), "sorted by class": daily(True)}
    return {
        name: balanced_accuracy(rows[2 * day :], given(Backtest().replay(rows, events))[2 * day :])
        for name, events in orders.items()
    }


def rare_classes(seed: int) -> Figures:
    world, figures = World(seed), {}
    for one_in, labels in (100, 5000), (1000, 30_000):
        fleet, concept = Backtest(lag_records=1000), world.plane(1 / one_in)
        fleet.teach(world.rounds(devices := deal("pump", 50, [concept]), labels // 50))
        probes = world.rounds(devices, 2 * one_in)
        probes = [row for number, row in enumerate(probes) if row.label == "fault" or number % (one_in // 20) == 0]
        found = recalls(probes, given(fleet.ask(probes)))
        figures |= {f"1 in {one_in:,}: found": found["fault"], f"1 in {one_in:,}: false alarms": 100 - found["ok"]}
    return figures


def new_class(seed: int) -> Figures:
    """After 4,000 labels, 2% of records start to be leaks."""
    world, fleet = World(seed), Backtest()
    old, leak = world.plane(), world.plane(0.02, noise=0.05)
    fleet.teach(world.rounds(deal("pump", 40, [old]), 100))
    devices = deal("pump", 40, [lambda numbers: "leak" if leak(numbers) == "fault" else old(numbers)])
    rows, figures, start = world.rounds(devices, 100), {}, 0
    leaks = [number for number, row in enumerate(rows) if row.label == "leak"]
    for count in 1, 10:
        fleet.teach(rows[start : (start := leaks[count - 1] + 1)])
        fleet.driver.checkpoint()
        labels = given(fleet.ask(probes := world.rounds(devices, 75)))
        figures[f"after {count}: found"] = recalls(probes, labels)["leak"]
        figures[f"after {count}: share of all answers"] = 100 * labels.count("leak") / len(labels)
    return figures


def honest_probabilities(seed: int) -> Figures:
    """The share of faults among the records given about each probability."""
    world = World(seed)
    rows = world.rounds(deal("pump", 40, [world.plane(0.08, noise=0.7)]), 400)
    chances = [answer["probabilities"].get("fault", 0) for answer in Backtest(lag_records=500).teach(rows)]
    pairs = list(zip(chances, rows, strict=True))[2000:]
    return {
        f"given {low:g} to {high:g}": 100 * fmean(row.label == "fault" for p, row in pairs if low <= p < high)
        for low, high in ((0.01, 0.03), (0.15, 0.25), (0.4, 0.6))
    }


PROMISES = (
    cold_start,
    drift,
    rare_drift,
    patchwork,
    long_life,
    many_concepts,
    no_harm,
    bursts,
    rare_classes,
    new_class,
    honest_probabilities,
)
