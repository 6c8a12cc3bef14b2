"""Faust's RocksDB tables, sized so that a worker can hold many partitions, and one partition's database."""

import contextlib
import functools
import shutil
from collections.abc import Iterable, Iterator
from typing import Any, cast

import faust
import faust.stores.rocksdb
import rocksdict

from ..errors import CollstreamError

_CACHE_BYTES, _BUFFERS_BYTES, _BUFFER_BYTES = 64 << 20, 128 << 20, 16 << 20
# rocksdict keeps the interpreter's lock, so each call is kept short.
_WRITE_BYTES, _PAGE_BYTES, _ROW_OVERHEAD_BYTES = 256 << 10, 128 << 10, 256


class DamagedError(Exception):
    """A local database cannot be read. Kafka has all that it held."""


@functools.cache
def _options() -> rocksdict.Options:
    """One cache and one budget for write buffers serve every database. Faust would give each 2 GiB."""
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_cache(rocksdict.Cache(_CACHE_BYTES))
    blocks.set_bloom_filter(10, False)
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(blocks)
    options.set_write_buffer_manager(rocksdict.WriteBufferManager(_BUFFERS_BYTES, False))
    options.set_write_buffer_size(_BUFFER_BYTES)
    options.set_max_write_buffer_number(4)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_max_open_files(128)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(1 << 20)
    return options


@functools.cache
def _unlogged() -> rocksdict.WriteOptions:
    """The changelog is the write-ahead log. After a crash, what had not been flushed is read from there again."""
    options: Any = rocksdict.WriteOptions()  # Its stubs declare the property as a method.
    options.disable_wal = True
    return options


class _Store(faust.stores.rocksdb.Store):
    def _open_for_partition(self, partition: int) -> Any:
        return rocksdict.Rdict(str(self.partition_path(partition)), _options())


class RocksTable(faust.Table):
    def _new_store(self) -> _Store:
        return _Store(self.app.conf.store, self.app, self, table_name=self.name, driver="rocksdict", loop=self.loop)


class Database:
    """One partition of a table's store. It holds only what Kafka has committed."""

    def __init__(self, table: RocksTable, partition: int) -> None:
        self._store, self.partition = cast(_Store, table.data), partition
        self.changelog = table.changelog_topic.get_topic_name()
        self.path = self._store.partition_path(partition)

    @property
    def _db(self) -> Any:
        return self._store._db_for_partition(self.partition)

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._db.get(key)
        except Exception as error:  # rocksdict raises nothing narrower.
            raise DamagedError(f"{self.path} is damaged: {error}") from None

    def scan(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Reads by the page, because a live iterator would keep a closed database locked."""
        while page := self._page(prefix, max(prefix, start)):
            yield from page
            start = page[-1][0] + b"\0"

    def _page(self, prefix: bytes, start: bytes) -> list[tuple[bytes, bytes]]:
        page, room_bytes = [], _PAGE_BYTES
        try:
            rows = self._db.iter()
            rows.seek(start)
            while room_bytes > 0 and rows.valid() and (key := rows.key()).startswith(prefix):
                page.append((key, value := rows.value()))
                room_bytes -= len(value) + _ROW_OVERHEAD_BYTES
                rows.next()
            rows.status()
        except Exception as error:
            raise DamagedError(f"{self.path} is damaged: {error}") from None
        finally:
            rows = None
        return page

    def write(self, rows: Iterable[tuple[bytes, bytes | None]]) -> None:
        """In order, but not as one: a crash leaves some first part of them."""
        batch, room_bytes = rocksdict.WriteBatch(raw_mode=True), _WRITE_BYTES
        for key, value in rows:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
            room_bytes -= len(value or b"") + _ROW_OVERHEAD_BYTES
            if room_bytes < 0:
                self._write(batch)
                batch, room_bytes = rocksdict.WriteBatch(raw_mode=True), _WRITE_BYTES
        self._write(batch)

    def _write(self, batch: rocksdict.WriteBatch) -> None:
        with self._writing():
            self._db.write(batch, _unlogged())

    def flush(self) -> None:
        with self._writing():
            self._db.flush()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if str(error).startswith("Corruption"):
                raise DamagedError(f"{self.path} is damaged: {error}") from None
            raise CollstreamError(f"cannot write to {self.path}, though Kafka has the state: {error}") from None

    def close(self) -> None:
        if (db := self._store._dbs.pop(self.partition, None)) is not None:
            with contextlib.suppress(Exception):  # A damaged one complains, and is closed all the same.
                db.close()

    def wipe(self) -> None:
        self.close()
        if self.path.exists():
            shutil.rmtree(self.path)
