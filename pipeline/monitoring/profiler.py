"""One partition's input profiles, and which of its sampled devices have departed from them.

A device is compared only with its own past, so kinds of device may have different features, and one that falls silent
says nothing. A gap or a flatline is a departure when it is both far longer than the device's earlier ones and unlikely
at the rate at which the device has missed or repeated that feature.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...learning.compiled.arrays import Doubles, Indices
from ...learning.features.hashing import entries, name_hash
from ...learning.fleet.classes import device_id
from ...serializers import profiles as field
from ...serializers.profiles import dump_profiles, load_profiles, new_profiles
from ..devices.rows import PROFILES_KEY
from ..join.arrivals import Arrivals, Repeat
from ..stages.protocol import KeyValueStore
from .counting import MIN_SEEN, count_records, hash_in

Fault = Literal["missing", "type", "stuck"]
MIN_RUN_RECORDS, MIN_RUN_RATIO, MIN_DEVICE_SURPRISE = 5, 3, 10.0
# After so long, and so many of its records, a departure is the device's new habit.
MAX_DEPARTURE_MS, _HABIT_RECORDS = 7 * 86_400_000, 100
_SAVE_EVERY_MS, _SAVE_AT_GROWTH, _SILENT_RECORDS = 600_000, 1.5, 100


class Observation(NamedTuple):
    """One feature of one sampled device that is still reporting."""

    feature: str
    fault: Fault | None
    surprise: float  # In nats: minus the log of the departure's probability.


class InputProfiler:
    def __init__(self, table: KeyValueStore) -> None:
        self._table, row = table, table.get(PROFILES_KEY)
        self._profiles, names = load_profiles(row) if row else (new_profiles(), [])
        self._names = {name_hash(name): name for name in names}
        devices = self._profiles.devices
        self._clock = self._saved_clock = min(int(devices[:, field.ARRIVED].max()), 1 << 62) + 1
        self._time_ms = self._saved_ms = int(devices[:, field.ARRIVED_MS].max())
        self._must_save = False

    def observe(self, device_ids: Indices, arrivals: Arrivals, repeats: dict[int, Repeat]) -> None:
        """Count a batch's records, apart from the repeats. It may overwrite `device_ids`."""
        if not (count := len(device_ids)):
            return
        if repeats:
            device_ids[list(repeats)] = 0
        self._time_ms, to_name = arrivals.records.numbers["time_ms"].item(-1), np.zeros(count, np.bool_)
        if count_records(self._profiles, device_ids, arrivals.hashed, self._clock, self._time_ms, to_name):
            for row in np.flatnonzero(to_name).tolist():
                self._names |= {name_hash(name): name for name, _, _ in entries(arrivals.features(row))}
                if len(self._names) > 2 * self._profiles.keys.size:
                    self._prune_names()
        self._clock += count

    def _prune_names(self) -> None:
        keys = self._profiles.keys
        used = set(map(hash_in, keys[keys != 0].tolist()))
        self._names = {hashed: name for hashed, name in self._names.items() if hashed in used}

    def forget(self, device: str) -> None:
        devices, keys, _ = self._profiles
        if (its := devices[:, field.DEVICE_ID] == device_id(device)).any():
            devices[its], keys[its], self._must_save = 0, 0, True

    def save(self) -> None:
        """Habits change slowly, so most checkpoints write nothing."""
        grown, aged = self._clock / self._saved_clock >= _SAVE_AT_GROWTH, self._time_ms - self._saved_ms
        if self._must_save or grown or aged >= _SAVE_EVERY_MS:
            self._prune_names()
            self._table.put(PROFILES_KEY, dump_profiles(self._profiles, sorted(self._names.values())))
            self._saved_clock, self._saved_ms, self._must_save = self._clock, self._time_ms, False

    def observations(self) -> Iterator[Observation]:
        all_devices, all_keys, all_features = self._profiles
        silence = self._clock - all_devices[:, field.ARRIVED]
        reporting = silence <= MIN_RUN_RATIO * all_devices[:, field.LONGEST_SILENCE] + _SILENT_RECORDS
        places, columns = np.nonzero((all_keys != 0) & reporting[:, None])
        device, feature, keys = all_devices[places].T, all_features[places, columns].T, all_keys[places, columns]
        gap = device[field.RECORDS] - feature[field.LAST]
        missing, stuck = _gap_surprise(feature, gap), _flatline_surprise(feature)
        since_ms = np.where(gap > _HABIT_RECORDS, feature[field.LAST_MS], feature[field.CHANGED_MS])
        long_run = (gap > _HABIT_RECORDS) | ((stuck > 0) & (feature[field.FLATLINE] > _HABIT_RECORDS))
        habitual = long_run & (device[field.ARRIVED_MS] - since_ms > MAX_DEPARTURE_MS)
        all_keys[places[habitual], columns[habitual]] = 0

        pairs = list(zip(places.tolist(), keys.tolist(), strict=True))
        rows, first, last = {pair: at for at, pair in enumerate(pairs)}, feature[field.FIRST], feature[field.LAST]
        expected = (feature[field.SEEN] >= MIN_SEEN) & ~habitual
        found: dict[tuple[int, str], Observation] = {}
        for at in np.flatnonzero(expected).tolist():
            place, key = pairs[at]
            if (name := self._names.get(hash_in(key))) is None:
                continue
            fault, surprise = ("stuck", stuck.item(at)) if stuck[at] else (None, 0.0)
            if missing[at]:
                fault, surprise = "missing", missing.item(at)
                if (other := rows.get((place, key ^ 1))) is not None and last[other] > last[at]:
                    # A number that only loses its unit, or a code that stays a number, is still what it was.
                    fault, surprise = ("type", surprise) if key & 1 or first[other] > last[at] else (None, 0.0)
            if (place, name) not in found or surprise > found[place, name].surprise:
                found[place, name] = Observation(name, fault, surprise)
        return iter(found.values())


def _gap_surprise(feature: NDArray[np.int64], gap: Indices) -> Doubles:
    """`feature` is [field, device's feature]. The longest earlier gap is left out, since it may have been a fault."""
    records = feature[field.LAST] - feature[field.FIRST] + 1 - feature[field.LONGEST_GAP]
    # A feature that came in one or two bursts, as an error code does, is not expected to stay.
    seen = feature[field.SEEN]
    regular = (2 * seen >= feature[field.LAST]) | (seen >= _HABIT_RECORDS * np.where(feature[field.SECOND_GAP], 1, 10))
    return _surprise(gap, _chance(records - seen, records), feature[field.SECOND_GAP]) * regular


def _flatline_surprise(feature: NDArray[np.int64]) -> Doubles:
    """The same for flatlines. The longest does count if it was at this value, as when a machine is idle again."""
    run, longest, changes = feature[field.FLATLINE], feature[field.LONGEST_FLATLINE], feature[field.CHANGES]
    rests = feature[field.VALUE] == feature[field.RESTING_VALUE]
    steps = feature[field.SEEN] - 1 - run - longest * ~rests
    chance, usual = _chance(steps - changes, steps), np.where(rests, longest, feature[field.SECOND_FLATLINE])
    # A setting that has been changed a few times is no sensor.
    return _surprise(run, chance, usual) * (changes >= MIN_SEEN + 25 * chance)


def _chance(events: Indices, trials: Indices) -> Doubles:
    """By Laplace's rule of succession."""
    return (events.clip(0) + 1.0) / (np.maximum(trials, events).clip(0) + 2.0)


def _surprise(run: Indices, chance: Doubles, usual_run: Indices) -> Doubles:
    """0 unless the run is a departure."""
    surprise = -np.log(chance) * run
    departs = (run >= MIN_RUN_RECORDS) & (run > MIN_RUN_RATIO * usual_run) & (surprise >= MIN_DEVICE_SURPRISE)
    return np.where(departs, surprise, 0.0)
