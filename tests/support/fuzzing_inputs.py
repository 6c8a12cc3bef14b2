"""What the fuzzer runs on the readers of users' messages and files. They may refuse, and must raise nothing else.

An input is a line that names a target, and then a payload.
"""

import atexit
import base64
import functools
import io
import json
import math
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf import api_pb2, source_context_pb2, type_pb2

from collstream.cli.doctor.command import proposed
from collstream.cli.doctor.sample import Fetched, Topic
from collstream.errors import CollstreamError, RefusedError
from collstream.learning.features.columns import encode
from collstream.learning.features.hashing import entries
from collstream.library.evaluation.inputs import Inputs
from collstream.library.evaluation.options import BacktestOptions
from collstream.library.files import FileOptions
from collstream.pipeline.options import Layout, Options
from collstream.pipeline.stages.router import Router
from collstream.serializers.inputs.reader import Decoding, Received
from collstream.serializers.inputs.schemas import Schema
from collstream.serializers.inputs.transform import Transform
from collstream.serializers.messages import Parser
from collstream.serializers.packets import Source, load_packet
from collstream.serializers.times import read_time_ms

_FIELDS = {
    "pump": "string",
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "cost": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "rows": {"type": "array", "items": {"type": "map", "values": ["null", "double", "Reading"]}},
}
AVRO = {"type": "record", "name": "Reading", "fields": [{"name": name, "type": kind} for name, kind in _FIELDS.items()]}
FLAT = {"device_field": "pump", "time_field": "at", "features_field": "."}
LAYOUTS = {
    "framed": Layout(features_field="."),
    "items": Layout(**FLAT, each_field="rows", ignore=("*.secret",), decimal="comma", time_format="%d/%m/%Y"),
    "sensors": Layout(**FLAT, sensor_field="tag", value_field="v.0"),
    "transform": Layout(),
}
MESSAGES = [
    b'{"pump": 7, "at": "1/2/2026", "rows": [{"a": "1,234 kg", "b": "{\\"secret\\": [1]}"}, {"id": 1, "label": "x"}]}',
    b'[{"pump": "a", "tag": "heat", "v": [1.5], "at": {"seconds": 5}}, {"pump": "a", "withdraw": true, "id": 2}]',
    b'{"$collstream": {"device": "a", "id": 1, "label": "x", "time": 5, "span": [1, 2]}}',
    b'{"device": "a", "features": {"x": ["1.5", "2"]}, "time": 20260303, "partial": true}',
]
TEXTS = ["($1,234.50)", "-1.234,5e3 km/h", "1 days 00:05:30", "PT1H5M", '{"a": ["1", 2]}', "3 Mar 2026 8:15 pm CET"]
TEXTS += ["31/01/2026 08:15 Europe/Paris", "/Date(1772525700000)/", "20260303081500"]
COLUMNS = {"device": ["a", "b"], "id": [1, 2], "at": [datetime(2026, 3, 3)] * 2, "x": ["1,5 kg", "7"], "label": [1, 0]}
TABLES = [
    b"Pumps\ndevice;id;at;x;label\na;1;31/01/2026;1.234,5 EUR;ok\nb;2;01/02/2026;(3);\n",
    b'device at x label\n"1" a 5 007 ok\n"2" b 6 2.10 worn\n',
    b"device,id,label,from,to,at\na,1,worn,,,\nb,,worn,2026-03-03,2026-03-04,5\n",
]


class Schemas:
    def get(self, name):
        files = source_context_pb2, type_pb2, api_pb2
        texts = [(file.DESCRIPTOR.name, base64.b64encode(file.DESCRIPTOR.serialized_pb).decode()) for file in files]
        known = {
            1: Schema("AVRO", json.dumps(AVRO)),
            2: Schema("PROTOBUF", texts[-1][1], texts[:-1]),
            3: Schema("JSON", ""),
        }
        if name not in known:
            raise RefusedError("schema", "there is no such schema")
        return known[name]


def seeds():
    avro, parquet, workbook, book = io.BytesIO(), io.BytesIO(), io.BytesIO(), openpyxl.Workbook()
    fastavro.schemaless_writer(avro, AVRO, {"pump": "a", "at": 5, "cost": b"\1", "rows": [{"heat": 1.5}]})
    api = api_pb2.Api(name="a", methods=[api_pb2.Method(options=[type_pb2.Option(name="b")])])
    pq.write_table(pa.table(COLUMNS), parquet, compression="none")
    for row in [list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]:
        book.active.append(row)
    book.save(workbook)
    payloads = {
        "text": [text.encode() for text in TEXTS],
        "framed": [b"\0\0\0\0\1" + avro.getvalue(), b"\0\0\0\0\2\0" + api.SerializeToString(), b"\0\0\0\0\3{}"],
        **dict.fromkeys(("items", "sensors", "transform", "doctor"), MESSAGES),
        "csv": TABLES,
        "labels": TABLES,
        "jsonl": [b"\n".join(MESSAGES), b"[\n" + MESSAGES[0] + b"]"],
        "parquet": [parquet.getvalue()],
        "xlsx": [workbook.getvalue()],
    }
    return [target.encode() + b"\n" + payload for target in payloads for payload in payloads[target]]


def run(data: bytes) -> str:
    """Whether it was "read" or "refused"."""
    name, _, payload = data.partition(b"\n")
    try:
        if (target := name.decode("latin-1")) == "text":
            read_text(payload.decode(errors="ignore"))
        elif target in LAYOUTS:
            return route(target, payload)
        elif target == "doctor":
            messages = [Fetched(Received("t", None, line), 0, 0, 0) for line in payload.split(b"\n") * 3]
            proposed([Topic("t", "records", messages), Topic("u", "labels", messages[:1])], Options(), Decoding())
        elif target in ("csv", "labels", "jsonl", "parquet", "xlsx"):
            read_file(target, payload)
    except CollstreamError:
        return "refused"
    return "read"


def read_text(text):
    found = list(entries({"x": text}))
    assert all(math.isfinite(value) for _, _, value in found if not isinstance(value, str))
    assert encode([{"x": text}]).kinds.tolist() == [kind for _, kind, _ in found]
    assert abs(read_time_ms(text, "at")) < 2**53


@functools.cache
def router(target):
    transform = Transform(lambda message: message) if target == "transform" else None
    return Router(LAYOUTS[target], 2, Counter(), Decoding(Schemas(), transform))


def route(target, value):
    """What the router has split must be good for the devices stage, or only part of a message would be taken."""
    keys = [b"a", value[:300]]
    outputs = router(target).route(Source("t", 0, "", "records"), [0, 1], [0, 0], keys, [value] * 2, 0)
    packets = [load_packet(each) for output in outputs if output.topic == "by-device" for each in output.values]
    for packet in packets:
        for each, item in zip(packet.values, packet.items or [-1] * len(packet.values), strict=True):
            try:
                encode([Parser(LAYOUTS[target], "records").parse(each).features or {}])
            except RefusedError:
                assert item == -1
                return "refused"
    return "read" if packets else "refused"


@functools.cache
def folder():
    scratch = tempfile.TemporaryDirectory()
    atexit.register(scratch.cleanup)
    Path(scratch.name, "records.csv").write_bytes(TABLES[0])
    return Path(scratch.name)


def read_file(target, content):
    (path := folder() / f"file.{'csv' if target == 'labels' else target}").write_bytes(content)
    files = [folder() / "records.csv", path] if target == "labels" else [path]
    options = FileOptions(time=None if target == "jsonl" else "at")
    with Inputs(Options(layout=Layout(**FLAT)), BacktestOptions(), options, None, lambda _: None) as inputs:
        list(inputs.events(*files))
