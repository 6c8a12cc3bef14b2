"""The fleet learner in its table: a full copy now and then, and a journal of the examples since.

Every example changes all of a learner a little, and one that has learned text takes tens of megabytes. So a checkpoint
writes only the new examples, and a restore learns them again.
"""

import itertools
from collections.abc import Sequence

from ...learning.fleet.learner import Example, Receipt
from ...learning.options import LearningOptions
from ...serializers.examples import load_examples
from ...serializers.label_log import dump_log_pages, load_log_pages
from ...serializers.learner import dump_learner, load_learner
from .protocol import KeyValueStore

_COPY, _LOG, _JOURNAL = b"learner/", b"log/", b"journal/"
# Past these, or once it is larger than the copy, the journal gives way to a new copy. They bound the time of a restore,
# and how long a forgotten device's records stay in the table.
MAX_JOURNAL_BATCHES, MAX_JOURNAL_AGE_MS = 256, 600_000


class LearnerStore:
    def __init__(self, table: KeyValueStore, options: LearningOptions) -> None:
        self._table, copy = table, {key.removeprefix(_COPY): row for key, row in table.scan(_COPY)}
        self.learner = load_learner(copy, options)
        load_log_pages(self.learner.log, (page for _, page in table.scan(_LOG)))
        self._copy_keys, self._copy_bytes, self._copied_serial = (
            [*copy],
            sum(map(len, copy.values())),
            self.learner.learned,
        )
        journal, self._batches = dict(table.scan(_JOURNAL)), 0
        for _, keys in itertools.groupby(journal, lambda key: key.rpartition(b"/")[0]):
            self.learner.learn([example for key in keys for example in load_examples(journal[key])])
            self._batches += 1
        self._journal_keys, self._journal_bytes = [*journal], sum(map(len, journal.values()))
        self._unsaved: dict[bytes, bytes] = {}
        self._begun_ms: int | None = None  # Of the journal. One that was restored ages from then on.

    def learn(self, messages: Sequence[bytes], examples: Sequence[Example]) -> list[Receipt]:
        """Learn the examples that these messages hold, as one batch. A restore repeats the same batches."""
        self._unsaved |= {_JOURNAL + b"%06d/%06d" % (self._batches, at): row for at, row in enumerate(messages)}
        self._batches, self._journal_bytes = self._batches + 1, self._journal_bytes + sum(map(len, messages))
        if self._is_full():
            self._unsaved = {}
        return self.learner.learn(examples)

    def _is_full(self) -> bool:
        return self._journal_bytes > self._copy_bytes or self._batches > MAX_JOURNAL_BATCHES

    @property
    def unsaved_bytes(self) -> int:
        return max(1, self._copy_bytes) if self._is_full() else sum(map(len, self._unsaved.values()))

    def save(self, now_ms: int) -> None:
        if not self._batches:
            return
        if self._begun_ms is None:
            self._begun_ms = now_ms
        if self._is_full() or not 0 <= now_ms - self._begun_ms < MAX_JOURNAL_AGE_MS:
            self._save_copy()
        for key, row in self._unsaved.items():
            self._table.put(key, row)
            self._journal_keys.append(key)
        self._unsaved = {}

    def _save_copy(self) -> None:
        copy, put = dump_learner(self.learner), self._table.put
        for key in sorted({*self._copy_keys, *copy}):
            put(_COPY + key, copy.get(key))
        for key, page in dump_log_pages(self.learner.log, self._copied_serial):
            put(_LOG + key, page)
        for key in self._journal_keys:
            put(key, None)
        self._copy_keys, self._copy_bytes, self._copied_serial = (
            [*copy],
            sum(map(len, copy.values())),
            self.learner.learned,
        )
        self._journal_keys, self._journal_bytes, self._batches, self._unsaved, self._begun_ms = [], 0, 0, {}, None
