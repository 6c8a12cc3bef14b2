"""Which fields of a record drove its answer, found by putting them back to usual and asking the models again.

A field's effect on the log odds is the mean of two: putting it alone back, and putting back all the others. Those are
the first and last terms of its Shapley value. The second finds causes that back each other up, where the first is 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..compiled.arrays import Doubles, Flags, Indices
from ..features.columns import encode
from ..features.keys import entry_keys
from .model import PartitionModel
from .what_if import ServedRecord, UsualRecord, predict_what_if

MAX_CAUSES = 3
# A record with more fields is searched in this many groups, and then again within the best few.
MAX_GROUPS, _KEPT_GROUPS = 32, 4
# A cause moves the log odds by this much, and by this share of what the first does.
MIN_EFFECT, MIN_SHARE_OF_FIRST = 0.02, 0.3
# Below this fall in log odds the fleet's usual values are tried too, and they are taken if they do so much better.
_CONVINCING_FALL, _FLEET_ADVANTAGE = 2.0, 2.0
_TINY, _NO_TEXTS = 1e-30, encode([{}])


class Cause(NamedTuple):
    name: int  # The hash of the field's name.
    level: float | None  # What a number was put back to.
    of_fleet: bool  # Whether it was held against the fleet, and not against its device.


def find_causes(model: PartitionModel, record: ServedRecord, usual: UsualRecord, columns: Sequence[int]) -> list[Cause]:
    """Strongest first. Putting them back together lowers the probability of these classes; if nothing does, none.

    A device that is new, or has been wrong from its first record, is held against the fleet: numbers go back to its
    medians, and text is left out.
    """
    if not len(record.row.names):
        return []
    own, medians, names, fall = usual.numbers.levels, _medians(model, record), list[int](), 0.0
    if own or len(usual.texts.names):
        numbers = usual.numbers._replace(levels=medians | own)
        names, fall = _Search(model, record, usual._replace(numbers=numbers), columns).run()
    if fall < _CONVINCING_FALL:
        fleet = UsualRecord(usual.numbers._replace(levels=medians), _NO_TEXTS)
        others, fleet_fall = _Search(model, record, fleet, columns).run()
        if fleet_fall > _FLEET_ADVANTAGE * fall:
            return [Cause(name, medians.get(name), True) for name in others]
    return [Cause(name, own.get(name, medians.get(name)), name in medians and name not in own) for name in names]


def _medians(model: PartitionModel, record: ServedRecord) -> dict[int, float]:
    """The fleet's, of the record's numbers."""
    quantiles = (model.borrowing.shared.fleet or model.first_quantiles).quantiles
    _, entries, rows = np.intersect1d(entry_keys(record.row), quantiles.keys, return_indices=True)
    medians = quantiles.knots[rows, quantiles.knots.shape[1] // 2]
    return dict(zip(record.row.names[entries].tolist(), medians.tolist(), strict=True))


class _Search:
    """For the causes among a record's fields, given what is usual."""

    def __init__(self, model: PartitionModel, record: ServedRecord, usual: UsualRecord, columns: Sequence[int]) -> None:
        self._model, self._record, self._columns, self._usual = model, record, list(columns), usual
        self._names = np.unique(record.row.names)

    def run(self) -> tuple[list[int], float]:
        """The hashes of their names, and how far the log odds fall when they are put back together."""
        fields = np.arange(len(self._names))
        while len(fields) > MAX_GROUPS:
            groups = np.array_split(fields, MAX_GROUPS)
            best = np.argsort(-self._effects(groups)[0], kind="stable")[:_KEPT_GROUPS]
            fields = np.concatenate([groups[at] for at in best])
        effects, falls, before = self._effects(list(fields[:, None]))
        best = np.argsort(-effects, kind="stable")[:MAX_CAUSES]
        best = best[effects[best] >= max(MIN_EFFECT, MIN_SHARE_OF_FIRST * effects[best[0]])]
        choices = [best[:count] for count in range(len(best), 1, -1)]
        together = (
            (before - self._log_odds(self._masks([fields[each] for each in choices]))).tolist() if choices else []
        )
        for alone in *best[:1], falls.argmax():
            choices, together = [*choices, np.array([alone])], [*together, falls.item(alone)]
        # The most causes whose fall is not much smaller than the greatest.
        enough = max(MIN_EFFECT, max(together) / 2)
        found = ((each, fall) for each, fall in zip(choices, together, strict=True) if fall >= enough)
        chosen, fall = next(found, (best[:0], 0.0))
        return self._names[fields[chosen]].tolist(), fall

    def _effects(self, groups: Sequence[Indices]) -> tuple[Doubles, Doubles, float]:
        """Each group's effect, the fall when it alone is put back, and the log odds when nothing is."""
        masks = self._masks([np.zeros(0, np.int64), *groups])
        without, alone = self._log_odds(np.concatenate((masks, ~masks))).reshape(2, -1)
        falls = without[0] - without[1:]
        return (falls + alone[1:] - alone[0]) / 2, falls, without.item(0)

    def _masks(self, groups: Sequence[Indices]) -> Flags:
        masks = np.zeros((len(groups), len(self._names)), np.bool_)
        for mask, group in zip(masks, groups, strict=True):
            mask[group] = True
        return masks

    def _log_odds(self, reset: Flags) -> Doubles:
        shares = predict_what_if(self._model, self._record, self._usual, self._names, reset).astype(np.float64)
        ours, others = shares[:, self._columns], np.delete(shares, self._columns, axis=1)
        return np.log(ours.sum(axis=1) + _TINY) - np.log(others.sum(axis=1) + _TINY)
