"""What the fuzzer runs. Whatever a decoder lets through is then used, so that it reaches the kernels.

An input is a line that names a target, and then a payload. The payload is sealed as its format requires, or the
checksum would stop nearly every one.
"""

import contextlib
import functools
import importlib
import io
import pkgutil

import orjson

from collstream import serializers
from collstream.errors import CorruptError, NewerVersionError
from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.pipeline.backtest.warm_up import sample_messages
from collstream.pipeline.options import AlarmOptions, JoinOptions, Layout, Options
from collstream.pipeline.stages.protocol import Output
from collstream.serializers.fleets import FLEET_FILE
from collstream.serializers.frames import Format
from collstream.serializers.snapshots import read_snapshot

OPTIONS = Options(
    layout=Layout(device_field="asset.tag", features_field=".", time_field="at", ignore=("debug.*",)),
    join=JoinOptions(wait_seconds=100),
    alarms=AlarmOptions(("fault",), 0.05, 2),
)
MESSAGES = [
    b'{"id": 1, "features": {"heat": 1e300, "gps": {"lat": NaN}, "tags": ["a", 2], "note": "a b"}, "label": 1.0}',
    b'{"asset": {"tag": 7}, "id": "x", "at": "2026-01-01T00:00:00Z", "heat": 0.5, "debug": {"a": 1}}',
    b'{"asset": {"tag": "0"}, "label": "fault", "from": 0, "to": "2026-01-01"}',
    b'{"id": 0, "label": true}',
]
ODD_LABELS = [Incoming(b"0", b'{"id": "early", "label": "ok"}'), Incoming(b"1", b'{"label": "x", "from": 5, "to": 9}')]
FORMATS = {
    value.tag: value
    for module in pkgutil.iter_modules(serializers.__path__)
    for value in vars(importlib.import_module(f"collstream.serializers.{module.name}")).values()
    if isinstance(value, Format) and value is not FLEET_FILE  # It is in no row, and has the fleet model's tag.
}


@functools.cache
def world():
    """The rows of a small deployment, and by target, a real example of what it reads."""
    examples = {}

    class Recording(Driver):
        def _deliver(self, outputs):
            for output in outputs:
                if output.topic in ("by-device", "examples", "training"):
                    examples[output.topic] = output.values[0]
            super()._deliver(outputs)

    driver, saved = Recording(OPTIONS, 1, lag_records=150), io.BytesIO()
    driver.send(sample_messages(600) + ODD_LABELS)
    driver.checkpoint()
    driver.send(sample_messages(8))
    driver.dump(saved)
    rows = list(read_snapshot(io.BytesIO(saved.getvalue()))[1])
    return rows, examples | {f"{table}:{key.hex()}": value for table, key, value in rows}


def seeds():
    for target, value in world()[1].items():
        yield target.encode() + b"\n" + (FORMATS[value[:4]].open(value) if value[:4] in FORMATS else value)
    for kind in (b"own", b"records", b"labels"):
        yield from (kind + b"\n" + message for message in MESSAGES)


def run(data: bytes) -> str:
    """Whether the deployment "answered" afterwards, or "stopped" with a message. Anything else raises."""
    name, _, payload = data.partition(b"\n")
    (rows, examples), target = world(), name.decode("latin-1")
    if target in ("own", "records", "labels"):
        driver = Driver(OPTIONS, 1)
        driver.send([Incoming(b"0", payload, 0, target)] * 2)
        return use(driver)
    if target not in examples:
        return "answered"
    value = form.seal(payload) if (form := FORMATS.get(examples[target][:4])) else payload
    table, _, key = target.partition(":")
    # A worker stops at state that it cannot read. What comes on a topic must never stop it, unless it is newer.
    with contextlib.suppress(NewerVersionError, *([CorruptError] if key and table != "models" else [])):
        driver = Driver(OPTIONS, 1, rows=[*rows, (table, bytes.fromhex(key), value)] if key else rows)
        driver._offset = 10_000
        if not key:
            driver._deliver([Output(target, [None], [value], partition=0)])
        return use(driver)
    return "stopped"


def use(driver: Driver) -> str:
    results = driver.send([*sample_messages(6), Incoming(b"0", b'{"id": 0, "label": "new"}'), Incoming(b"2", None)])
    driver.dump(io.BytesIO())
    driver.finish()
    for _, prediction in results.predictions:
        shares = orjson.loads(prediction)["probabilities"].values()
        assert not shares or (None not in shares and abs(sum(shares) - 1) < 0.01), prediction
    return "answered"
