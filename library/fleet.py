"""Many devices in one process, through the workers' own stages."""

import hashlib
import numbers
import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import orjson

from ..errors import RefusedError
from ..learning.features.hashing import as_category
from ..learning.labels import class_key
from ..learning.options import LearningOptions
from ..pipeline.backtest.driver import Driver, Incoming, Results
from ..pipeline.devices.rows import PROGRESS_KEY
from ..pipeline.options import JoinOptions, Options
from ..pipeline.user_models.opening import Names, open_model, own_labels
from ..serializers.alarms import Reason
from ..serializers.fleets import Ledger
from ..serializers.messages import dump_features, read_label
from ..serializers.snapshots import OFFSETS, Row, read_snapshot, replacing, state_table, waiting_table
from ..serializers.user_models import user_key
from ..serializers.values import plain
from .files.cells import written
from .files.frames import is_frame, read_frame
from .options import check_partitions, learning_options
from .paper.records import Label, Record, as_record

Device = str | int
MAX_ASKED = 100_000


class Prediction(NamedTuple):
    label: Label | None  # None until the fleet has seen a label.
    probabilities: dict[Label, float]
    model: str | None  # The one with the most weight: own:..., fleet:..., peer:DEVICE or user:NAME.
    drift: bool


class Explanation(Prediction):
    """A prediction and the reasons for its label. They are no item of the tuple, which unpacks as a prediction does."""

    reasons: Sequence[Reason] = ()

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, reasons={self.reasons!r})"


class _Record(NamedTuple):
    key: bytes
    features: bytes
    digest: int


class Fleet:
    """A classifier for each device, every one borrowing from the others: the process of the paper's Figure 1.

    Args:
        partitions: As in a deployment. The devices of one partition share some of what they learn at once.
        lag_records: The rest is shared after this many records, as a deployment shares at its checkpoints.
        settings: The workers' learning settings, such as `objective="accuracy"` or `method="published"`.

    A device that has never had a label is as good as the fleet:

    >>> from collstream import stagger
    >>> fleet = Fleet()
    >>> fleet.learn_many((f"robot-{n % 10}", x, y) for n, (x, y) in enumerate(stagger(500, concepts=[0])))
    >>> block = {"size": "small", "color": "red", "shape": "square"}
    >>> fleet.predict_one("new robot", block)
    True
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fleet.save(f"{folder}/robots.fleet")
    ...     Fleet.load(f"{folder}/robots.fleet").predict_one("another", block | {"color": "blue"})
    False
    """

    def __init__(self, *, partitions: int = 8, lag_records: int = 100, **settings: Any) -> None:
        check_partitions(partitions)
        if not isinstance(lag_records, numbers.Integral) or lag_records < 1:
            raise RefusedError("arguments", f"lag_records is a whole number from 1, not {lag_records!r}")
        self._start(
            Driver(_options(learning_options(**settings), partitions), partitions, lag_records), Ledger(0, [], {})
        )

    def _start(self, driver: Driver, ledger: Ledger) -> None:
        self._driver, self._messages, self._asked = driver, ledger.messages, OrderedDict(ledger.asked)
        # Each class as it was first given, by its text and by its key. Two that an old fleet kept apart have one key.
        self._labels: dict[str | None, Any] = {read_label(label): label for label in ledger.labels}
        self._by_key = {self._class_key(label): label for label in reversed(ledger.labels)}
        self._latest: tuple[_Record, bytes] | None = None

    def predict_one(self, device: Device, x: Record) -> Label | None:
        """The answer that the objective or the thresholds choose, which need not be the most probable class."""
        return self._predict(_record(device, x)).label

    def predict_proba_one(self, device: Device, x: Record) -> dict[Label, float]:
        return self._predict(_record(device, x)).probabilities

    def explain_one(self, device: Device, x: Record) -> Explanation:
        """All that a worker would say, and the features that drove the label, as an alarm gives them."""
        explanation = Explanation(*self._predict(record := _record(device, x)))
        explanation.reasons = self._driver.latest_reasons(record.key.decode())
        return explanation

    def _predict(self, record: _Record) -> Prediction:
        """Asking twice in a row about one record counts as once."""
        if self._latest is None or self._latest[0] != record:
            self._latest = record, self._ask([record])[0]
        return self._prediction(self._latest[1])

    def predict_many(
        self, records: Iterable[tuple[Device, Record]] | Any, *, device: str = "device", label: str = "label"
    ) -> list[Prediction]:
        """In order, and far faster than one by one.

        In a data frame, `device` and `label` name columns, and every other but `id` is a feature.
        """
        pairs = (row[:2] for row in _frame_rows(records, device, label)) if is_frame(records) else _tuples(records, 2)
        return [self._prediction(answer) for answer in self._ask([_record(*pair) for pair in pairs])]

    def learn_one(self, device: Device, x: Record, y: Label) -> None:
        """A label is a string, a whole number or a boolean. It may come long after its record was predicted."""
        self.learn_many([(device, x, y)])

    def learn_many(
        self,
        examples: Iterable[tuple[Device, Record, Label]] | Any,
        y: Iterable[Label] | None = None,
        *,
        device: str = "device",
        label: str = "label",
    ) -> None:
        """If some are refused, the others are still learned, and the error names the first.

        A data frame is read as in `predict_many`, and its rows with no label are passed over. `y` gives the labels
        apart, for a data frame or for (device, x) pairs.
        """
        lessons = [(_record(name, x), _label(truth)) for name, x, truth in _examples(examples, y, device, label)]
        # The calibration learns from the answers that were really given, so a label goes to its record if that waits.
        waiting = [self._asked.pop(record.digest, None) for record, _ in lessons]
        messages = [
            _message(record, label=y) if id_ is None else Incoming(record.key, orjson.dumps({"id": id_, "label": y}))
            for (record, y), id_ in zip(lessons, waiting, strict=True)
        ]
        results, refused = self._send(messages)
        learned = {truth.offset for truth in results.truths}
        lost = [at for at, id_ in enumerate(waiting) if id_ is not None and id_ not in learned and at not in refused]
        for at, (_, given) in enumerate(lessons):
            if at not in refused and (key := self._class_key(given)) not in self._by_key:
                self._labels[read_label(given)] = self._by_key[key] = given
        if lost:
            again = self._send([_message(lessons[at][0], label=lessons[at][1]) for at in lost])[1]
            refused |= {lost[at]: reason for at, reason in again.items()}
        _raise_first(refused, len(lessons))

    def add_model(self, name: str, model: Any, *, features: Names = None, classes: Names = None) -> None:
        """Put your own model in every device's pool, as `user:NAME`. It answers at once, before any label.

        Args:
            model: An object with `predict_proba`, which `save` leaves out, or the path of an ONNX file.
            features: Its input columns in order, unless it has `feature_names_in_`.
            classes: Its output columns in order, unless it has `classes_`.
        """
        classes = classes if classes is None or isinstance(classes, str) else _listed(classes)
        self._driver.add_model(open_model(name, model, features, classes))
        self._latest = None
        for given in own_labels(model) if classes is None else () if isinstance(classes, str) else classes:
            if (key := self._class_key(given := _label(given))) not in self._by_key:
                self._labels[read_label(given)] = self._by_key[key] = given

    def remove_model(self, name: str) -> None:
        self._latest = None
        if not self._driver.remove_model(user_key(name)):
            raise RefusedError("arguments", f"the fleet has no model {user_key(name)}")

    def forget(self, device: Device) -> None:
        """As a tombstone does: its state, its waiting records and its shared models."""
        _raise_first(self._send([Incoming(_key(device), None)])[1], 1)
        self._driver.checkpoint()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a snapshot, with the settings. A failed save leaves an earlier file as it was."""
        self._latest = None
        with replacing(_path(path)) as file:
            self._driver.dump(file, Ledger(self._messages, list(self._labels.values()), self._asked))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a snapshot, which holds checked arrays and JSON, and never code.

        A saved fleet goes on as it would have. One from a deployment or from `evaluate` has what that had learned, and
        its learning settings; its labels are text.
        """
        fleet = cls.__new__(cls)
        with _path(path).open("rb") as file:
            header, rows = read_snapshot(file)
            if header.ledger:
                fleet._start(Driver.resume(header, rows), header.ledger)
            else:
                options = _options(LearningOptions.from_environment(header.settings), header.partitions)
                driver = Driver(options, header.partitions, rows=_learned(rows, header.partitions))
                fleet._start(driver, Ledger(0, [], {}))
        return fleet

    def _ask(self, records: list[_Record]) -> list[bytes]:
        first = self._messages
        results, refused = self._send([_message(record, id=first + at) for at, record in enumerate(records)])
        for at, record in enumerate(records):
            if at not in refused:
                self._asked[record.digest] = first + at
                self._asked.move_to_end(record.digest)
            if len(self._asked) > MAX_ASKED:
                self._asked.popitem(last=False)
        _raise_first(refused, len(records))
        return [answer for _, answer in results.predictions]

    def _send(self, messages: list[Incoming]) -> tuple[Results, dict[int, str]]:
        """Also returns the reason for each refusal, by the message's place."""
        first, self._messages, self._latest = self._messages, self._messages + len(messages), None
        results = self._driver.send(messages)
        return results, {offset - first: reason for offset, reason in results.dead_letters if offset >= first}

    def _prediction(self, answer: bytes) -> Prediction:
        body = orjson.loads(answer)
        shares: dict[Label, float] = {}
        for text, share in body["probabilities"].items():
            label = self._given(text)
            shares[label] = shares.get(label, 0) + share
        return Prediction(body["label"] and self._given(body["label"]), shares, body["model"], bool(body.get("drift")))

    def _given(self, text: str) -> Label:
        return self._labels[text] if text in self._labels else self._by_key.get(self._class_key(text), text)

    def _class_key(self, label: Label) -> str:
        return class_key(read_label(label) or "", self._driver.options.learning.exact_labels)


def _options(learning: LearningOptions, partitions: int) -> Options:
    return Options(learning, join=JoinOptions(most_waiting=2 * partitions * MAX_ASKED), labels_are_final=True)


def _learned(rows: Iterable[Row], partitions: int) -> Iterator[Row]:
    """Without the clocks, the offsets and the records that wait, since a `Fleet` has no time and names its own."""
    waiting, states = {OFFSETS, *map(waiting_table, range(partitions))}, set(map(state_table, range(partitions)))
    return (row for row in rows if row[0] not in waiting and not (row[0] in states and row[1] == PROGRESS_KEY))


def _examples(examples: Any, y: Any, device: str, label: str) -> list[tuple[Any, ...]]:
    if not is_frame(examples):
        rows = list(_tuples(examples, 3 if y is None else 2))
    else:
        rows = list(_frame_rows(examples, device, label, needs_label=y is None))
    if y is not None:
        if type(labels := plain(y.tolist() if hasattr(y, "tolist") else _listed(y))) is not list or len(labels) != len(
            rows
        ):
            raise RefusedError("arguments", f"y must hold one label for each of the {len(rows)} records")
        rows = [(*row[:2], truth) for row, truth in zip(rows, labels, strict=True)]
    return [row for row in rows if read_label(plain(row[2])) is not None] if is_frame(examples) else rows


def _frame_rows(data: Any, device: str, label: str, needs_label: bool = False) -> Iterator[tuple[Any, Any, Any]]:
    frame = read_frame(data)
    # Names match in any letter case, and exactly if they can.
    places = {name.casefold(): at for at, name in enumerate(frame.names)} | {n: at for at, n in enumerate(frame.names)}
    device_at, label_at, id_at = (places.get(str(n), places.get(str(n).casefold())) for n in (device, label, "id"))
    if device_at is None or (needs_label and label_at is None):
        keyword, name = ("device", device) if device_at is None else ("label", label)
        raise RefusedError("arguments", f"the data frame has no column {name!r}; name the right one with {keyword}=")
    features = [(at, name) for at, name in enumerate(frame.names) if at not in (device_at, label_at, id_at)]
    codes = [(at, name) for at, name in features if at in frame.categorical]
    for row in frame.rows():
        x = {name: row[at] for at, name in features} | {name: _code(row[at]) for at, name in codes}
        yield row[device_at], x, None if label_at is None else row[label_at]


def _code(value: Any) -> Any:
    value = plain(value)
    return None if value is None or value != value else as_category(written(value))


def _listed(items: Any) -> Any:
    return list(items) if isinstance(items, Iterator) else items


def _tuples(rows: Any, size: int) -> Iterator[tuple[Any, ...]]:
    wanted = "a data frame, or an iterable of " + ("(device, x, y)" if size == 3 else "(device, x)")
    if not isinstance(rows, Iterable):
        raise RefusedError("arguments", f"the records must be {wanted}, not {type(rows).__name__}")
    for row in rows:
        if not isinstance(row, Iterable) or isinstance(row, str | Mapping) or len(row := tuple(row)) != size:
            raise RefusedError("arguments", f"the records must be {wanted}")
        yield row


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise RefusedError("arguments", f"a path is a string or a Path, not {type(path).__name__}")
    return Path(path)


def _key(device: Device) -> bytes:
    if type(device := plain(device)) is float and device.is_integer():  # As a data frame's row holds an integer.
        device = int(device)
    if type(device) not in (str, int):
        raise RefusedError("device", "a device is named by a string or a whole number")
    return str(device).encode(errors="replace")


def _record(device: Device, x: Record) -> _Record:
    key, features = _key(device), dump_features(plain(as_record(x)))
    return _Record(key, features, int.from_bytes(hashlib.blake2b(key + b"\0" + features, digest_size=8).digest()))


def _label(y: Label) -> Any:
    if (label := plain(y)) is None or (text := read_label(label)) is None:
        raise RefusedError("label", "the label is missing, or is no string, whole number or boolean")
    return text if isinstance(label, int) and abs(label) >= 2**63 else label


def _message(record: _Record, **fields: Any) -> Incoming:
    return Incoming(record.key, orjson.dumps({"features": orjson.Fragment(record.features), **fields}))


def _raise_first(refused: dict[int, str], sent: int) -> None:
    if refused:
        place = f"{len(refused)} of {sent} were refused, first number {min(refused)}: " if sent > 1 else ""
        raise RefusedError("message", place + refused[min(refused)])
