"""How much the shared models rely on each of the records' fields."""

import numpy as np

from ...learning.features.hashing import CATEGORY, NUMBER, WORD, name_hash
from ...learning.features.keys import feature_of, make_key
from ...learning.fleet.snapshots import RecordModel, SharedModels
from ...learning.models.boosting.importance import by_field, importances

MIN_GAIN_SHARE = 0.02


class Reliance:
    """The boosted trees' gain tells. Without them, and for texts, which they do not read, any learned field counts.

    So does every field that a user's model reads.
    """

    def __init__(self, shared: SharedModels) -> None:
        self._shares = {each.field: each.share for each in by_field(importances(shared.trained.values())) if each.field}
        self._learned = set(np.unique(feature_of(shared.fleet.keys)).tolist()) if shared.fleet else set[int]()
        self._read = {
            name for each in shared.trained.values() if isinstance(each, RecordModel) for name in each.features
        }

    def of(self, field: str) -> float:
        """Up to 1, and 0 for a field that hardly matters."""
        kinds = (WORD,) if self._shares else (NUMBER, CATEGORY, WORD)
        if (share := self._shares.get(field, 0.0)) >= min(MIN_GAIN_SHARE, 0.5 / max(len(self._shares), 1)):
            return share
        learned = any(feature_of(make_key(kind, name_hash(field), 0)) in self._learned for kind in kinds)
        return MIN_GAIN_SHARE * (learned or field in self._read)
