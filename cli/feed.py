"""Send a file to NAME.records: a table (CSV, Excel, Parquet or ARFF), or JSON Lines of messages with a `device` field.

The whole file is checked first, and nothing is sent unless all of it can be.
"""

import argparse
import dataclasses
import functools
import signal
import time
from collections.abc import Iterator

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ..errors import CollstreamError, RefusedError
from ..library.files import FileError, Lines, Table, open_file
from ..library.files.records import MAX_REFUSALS_SHOWN, read_json_lines, read_records
from ..serializers.inputs.reader import Reader, Received
from ..serializers.layout import Layout
from ..serializers.messages import dump_features, rewrite
from ..topics.admin import ensure_input
from ..topics.catalogue import MAX_MESSAGE_BYTES
from ..topics.connection import Connection
from ..topics.deployment import Deployment
from ..topics.trouble import failure
from .display import note, progress
from .files import add_file_arguments, file_options, number_from
from .flags import add_settings, read_settings

_DELIVERY_SECONDS, _QUEUE_KILOBYTES = 60, 32 << 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("--rate", type=number_from(float, 0.001), help="messages a second (default: no limit)")
    parser.add_argument("--skip-refused", action="store_true", help="send the good messages, though some are bad")
    add_settings(parser, Connection, Deployment)


def run(args: argparse.Namespace) -> int:
    connection, deployment = read_settings(args, Connection), read_settings(args, Deployment)
    with progress("Checking") as show:
        outbox = _Outbox(file := open_file(args.file, file_options(args)), read_settings(args, Layout))
        for name in ("ignore", "time-format", "decimal") if isinstance(file, Lines) else ():
            if getattr(args, f"COLLSTREAM_{name.upper().replace('-', '_')}"):
                raise FileError(args.file, None, f"--{name} is for tables; JSON Lines are sent as they are")
        total = 0
        for total, _ in enumerate(outbox, 1):
            if total % 1000 == 0:
                show(file.share_read)
    for text in outbox.notes:
        note(f"{args.file}: {text}")
    for refusal in outbox.first_refusals:
        note(str(refusal))
    if outbox.refused and not args.skip_refused:
        raise FileError(args.file, None, f"{outbox.refused:,} refused, so nothing was sent; see --skip-refused")
    if not total:
        raise FileError(args.file, None, "there is nothing to send")
    ensure_input(connection, deployment)
    _Sender(connection, deployment.topic("records"), total).send(outbox, args.rate)
    skipped = f", and skipped {outbox.refused:,}" if outbox.refused else ""
    print(f"Sent {total:,} messages to {deployment.topic('records')}{skipped}.")
    return 0


class _Outbox:
    """Yields the line, key and value of each message that a worker would take, and counts the others."""

    def __init__(self, file: Table | Lines, layout: Layout) -> None:
        self._file, self._time_field = file, layout.time_field or "time"
        self.notes = file.notes if isinstance(file, Table) else []
        # The workers' own topic, but for the device, which a line of JSON has in a field.
        own = dataclasses.replace(layout.of("own"), device_field="" if isinstance(file, Table) else "device")
        self._reader = Reader(own, "records")
        self.refused, self.first_refusals = 0, list[FileError]()
        if isinstance(file, Table) and file.label is None:
            self.notes.append("there is no label column, so the records teach nothing; --label names one")

    def __iter__(self) -> Iterator[tuple[int, str, bytes]]:
        self.refused, self.first_refusals = 0, []
        for line, key, value in self._messages():
            try:
                parsed = self._reader.parse(Received("", key, value))
            except RefusedError as refusal:
                self.refused += 1
                if self.refused <= MAX_REFUSALS_SHOWN:
                    self.first_refusals.append(FileError(self._file.path, line, str(refusal)))
                continue
            for device, message, item in parsed:  # A list's items may be of several devices, so each goes alone.
                yield line, device, value if item < 0 else rewrite(device, message)

    def _messages(self) -> Iterator[tuple[int, bytes | None, bytes]]:
        if not isinstance(table := self._file, Table):
            yield from ((line, None, value) for line, value in read_json_lines(table))
            return
        # Kafka's timestamp stays the present: with the file's, retention could delete history before it is read.
        for record in read_records(table, [table.columns[place].name for place in table.features]):
            time = None if record.time_ms is None else _time(record.time_ms)
            body = {self._time_field: time, "id": record.id, "features": record.features, "label": record.label}
            yield record.line, record.key, dump_features({name: v for name, v in body.items() if v is not None})


def _time(time_ms: int) -> int | float:
    """Epoch milliseconds, but seconds where those would be taken for seconds or for a date."""
    return time_ms if time_ms >= 3e11 else time_ms / 1000


class _Sender:
    """Stops at the first failure, and then says how much of the file arrived."""

    def __init__(self, connection: Connection, topic: str, total: int) -> None:
        config = {
            "enable.idempotence": True,
            "partitioner": "murmur2",
            "compression.type": "lz4",
            "message.max.bytes": MAX_MESSAGE_BYTES,
            "message.timeout.ms": _DELIVERY_SECONDS * 1000,
            "queue.buffering.max.kbytes": _QUEUE_KILOBYTES,
        }
        self._producer, self._topic, self._total = Producer(connection.confluent() | config), topic, total
        self._delivered, self._last_line = 0, 0
        self._failure: tuple[int, KafkaError] | None = None  # That of the earliest line.

    def send(self, outbox: _Outbox, rate: float | None) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            try:
                self._queue(outbox, rate)
            finally:
                while self._producer.flush(0.2):  # In short waits, since Python sees no signal during one.
                    pass
        except KeyboardInterrupt:
            note(f"stopped; {self._account()}")
            raise
        except (CollstreamError, OSError) as error:
            raise CollstreamError(f"{error}; {self._account()}") from None
        if self._failure:
            line, error = self._failure
            raise CollstreamError(f"{failure(f'send line {line} to {self._topic}', error)}; {self._account()}")
        if self._delivered != self._total:
            raise CollstreamError(f"the file changed while it was being sent; {self._account()}")

    def _queue(self, outbox: _Outbox, rate: float | None) -> None:
        start = time.monotonic()
        with progress("Sending") as show:
            for count, (line, device, value) in enumerate(outbox):
                while rate and (early_seconds := start + count / rate - time.monotonic()) > 0:
                    time.sleep(min(early_seconds, 0.1))
                    self._producer.poll(0)
                if rate or count % 100 == 0:
                    self._producer.poll(0)
                    show(self._delivered / self._total)
                while not self._failure and not self._offer(line, device, value):
                    self._producer.poll(0.1)
                if self._failure:
                    return

    def _offer(self, line: int, device: str, value: bytes) -> bool:
        try:
            self._producer.produce(self._topic, value, device, on_delivery=functools.partial(self._report, line))
        except BufferError:
            return False
        except KafkaException as error:
            self._report(line, error.args[0], None)
        self._last_line = line
        return True

    def _report(self, line: int, error: KafkaError | None, _: Message | None) -> None:
        if error is None:
            self._delivered += 1
        elif self._failure is None or line < self._failure[0]:
            self._failure = line, error

    def _account(self) -> str:
        account = f"{self._delivered:,} of {self._total:,} messages were delivered"
        if self._failure:
            return f"{account}, among them all before line {self._failure[0]}"
        return f"{account}, and more may have been" if len(self._producer) else f"{account}, to line {self._last_line}"
