"""The newest chunks' rows, which the next models are trained on: their balanced rows, or their weighted samples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..compiled.arrays import Doubles
from ..features.batches import concatenate, select_rows
from ..features.hashing import HashedBatch

HISTORY_ROWS, MAX_PIECES, MAX_ENTRIES, MAX_CHUNK_CLASSES = 4000, 256, 2_000_000, 256
MAX_PIECE_ENTRIES = 300_000
_SMALL_PIECE_LABELS, _SMALL_PIECE_ENTRIES = 250, 30_000


class Piece(NamedTuple):
    """One chunk or several. `labels` index the keys of `stands_for`."""

    rows: HashedBatch
    serials: NDArray[np.int64]
    labels: NDArray[np.int32]
    held_out: NDArray[np.bool_]
    weights: Doubles  # As in a `ChunkRow`, and likewise the next.
    derived: Sequence[bytes]
    stands_for: dict[str, int]
    counted: tuple[int, int] = (0, 0)  # As in a `Chunk`.
    retracted: Mapping[str, Sequence[int]] = {}  # Likewise, but only until it joins a history.
    fields: Mapping[int, str] = {}  # The names behind `rows.names`, in a weighted sample.

    def take(self, places: NDArray[np.int64]) -> "Piece":
        return self._replace(
            rows=select_rows(self.rows, places),
            serials=self.serials[places],
            labels=self.labels[places],
            held_out=self.held_out[places],
            weights=self.weights[places],
            derived=list(map(self.derived.__getitem__, places.tolist())),
        )


def join(pieces: Sequence[Piece]) -> Piece:
    """Each record once and in order of arrival, though chunks repeat their rare ones."""
    stands_for = Counter[str]()
    for piece in pieces:
        stands_for.update(piece.stands_for)
    places = {label: place for place, label in enumerate(stands_for)}
    labels = [np.array([places[label] for label in piece.stands_for], np.int32)[piece.labels] for piece in pieces]
    serials = np.concatenate([piece.serials for piece in pieces])
    ends = [serial for piece in pieces if any(piece.counted) for serial in piece.counted] or [0]
    whole = Piece(
        concatenate([piece.rows for piece in pieces]),
        serials,
        np.concatenate(labels),
        np.concatenate([piece.held_out for piece in pieces]),
        np.concatenate([piece.weights for piece in pieces]),
        [each for piece in pieces for each in piece.derived],
        dict(stands_for),
        (min(ends), max(ends)),
        fields={key: name for piece in pieces for key, name in piece.fields.items()},
    )
    return whole.take(np.unique(serials, return_index=True)[1])


def extended(history: dict[int, Piece], piece: Piece, rows: int = HISTORY_ROWS) -> dict[int, Piece]:
    """A history, its pieces numbered from the oldest up, with one more chunk and without what that pushes out."""
    history, piece = _without(history, piece.retracted), piece._replace(retracted={})
    if not piece.rows.size:
        return history
    number = max(history, default=-1)
    if len(piece.rows.tokens) > MAX_PIECE_ENTRIES:
        shuffled = np.random.default_rng(number + 1).permutation(piece.rows.size)
        piece = piece.take(np.sort(shuffled[np.diff(piece.rows.starts)[shuffled].cumsum() <= MAX_PIECE_ENTRIES]))
    # A trickle of labels makes many chunks that are almost alike. Apart, they would crowd out all that is older.
    if history and _can_absorb(history[number], piece):
        history[number] = join([history[number], piece])
    else:
        history[number + 1] = piece
    newest = list(history.values())[::-1][:MAX_PIECES]
    serials, entries, classes, kept = set[int](), 0, set[str](), 0
    for each in newest:
        entries += len(each.rows.tokens)
        classes.update(each.stands_for)
        if len(serials) >= rows or entries > MAX_ENTRIES or len(classes) > MAX_CHUNK_CLASSES:
            break
        serials.update(each.serials.tolist())
        kept += 1
    return dict(list(history.items())[-kept:])


def _without(history: dict[int, Piece], retracted: Mapping[str, Sequence[int]]) -> dict[int, Piece]:
    """A history without these labels' rows and counts. A piece that they do not touch stays the same object."""
    if not retracted:
        return dict(history)
    void, kept = np.array([serial for serials in retracted.values() for serial in serials], np.int64), {}
    for number, piece in history.items():
        first, end = piece.counted
        stands_for = {
            label: max(0, count - sum(first <= serial < end for serial in retracted.get(label, ())))
            for label, count in piece.stands_for.items()
        }
        places = np.flatnonzero(~np.isin(piece.serials, void))
        if len(places) == piece.rows.size and stands_for == piece.stands_for:
            kept[number] = piece
        elif len(places):
            kept[number] = piece.take(places)._replace(stands_for=stands_for)
    return kept


def _can_absorb(last: Piece, piece: Piece) -> bool:
    return (
        sum(last.stands_for.values()) < _SMALL_PIECE_LABELS
        and last.rows.size < HISTORY_ROWS
        and len(last.rows.tokens) < _SMALL_PIECE_ENTRIES
        and len(last.rows.tokens) + len(piece.rows.tokens) <= MAX_PIECE_ENTRIES
        and len(last.stands_for | piece.stands_for) <= MAX_CHUNK_CLASSES
    )
