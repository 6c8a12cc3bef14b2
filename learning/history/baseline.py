"""What was usual for a record's numbers, and the derived features that it would have had if they had stayed so."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Doubles, Flags
from ..features.hashing import NUMBER, HashedBatch
from . import derived as d
from .derived import ZERO, numbers_in
from .regimes import ESTABLISHED_RECORDS, ESTABLISHED_SHARE
from .state import history_of

MIN_RECORDS = 4  # Before anything is usual for a device.
FAR_SPREADS = 2.5  # A value this far from usual speaks for itself.
_FIRST_SIGNAL, _TINY, _STUCK = d.COUNT_BYTES + d.FIRST_SIGNAL, 1e-30, 1 / 20
_MAX_REGIME_SPREAD = 1 / 3  # As a share of a number's whole spread, if regimes explain it.
_MIN_RATIO, _MAX_RATIO = 0.25, 100  # Of a value to its usual. Beyond these, a share says too little of the usual.


class Baseline(NamedTuple):
    """For one record. Numbers are known by the hashes of their names."""

    levels: dict[int, float]
    in_regime: set[int]  # Those whose level is the centre of the record's regime, and not the long mean.
    restlessness: dict[int, float]  # The size of recent changes, over the usual size.
    shares: Doubles  # [tracked number, signal]: its part of that signal's square.


def find_baseline(derived: bytes, row: HashedBatch, block: bytes) -> Baseline:
    """From the record as it was served, and its device's history now."""
    if not derived or not derived[0] or not block or derived[d.COUNT_BYTES + d.AGE] < MIN_RECORDS:
        return Baseline({}, set(), {}, np.zeros((derived[0] if derived else 0, len(d.SIGNALS))))
    (head,), tracked = history_of(block)
    served, is_number = numbers_in(derived), row.kinds == NUMBER
    names, places = served["name"].tolist(), {name: place for place, name in enumerate(tracked["name"].tolist())}
    sent = dict(zip(row.names[is_number].tolist(), row.values[is_number].tolist(), strict=True))
    present = np.array([name in sent and name in places for name in names])
    numbers, values = tracked[[places.get(name, 0) for name in names]], np.array([sent.get(n, 0.0) for n in names])
    codes = d.decode(served["groups"]["codes"][:, 0]) / d.CODE_SCALES[0]
    with np.errstate(all="ignore"):  # A value may be as large as a float.
        usual, centres = _long_means(numbers, values, codes[:, d.OVER_USUAL]), _regime(head, numbers, values, present)
        novelty = (values - centres) / (numbers["regime_spread"] + _TINY)
        restlessness = np.where(numbers["step"] > _TINY, numbers["recent_step"] / numbers["step"], 1.0)
    in_regime = present & (numbers["regime_spread"] < _MAX_REGIME_SPREAD * numbers["spread"]) & (len(names) > 1)
    in_regime &= (abs(codes[:, d.FROM_USUAL]) < FAR_SPREADS) & (head["regime_matches"] >= ESTABLISHED_RECORDS)
    scores = np.empty((len(names), len(d.SIGNALS)))
    scores[:, [d.USUAL_SIGNAL, d.TREND_SIGNAL, d.CYCLE_SIGNAL, d.SURPRISE_SIGNAL, d.DRIFT_SIGNAL]] = codes[
        :, [d.FROM_USUAL, d.TREND, d.FROM_CYCLE, d.FROM_RECENT, d.REGIME_DRIFT]
    ]
    scores[:, d.NOVELTY_SIGNAL] = scores[:, d.REGIME_SIGNAL] = np.where(present, novelty, 0)
    scores[:, d.RESTLESS_SIGNAL] = np.log(_STUCK + restlessness)
    squares = np.log2(1 + abs(scores).clip(max=d.MAX_LEVEL)) ** 2
    return Baseline(
        dict(zip(served["name"][present].tolist(), np.where(in_regime, centres, usual)[present].tolist(), strict=True)),
        set(served["name"][in_regime].tolist()),
        dict(zip(names, restlessness.tolist(), strict=True)),
        squares / np.maximum(squares.sum(axis=0), _TINY),
    )


def _long_means(numbers: NDArray[Any], values: Doubles, shares: Doubles) -> Doubles:
    """The history is exact, but in a backlog it has moved on. A record's own share is coarse, but of its time."""
    usual = numbers["origin"] + numbers["usual"]
    has_moved = abs(values - usual - shares * abs(usual)) > (0.1 * abs(shares) + 0.005) * abs(usual)
    ratios = 1 + shares * np.sign(usual)
    earlier = values / ratios
    return np.where(has_moved & (ratios > _MIN_RATIO) & (ratios < _MAX_RATIO) & np.isfinite(earlier), earlier, usual)


def _regime(head: np.void, numbers: NDArray[Any], values: Doubles, present: Flags) -> Doubles:
    """The nearest centre among those that have had many records."""
    records, centres = head["regime_records"], numbers["origin"][:, None] + numbers["centres"]
    distances = (abs(values[:, None] - centres) / (numbers["spread"][:, None] + _TINY))[present].sum(axis=0)
    established = records >= min(ESTABLISHED_SHARE * head["records"], ESTABLISHED_RECORDS, records.max())
    return centres[:, np.where(established, distances, np.inf).argmin()]


def as_usual(derived: bytes, levels: Mapping[int, float], shares: Doubles, reset: Flags) -> list[bytes]:
    """For each variant, the derived features if the numbers of `reset[variant, level]` had stayed at those levels."""
    if not derived or not derived[0]:
        return [derived] * len(reset)
    calm, places = bytearray(derived), {name: place for place, name in enumerate(levels)}
    numbers = numbers_in(calm)
    groups, names = numbers["groups"], numbers["name"].tolist()
    reset = np.column_stack((reset, np.zeros(len(reset), np.bool_)))[:, [places.get(name, -1) for name in names]]
    groups["level"] = np.clip([[levels.get(name, 0.0)] for name in names], -d.MAX_LEVEL, d.MAX_LEVEL)
    groups["codes"], groups["coarse"][:, 0] = ZERO, 0
    groups["codes"][:, 1:, d.RESTLESSNESS] = d.CODE_OF_ONE
    variants, tail = np.tile(np.frombuffer(derived, np.uint8), (len(reset), 1)), slice(-numbers.nbytes, None)
    np.copyto(variants[:, tail], np.frombuffer(calm, np.uint8)[tail], where=reset.repeat(numbers.itemsize, axis=1))
    signals = variants[:, _FIRST_SIGNAL : _FIRST_SIGNAL + d.SIGNAL_BYTES]
    rises = signals[0].reshape(len(d.SIGNALS), len(d.SPANS)) - d.SIGNAL_ZEROS
    kept = np.sqrt((1 - reset @ shares).clip(0))
    signals[:] = np.rint(d.SIGNAL_ZEROS + kept[:, :, None] * rises).reshape(signals.shape)
    return list(map(bytes, variants))
