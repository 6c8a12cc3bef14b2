"""Fits a device's block to settings, models and classes that have changed since it was last used."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..compiled.arrays import Bytes
from ..ensemble.decision import RECENT_CLASS
from ..ensemble.region_table import RECORDS, WORST_LOSS, RegionTable
from ..fleet.classes import Classes
from ..models.experts import EXPERTS
from ..models.registry import find_models
from .corrections import DROPPED, drop_records
from .layout import (
    GATING_STRENGTH,
    GENERATION,
    INPUTS_USED,
    LAST_COLUMN,
    MODEL_IDS_OFFSET,
    SIZES,
    Shape,
    device_of,
    new_block,
    shape_of,
    table_of,
)

FIRST_LOSS = 0.25  # What is expected of a model when nothing is known of any.


@dataclass(frozen=True)
class Template:
    """What the blocks of a partition have in common, and the kernels count on."""

    window: int
    peer_slots: int
    model_ids: tuple[int, ...]
    generation: int  # Of the register of classes.

    @functools.cached_property
    def _marks(self) -> tuple[bytes, bytes, bytes]:
        start = self.window, self.peer_slots, len(self.model_ids)
        return _packed(start), _packed([self.generation]), _packed(self.model_ids)

    def fits(self, block: bytes) -> bool:
        start, generation, model_ids = self._marks
        holds = block.startswith
        return holds(start) and holds(generation, 4 * GENERATION) and holds(model_ids, MODEL_IDS_OFFSET)

    def blank(self) -> bytes:
        """The block of a device that has had no label."""
        block = new_block(Shape(self.window, self.peer_slots, len(self.model_ids), regions=0, inputs=0, columns=1))
        device = device_of(block)
        device.model_ids[:], device.gate[:], device.head[GENERATION] = self.model_ids, 1 / EXPERTS, self.generation
        return bytes(block)

    def refit(self, block: bytes, class_map: Bytes) -> bytes:
        """The block, made to fit. `class_map` gives today's number, or DROPPED, for each class number in it.

        Its own models stay. Under another window or other peer slots its table is emptied. A model that is new to the
        table starts with the mean of the others' losses on each record, so that it neither takes over the vote nor is
        shut out of it.
        """
        old, before = device_of(block), shape_of(block)
        keeps_table = (before.window, before.peer_slots) == (self.window, self.peer_slots)
        columns = [0, *(column for column in range(1, before.columns) if class_map[old.classes[column]] != DROPPED)]
        models, regions = len(self.model_ids), before.regions if keeps_table else 0
        fitted = new_block(Shape(self.window, self.peer_slots, models, regions, before.inputs, len(columns)))
        new = device_of(fitted)
        new.head[len(before) : SIZES], new.model_ids[:] = old.head[len(before) : SIZES], self.model_ids
        for name in {*new._fields} - {"head", "model_ids", "peers", "cells", "label_counts", "classes"}:
            getattr(new, name)[:] = getattr(old, name)
        new.cells[:] = old.cells[:, [2 * column + part for column in columns for part in range(2)]]
        new.label_counts[:], new.classes[1:] = old.label_counts[columns], class_map[old.classes[columns[1:]]]
        new.head[LAST_COLUMN] = columns.index(old.head[LAST_COLUMN]) if old.head[LAST_COLUMN] in columns else 0
        new.head[INPUTS_USED] *= len(columns) > 1
        new.head[GENERATION] = self.generation
        if keeps_table:
            new.peers[:] = old.peers
            self._refit_table(table_of(block), table_of(fitted), old.model_ids.tolist(), class_map)
        else:
            new.head[GATING_STRENGTH] = 0
        return bytes(fitted)

    def _refit_table(self, old: RegionTable, new: RegionTable, stored_ids: list[int], class_map: Bytes) -> None:
        for name in {*new._fields} - {"losses"}:
            getattr(new, name)[:] = getattr(old, name)
        records = new.sizes[RECORDS]
        losses = remap_losses(old.losses[:, :records] / WORST_LOSS, stored_ids, self.model_ids)
        new.losses[:, :records], new.labels[:records] = np.rint(losses * WORST_LOSS), class_map[old.labels[:records]]
        if DROPPED in new.labels[:records]:
            drop_records(new)


def _packed(numbers: Sequence[int]) -> bytes:
    return np.array(numbers, np.int32).tobytes()


def generation_of(block: bytes) -> int:
    return int.from_bytes(block[4 * GENERATION : 4 * GENERATION + 4], "little")


def map_classes(source: Classes, generation: int, target: Classes) -> Bytes:
    """For each class number that `source` had in a generation, the number that `target` has now, or DROPPED."""
    class_map = np.full(DROPPED + 1, DROPPED, np.uint8)
    class_map[: len(source.names)] = range(len(source.names)) if source is target else _numbers_in(target, source.names)
    class_map[source.recycled_since(generation)] = DROPPED
    return class_map


def _numbers_in(classes: Classes, names: list[str]) -> list[int]:
    """Of two names that mean one class here, only the first gets its number."""
    firsts = {classes.number_of(name): name for name in reversed(names)}
    numbers = {name: number for number, name in firsts.items() if number >= 0}
    return [numbers.get(name, DROPPED) for name in names]


def renumber_recents(recents: Bytes, class_map: Bytes) -> None:
    """Put previous predictions, as [..., rank, field], in other class numbers."""
    recents[..., RECENT_CLASS] = class_map[recents[..., RECENT_CLASS]]
    recents[recents[..., RECENT_CLASS] == DROPPED] = 0


def remap_losses(losses: np.ndarray, stored_ids: list[int], wanted_ids: tuple[int, ...]) -> np.ndarray:
    """Rows of losses in the order of `wanted_ids`, the mean for a new model. Rows after the models' are kept."""
    sources = np.array(find_models(stored_ids, wanted_ids), np.int64)
    kept = losses[sources[sources >= 0]]
    remapped = np.empty((len(sources), *losses.shape[1:]), losses.dtype)
    remapped[sources >= 0], remapped[sources < 0] = kept, kept.mean(axis=0) if len(kept) else FIRST_LOSS
    return np.concatenate((remapped, losses[len(stored_ids) :]))
