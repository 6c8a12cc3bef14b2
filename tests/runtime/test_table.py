import random

import pytest

from collstream.runtime.store import Database
from collstream.runtime.table import WriteBackTable
from collstream.serializers.bookmarks import Stamp
from support.workers import open_database


class LoneDatabase(Database):
    """With no Faust app around it."""

    _db = None

    def __init__(self, path):
        self._db, self.path, self.changelog = open_database(path), path, "changelog"


@pytest.mark.parametrize("seed", range(3))
def test_gets_see_the_last_put_and_scans_the_last_checkpoint(tmp_path, seed):
    rng, table = random.Random(seed), WriteBackTable(LoneDatabase(tmp_path), Stamp("c", "t", 0, 0))
    keys = [prefix + b"%d" % number for prefix in (b"a", b"b/", b"c") for number in range(40)]
    latest, committed = {}, {}

    def work():
        for key in rng.choices(keys, k=60):
            latest[key] = rng.choice([None, b"", rng.randbytes(20_000)])
            table.put(key, latest[key])
        assert [table.get(key) for key in keys] == [latest.get(key) for key in keys]
        for prefix, start in [(b"", b""), (b"b/", b""), (b"b/", b"b/2"), (b"b/", b"c")]:
            wanted = [(k, v) for k, v in committed.items() if v is not None and k.startswith(prefix) and k >= start]
            assert list(table.scan(prefix, start)) == sorted(wanted)

    for offset in range(5):
        work()
        table.seal(b"cursor")
        sealed = dict(latest)
        work()  # While the checkpoint is under way.
        table.store(offset, 0)
        committed = sealed
