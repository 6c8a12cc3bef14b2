"""The accuracy of ordinary devices beside one that misbehaves, and under features that should not matter."""

from collections.abc import Callable

from fleets_generated import Concept, World, deal
from fleets_runs import Backtest, Row, accuracy, given

Mischief = Callable[[World, Concept, int], list[Row]]
_ROUNDS, _DEVICES = 60, 20


def _wild(world: World, concept: Concept, _number: int) -> list[Row]:
    row = world.row("bad", concept)
    return [row._replace(features={name: world.choice([-1e300, 1e300, 1e-320, 1e18]) for name in row.features})]


def _lies(world: World, concept: Concept, count: int) -> list[Row]:
    rows = (world.row("bad", concept) for _ in range(count))
    return [row._replace(label="ok" if row.label == "fault" else "fault") for row in rows]


def _invented_features(world: World, concept: Concept, number: int) -> list[Row]:
    row = world.row("bad", concept)
    return [row._replace(features=row.features | {f"f{number}-{place}": world.random() for place in range(300)})]


# What the device sends in each round, ahead of the others' one record each.
MISCHIEF: dict[str, Mischief] = {
    "none": lambda *_: [],
    "wild values": _wild,
    "lying labels": lambda world, concept, _: _lies(world, concept, 2),
    "a flood of lies": lambda world, concept, _: _lies(world, concept, 3 * _DEVICES),
    "invented features": _invented_features,
    "order numbers as labels": lambda world, concept, n: [
        world.row("bad", concept)._replace(label=f"order {n}-{place}") for place in range(3)
    ],
}
CHANGES: dict[str, Callable[[Row, int], dict[str, float]]] = {
    "other units and offsets": lambda row, _: {name: 1e9 + value / 1000 for name, value in row.features.items()},
    "a clock and a serial number": lambda row, n: row.features | {"time": 1.7e12 + 60_000 * n, "serial": n // _DEVICES},
}


def hostile(seed: int, case: str) -> float:
    """On fresh records, after the ordinary devices have had 60 labels each."""
    world, fleet, rows = World(seed), Backtest(), list[Row]()
    concept = world.plane(0.3)
    ordinary, probes = (world.rounds(deal("pump", _DEVICES, [concept]), count) for count in (_ROUNDS, 100))
    if change := CHANGES.get(case):
        changed = [row._replace(features=change(row, number)) for number, row in enumerate(ordinary + probes)]
        ordinary, probes = changed[: len(ordinary)], changed[len(ordinary) :]
    for number in range(_ROUNDS):
        rows += MISCHIEF.get(case, MISCHIEF["none"])(world, concept, number)
        rows += ordinary[number * _DEVICES : (number + 1) * _DEVICES]
    fleet.teach(rows)
    fleet.driver.checkpoint()
    return accuracy(probes, given(fleet.ask(probes)))
