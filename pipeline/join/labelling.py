"""What a label does to the record that it means. The last label wins."""

from typing import NamedTuple

from ...learning.labels import class_key
from ...serializers.labels import Label, Mark
from ...serializers.waiting import BLOCK_ENTRIES, Entry
from ..stages.protocol import Counters
from .marks import Marks


class LabelChange(NamedTuple):
    """Something for the models to learn: a record's first label, a correction or a withdrawal."""

    place: int
    record: Entry
    mark: Mark
    previous: Mark | None  # The label that was learned before, if one was.
    after: int = 0  # It comes after so many of its batch's records.
    offset: int = -1  # Of the message that brought it about, or -1 if that was the passing of time.


class Labelling:
    """Keeps each waiting record's label, and gathers the changes until they are learned.

    A label may be held: kept with its record, and learned only when the record's wait ends.
    """

    def __init__(self, marks: Marks, exact: bool, held_from: int, counters: Counters) -> None:
        self.marks, self._exact, self._counters = marks, exact, counters
        self.held_from = held_from  # No earlier block has a label that is held; -1 if none has.
        self.changes: list[LabelChange] = []

    def same(self, first: str | None, second: str | None) -> bool:
        if first == second or first is None or second is None:
            return first == second
        return class_key(first, self._exact) == class_key(second, self._exact)

    def apply(
        self,
        place: int,
        record: Entry,
        label: Label,
        *,
        hold: bool,
        after: int = 0,
        carried: bool = False,
        windowed: bool = True,
    ) -> bool:
        """Returns whether it changed the record's label. `carried` says that it came in the record's own message."""
        old = self.marks.get(place)
        if old and (
            (label.order_ms, label.serial) <= (old.order_ms, old.serial)
            # A record that is delivered again must not undo a correction.
            or (carried and self.same(label.text, old.carried))
        ):
            self._counters["labels_ignored_total", "repeated" if self.same(label.text, old.text) else "outdated"] += 1
            return False
        own = label.text if carried else old and old.carried
        if old and self.same(label.text, old.text):
            self._counters["labels_ignored_total", "repeated"] += 1
            old.order_ms, old.serial, old.said_ms, old.carried = label.order_ms, label.serial, label.said_ms, own
            self.marks.put(place, old)
            return False
        mark = Mark(label.text, label.order_ms, label.serial, label.said_ms, own, windowed)
        self.marks.put(place, mark)
        if old and old.text is not None:
            self._counters["labels_changed_total", "withdrawn" if label.text is None else "corrected"] += 1
        if old and old.learned:
            self.learn(place, record, mark, old, after, label.offset)
        elif hold:
            self.note_held(place)
        elif label.text is not None:
            self.learn(place, record, mark, None, after, label.offset)
        return True

    def note_held(self, place: int) -> None:
        if not 0 <= self.held_from <= place // BLOCK_ENTRIES:
            self.held_from = place // BLOCK_ENTRIES

    def learn(
        self, place: int, record: Entry, mark: Mark, previous: Mark | None = None, after: int = 0, offset: int = -1
    ) -> None:
        mark.learned = int(mark.text is not None)  # Whoever learns it puts in its real number.
        self.changes.append(LabelChange(place, record, mark, previous, after, offset))
