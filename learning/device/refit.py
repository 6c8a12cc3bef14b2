"""Fits a device's block to settings and models that have changed since it was last used."""

import functools
from dataclasses import dataclass

import numpy as np

from ..ensemble.region_table import RECORDS, WORST_LOSS
from ..models.experts import EXPERTS
from ..models.registry import find_models
from .layout import GATING_STRENGTH, MODEL_IDS_OFFSET, SIZES, Shape, device_of, new_block, shape_of, table_of

FIRST_LOSS = 0.25  # What is expected of a model when nothing is known of any.


@dataclass(frozen=True)
class Template:
    """What the blocks of a partition have in common, and the kernels count on."""

    window: int
    peer_slots: int
    model_ids: tuple[int, ...]

    @functools.cached_property
    def _marks(self) -> tuple[bytes, bytes]:
        start = self.window, self.peer_slots, len(self.model_ids)
        return np.array(start, np.int32).tobytes(), np.array(self.model_ids, np.int32).tobytes()

    def fits(self, block: bytes) -> bool:
        start, model_ids = self._marks
        return block.startswith(start) and block.startswith(model_ids, MODEL_IDS_OFFSET)

    def blank(self) -> bytes:
        """The block of a device that has had no label."""
        block = new_block(Shape(self.window, self.peer_slots, len(self.model_ids), regions=0, inputs=0, columns=1))
        device = device_of(block)
        device.model_ids[:], device.gate[:] = self.model_ids, 1 / EXPERTS
        return bytes(block)

    def refit(self, block: bytes) -> bytes:
        """The block, made to fit. Its own models stay. Under another window or other peer slots its table is emptied.

        A model that is new to the table starts with the mean of the others' losses on each record, so that it neither
        takes over the vote nor is shut out of it.
        """
        old, old_table, before = device_of(block), table_of(block), shape_of(block)
        keeps_table = (before.window, before.peer_slots) == (self.window, self.peer_slots)
        models, regions = len(self.model_ids), before.regions if keeps_table else 0
        fitted = new_block(Shape(self.window, self.peer_slots, models, regions, before.inputs, before.columns))
        new, table = device_of(fitted), table_of(fitted)
        new.head[len(before) : SIZES], new.model_ids[:] = old.head[len(before) : SIZES], self.model_ids
        for name in {*new._fields} - {"head", "model_ids", "peers"}:
            getattr(new, name)[:] = getattr(old, name)
        if not keeps_table:
            new.head[GATING_STRENGTH] = 0
            return bytes(fitted)
        new.peers[:] = old.peers
        for name in {*table._fields} - {"losses"}:
            getattr(table, name)[:] = getattr(old_table, name)
        records = table.sizes[RECORDS]
        losses = remap_losses(old_table.losses[:, :records] / WORST_LOSS, old.model_ids.tolist(), self.model_ids)
        table.losses[:, :records] = np.rint(losses * WORST_LOSS)
        return bytes(fitted)


def remap_losses(losses: np.ndarray, stored_ids: list[int], wanted_ids: tuple[int, ...]) -> np.ndarray:
    """Rows of losses in the order of `wanted_ids`, the mean for a new model. Rows after the models' are kept."""
    sources = np.array(find_models(stored_ids, wanted_ids), np.int64)
    kept = losses[sources[sources >= 0]]
    remapped = np.empty((len(sources), *losses.shape[1:]), losses.dtype)
    remapped[sources >= 0], remapped[sources < 0] = kept, kept.mean(axis=0) if len(kept) else FIRST_LOSS
    return np.concatenate((remapped, losses[len(stored_ids) :]))
