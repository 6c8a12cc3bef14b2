"""A guess at the layout of the user's topics, from their fields' names and values. What already works is kept."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ...errors import RefusedError
from ...learning.features.numbers import read_quantity
from ...serializers.inputs.reader import Decoding, Reader
from ...serializers.layout import Layout
from .fields import Field, fields_of, leaves
from .sample import Topic

MAX_EXAMINED = 5000
_MAX_CLASSES = 50

# Words in the names of fields, the likeliest first.
_DEVICE = (
    "device asset machine equipment pump vehicle vin meter host hostname serial imei mac subject unit turbine node"
)
_DEVICE += " station tag sensor card account customer user client source"
_ID = "id uuid guid seq sequence reading record event message transaction txn"
_TIME = "time timestamp ts at datetime date measured observed taken created t"
_SURE_LABEL = "label class target finding verdict outcome fraud"
_LABEL = f"{_SURE_LABEL} fault failure diagnosis resolution cause result category code type status state"
_START, _END = "from start started starts begin began since opened", "to end ended ends until till closed resolved"
_SENSOR, _VALUE = "sensor metric signal measurement parameter channel variable point tag name n key type", "value val v"
_FEATURES = "features after fields data values payload readings measurements telemetry metrics"
_LISTS = f"{_FEATURES} records items events rows samples batch points e"


class _Messages(NamedTuple):
    bodies: list[dict[str, Any]]
    keys: list[str | None]  # The device that each one's key would name.


def propose(topics: Sequence[Topic], current: Layout, decoding: Decoding) -> Layout | None:
    """Guess a layout. Returns None where no topic holds objects to go by."""
    records, labels = (_messages(topics, kind, decoding) for kind in ("records", "labels"))
    if not records.bodies:
        return None
    each = _list_of_records(records.bodies, current)
    records, labels = _items(records, each), _items(labels, each)
    guess = _Guess(current, records, labels)
    return dataclasses.replace(current, each_field=each, **guess.settings)


class _Guess:
    """Guesses the settings one by one. Each step takes its field out of those that are left for the next."""

    def __init__(self, current: Layout, records: _Messages, labels: _Messages) -> None:
        self._current, self._records, self._labels = current, records, labels
        self._of_records, self._of_labels = _common_fields(records, 0.5), _common_fields(labels, 0.05)
        self.settings: dict[str, Any] = {}
        self._time()
        self._sensor()
        device = self._device()
        self._id(device)
        self._span()
        self._label()
        self._features()

    def _take(self, setting: str, fields: dict[str, Field], *guesses: Field | None) -> Field | None:
        """Give a setting its field: the one that it names now, if that exists, or else the first guess."""
        field = fields.get(getattr(self._current, setting)) or next(filter(None, guesses), None)
        self.settings[setting] = fields.pop(field.path).path if field else getattr(Layout, setting)
        return field

    def _time(self) -> None:
        times = [field for field in self._of_records.values() if field.time_format is not None]
        texts = [field for field in times if not all(type(value) in (int, float) for value in field.values.values())]
        time = self._take("time_field", self._of_records, _named(times, _TIME), *texts)
        self.settings["time_format"] = self._current.time_format or (time and time.time_format) or ""

    def _sensor(self) -> None:
        fields = self._of_records
        value = _named((field for field in fields.values() if len(field.last_words) == 1), _VALUE)
        names = [field for field in fields.values() if _repeats(field) and not field.is_number and len(field.names) > 1]
        others = [field for field in fields.values() if field.is_number and not field.names and field is not value]
        sensor = _named(names, _SENSOR) if value and not others else None
        if self._take("sensor_field", fields, sensor) and self._current.value_field not in fields and value:
            self.settings["value_field"] = fields.pop(value.path).path
        elif not self.settings["sensor_field"]:
            self.settings["value_field"] = Layout.value_field

    def _device(self) -> list[str | None]:
        """Guess the device's field. Returns each record's device."""
        keys, candidates = self._records.keys, [field for field in self._of_records.values() if _repeats(field)]
        named = _named(candidates, _DEVICE) or _named(
            self._of_records.values(), "device asset", lambda f: bool(f.names)
        )
        known = [field for field in candidates if len(field.names) > 1 and _same_values(field, self._of_labels)]
        texts = sorted((field for field in candidates if not field.is_number), key=lambda field: -len(field.names))
        keyed = keys.count(None) < 0.1 * len(keys) and 2 * len(set(keys)) <= max(len(keys), 2)
        # A key that only follows the device, such as its gateway, does not name it.
        by_key = keyed and None not in self._labels.keys and (not named or named.names <= {*keys})
        guesses = () if by_key else (_named(known, _DEVICE), named, *known) if named or known else texts * (not keyed)
        device = self._take("device_field", self._of_records, *guesses)
        self._take_for_labels("device", device, _DEVICE, {*keys} - {None})
        return [str(device.values.get(place)) for place in range(len(keys))] if device else keys

    def _id(self, devices: list[str | None]) -> None:
        def is_unique(field: Field) -> bool:
            pairs = {(devices[place], value) for place, value in field.values.items()}
            return bool(field.names) and field.time_format is None and len(pairs) >= 0.95 * len(field.values)

        candidates = list(filter(is_unique, self._of_records.values()))
        known = [field for field in candidates if _same_values(field, self._of_labels)]
        id_ = self._take("id_field", self._of_records, _named(known, _ID), *known, _named(candidates, _ID))
        if id_:
            self._take_for_labels("id", id_, "", set())

    def _take_for_labels(self, role: str, of_records: Field | None, words: str, otherwise: set[Any]) -> None:
        """Guess which field of the labels holds the records' devices or ids.

        A ticket's own id may match those by chance, so a field called `id` is tried last.
        """
        fields, setting, values = self._of_labels, f"label_{role}_field", of_records.names if of_records else otherwise
        if not of_records and None not in self._labels.keys:
            return
        matching = [field for field in fields.values() if 2 * len(field.names & values) > len(field.names)]
        if role == "id":
            matching.sort(key=lambda field: field.last_words == ["id"])
        same = fields.get(of_records.path) if of_records else None
        guesses = *matching, same if words or not self._has_spans() else None
        field = self._take(setting, fields, *guesses, _named(fields.values(), words, lambda f: bool(f.names)))
        if field and of_records and field.path == of_records.path:
            self.settings[setting] = ""

    def _has_spans(self) -> bool:
        return sum(field.time_format is not None for field in self._of_labels.values()) > 1

    def _span(self) -> None:
        fields = self._of_labels
        times = [field for field in fields.values() if field.time_format is not None]
        start, end = _named(times, _START), _named(times, _END)
        if start and end and start is not end:
            self._take("from_field", fields, start)
            self._take("to_field", fields, end)
            self.settings["time_format"] = self.settings["time_format"] or start.time_format or end.time_format or ""

    def _label(self) -> None:
        fields = self._of_labels if self._labels.bodies else self._of_records | _common_fields(self._records, 0)
        few = [field for field in fields.values() if 0 < len(field.names) <= _MAX_CLASSES and field.time_format is None]
        if self._labels.bodies:
            varied = sorted((field for field in few if len(field.names) > 1), key=lambda field: len(field.names))
            guesses = _named(few, _SURE_LABEL), _named(varied, _LABEL), _named(few, _LABEL), *varied, *few
        else:
            guesses = (_named(few, _SURE_LABEL),)
        if label := self._take("label_field", fields, *guesses):
            self._of_records.pop(label.path, None)

    def _features(self) -> None:
        """Guess the features: one object, if it holds every number that is left, or else all that is left."""
        bodies, current = self._records.bodies, self._current.features_field
        values = [value for field in self._of_records.values() for value in field.values.values() if type(value) is str]
        marks = Counter(quantity.mark for quantity in map(read_quantity, values) if quantity)
        if marks["comma"] > 10 * marks["point"] and self._current.decimal == "auto":
            self.settings["decimal"] = "comma"
        holds_fields = any(path.startswith(f"{current}.") for path, _ in leaves(bodies[len(bodies) // 2]))
        if self.settings["sensor_field"] or current == "." or holds_fields:
            return
        numbers = [field.path for field in self._of_records.values() if field.is_number and len(field.names) != 1]
        steps = (numbers or list(self._of_records) or [""])[0].split(".")
        parents = [".".join(steps[:count]) for count in range(len(steps) - 1, 0, -1)]
        known = [path for path in parents if path.rpartition(".")[2].lower() in _FEATURES.split()]
        holding_all = (path for path in known if all(number.startswith(f"{path}.") for number in numbers))
        self.settings["features_field"] = next(holding_all, ".")


def _messages(topics: Sequence[Topic], kind: str, decoding: Decoding) -> _Messages:
    found = _Messages([], [])
    for topic in (topic for topic in topics if topic.kind == kind):
        reader = Reader(Layout(), topic.kind, decoding)
        for message in topic.messages[-MAX_EXAMINED:]:
            body = key = None
            with contextlib.suppress(RefusedError):
                body = reader.body_of(message.received)
                key = reader.keyed_device(message.received)
            bodies = [each for each in (body if type(body) is list else [body]) if type(each) is dict][:MAX_EXAMINED]
            if len(found.bodies) < MAX_EXAMINED:
                found.bodies.extend(bodies)
                found.keys.extend([key] * len(bodies))
    return found


def _list_of_records(bodies: list[dict[str, Any]], current: Layout) -> str:
    """The path of a list of objects that holds the readings, rather than a part of one."""
    lists, numbers = Counter[str](), Counter[str]()
    for body in bodies:
        for path, value in leaves(body):
            lists[path] += type(value) is list and {*map(type, value)} == {dict} and path.isprintable()
            numbers[path] += type(value) is float and not 1e9 < value < 3e9
    has_readings = max(numbers.values(), default=0) > len(bodies) / 2
    for path, count in lists.most_common():
        is_likely = path == current.each_field or path.rpartition(".")[2].lower() in _LISTS.split() or not has_readings
        if count > len(bodies) / 2 and is_likely and not path.startswith(("schema.", f"{current.features_field}.")):
            return path
    return ""


def _items(messages: _Messages, each: str) -> _Messages:
    """Each item, with the fields of its message that it lacks."""
    if not each:
        return messages
    found = _Messages([], [])
    for body, key in zip(*messages, strict=True):
        flat = dict(leaves(body))
        items = listed if type(listed := flat.pop(each, None)) is list else [{}]
        items = [item for item in items if type(item) is dict][: MAX_EXAMINED - len(found.keys)]
        found.bodies.extend(flat | item for item in items)
        found.keys.extend([key] * len(items))
    return found


def _common_fields(messages: _Messages, share: float) -> dict[str, Field]:
    """The fields that over this share of the messages have.

    Of a change to a database, only the new row counts. Of Kafka Connect's envelope, only the payload does.
    """
    fields = fields_of(messages.bodies)
    fields = {path: field for path, field in fields.items() if len(field.values) > share * len(messages.bodies)}
    for root in ("payload.", ""):
        if f"{root}op" in fields and (row := {p: f for p, f in fields.items() if p.startswith(f"{root}after.")}):
            return row
    if "schema.type" in fields:
        return {path: field for path, field in fields.items() if path.startswith("payload.")}
    return fields


def _named(fields: Iterable[Field], words: str, fits: Callable[[Field], bool] = lambda _: True) -> Field | None:
    """The field with the likeliest of these words in its path, best at its end, and then with the shortest path."""
    fields = sorted(filter(fits, fields), key=lambda field: (field.last_words[-1:] != ["id"], len(field.words)))
    found = (field for word in words.split() for field in fields if word in _telling_words(field))
    return next(found, None)


def _telling_words(field: Field) -> list[str]:
    """The words of a path that say what it holds: of asset.tag, asset and tag; of asset.model, only model."""
    is_name = field.last_words[-1:] in (["id"], ["tag"], ["name"], ["serial"], ["no"], ["number"], ["code"], ["ref"])
    return field.words[-len(field.last_words) - 1 :] if is_name else field.last_words[-2:]


def _repeats(field: Field) -> bool:
    return 0 < 2 * len(field.names) <= len(field.values) and field.time_format is None


def _same_values(field: Field, others: dict[str, Field]) -> bool:
    return any(2 * len(other.names & field.names) > len(other.names) > 1 for other in others.values())
