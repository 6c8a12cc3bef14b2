"""Avro, Protobuf and JSON Schema, as Confluent's serializers write them to a real registry."""

import json
import uuid
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import api_pb2, type_pb2

from collstream.errors import CollstreamError, RefusedError, UnavailableError
from collstream.pipeline.stages.router import Router
from collstream.serializers.inputs import schemas
from collstream.serializers.inputs.protobuf import ProtobufReader
from collstream.serializers.inputs.reader import Decoding, Reader, Received
from collstream.serializers.layout import Layout
from collstream.serializers.packets import Source
from collstream.topics.registry import RegistryOptions
from support.kafka import wait_for
from support.registry import PASSWORD, Apicurio, Gateway

pytestmark = pytest.mark.kafka
MOMENT = datetime(2026, 3, 3, 8, 15, tzinfo=UTC)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    registry = Apicurio(tmp_path_factory.mktemp("registry"))
    try:
        registry.start()
        registry.wait_ready()
        yield registry
    finally:
        registry.kill()


@pytest.fixture
def gateway(registry, tmp_path):
    with Gateway(registry, tmp_path) as gateway:
        yield gateway


def reader(url, **layout):
    return Reader(Layout(features_field=".", **layout), "records", Decoding(RegistryOptions(url).connect()))


def record(name="Reading", **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": kind} for n, kind in fields.items()]}


def avro(registry, schema, value, part=MessageField.VALUE):
    return AvroSerializer(registry.client, json.dumps(schema))(value, SerializationContext(uuid.uuid4().hex, part))


def framed(registry, kind, text, *references, subject=None):
    """The bytes that name a new schema."""
    number = registry.client.register_schema(subject or uuid.uuid4().hex, Schema(text, kind, list(references)))
    return b"\0" + number.to_bytes(4)


def test_avros_unions_and_logical_types(registry):
    schema = record(
        id={"type": "string", "logicalType": "uuid"},
        at={"type": "long", "logicalType": "timestamp-micros"},
        serviced={"type": "int", "logicalType": "date"},
        cost={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        heat=["null", "double", "string"],
        gps=["null", record("Fix", lat="float")],
        mode={"type": "enum", "name": "Mode", "symbols": ["ECO"]},
        extra={"type": "map", "values": {"type": "array", "items": "int"}},
        label=["null", "string"],
    )
    plain = {"heat": 1.5, "gps": {"lat": 0.5}, "mode": "ECO", "extra": {"fft": [1, 2]}}
    typed = {
        "id": uuid.UUID(int=1),
        "at": MOMENT,
        "serviced": date(2026, 1, 2),
        "cost": Decimal("-12.50"),
        "label": None,
    }
    key = avro(registry, record("Key", pump="long"), {"pump": 7}, MessageField.KEY)
    ((device, message, _),) = reader(registry.url, time_field="at").parse(
        Received("t", key, avro(registry, schema, plain | typed))
    )
    assert (device, message.id, message.time_ms) == ("7", str(uuid.UUID(int=1)), MOMENT.timestamp() * 1000)
    assert message.features == plain | {"serviced": "2026-01-02", "cost": -12.5}


def test_keys_of_each_kind(registry):
    read = reader(registry.url).keyed_device
    keys = [("string", "P-7"), (record(site="string", pump="int"), {"site": "north", "pump": 7})]
    names = [read(Received("t", avro(registry, *key, MessageField.KEY), None)) for key in keys]
    assert [*names, read(Received("t", b"P-7", None))] == ["P-7", "north/7", "P-7"]


def test_schemas_that_refer_to_others(registry):
    read = reader(registry.url).body_of
    framed(registry, "AVRO", json.dumps(record("Part", size="int")), subject="part")
    name = framed(registry, "AVRO", json.dumps(record(part="Part")), SchemaReference("Part", "part", 1))
    assert read(Received("t", None, name + b"\x0e")) == {"part": {"size": 7}}
    # Confluent's serializer registers each file that this type's imports, as a compiled descriptor.
    api = api_pb2.Api(name="pump", syntax=type_pb2.SYNTAX_PROTO3, methods=[api_pb2.Method(request_streaming=True)])
    value = ProtobufSerializer(api_pb2.Api, registry.client)(api, SerializationContext("api", MessageField.VALUE))
    body = read(Received("t", None, value))
    assert (body["name"], body["syntax"], body["methods"][0]["request_streaming"]) == ("pump", "SYNTAX_PROTO3", True)


def test_protobuf_from_its_source_as_java_registers_it(registry):
    framed(registry, "PROTOBUF", 'syntax = "proto3"; package plant; message Fix { sint32 lat = 1; }', subject="fix")
    source = """syntax = "proto3";
        package plant;
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        import "plant/fix.proto";
        message Other {}
        message Outer {
          message Reading {
            enum Mode { ECO = 0; TURBO = 1; }
            int64 run_count = 1; double heat = 2; Mode mode = 3; google.protobuf.Timestamp at = 4; Fix gps = 5;
            google.protobuf.Int32Value load = 6; optional string label = 7; map<string, int32> extra = 8;
          }
        }"""
    name = framed(registry, "PROTOBUF", source, SchemaReference("plant/fix.proto", "fix", 1))
    places = bytes([4, 2, 0])  # Two of them: the second type, and the first in it.
    fields = bytes.fromhex("0805" "22020801" "2a020803" "3200" "42050a016b1001")  # fmt: skip
    assert reader(registry.url).body_of(Received("t", None, name + places + fields)) == {
        "run_count": 5,
        "heat": 0,
        "mode": "ECO",
        "at": "1970-01-01T00:00:01Z",
        "gps": {"lat": -2},
        "load": 0,
        "extra": {"k": 1},
    }


def test_the_protobuf_files_that_confluents_registry_takes_as_given():
    source = """syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        message Bill { confluent.type.Decimal cost = 1 [(confluent.field_meta) = {doc: "in euros"}]; }"""
    payload = bytes.fromhex("00 0a05 0a017d 1802")
    assert ProtobufReader(schemas.Schema("PROTOBUF", source)).read(payload) == {"cost": 1.25}


def test_json_schema(registry):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Reading", "type": "object"}
    value = framed(registry, "JSON", json.dumps(schema | {"properties": {"heat": {"type": "number"}}})) + b'{"heat": 1}'
    assert reader(registry.url).parse(Received("t", b"P-7", value))[0].message.features == {"heat": 1}


def test_what_cannot_be_decoded_is_refused(registry):
    good = avro(registry, record(heat="double"), {"heat": 1.0})
    endless = framed(registry, "AVRO", json.dumps({"type": "array", "items": "null"})) + b"\xfe" * 8 + b"\x7f"
    deep = framed(registry, "AVRO", json.dumps(record(next=["null", "Reading"]))) + b"\2" * 900_000 + b"\0"
    for value, cause in [
        (b"\0\0\1\0\0{}", "the registry has no schema 65536"),
        (b"\0\xff\xff\xff\xff{}", "the registry has no schema"),
        (b"\1" + b"x" * 20, "the registry has no schema 78787878-"),
        (good[:-1], "do not fit the schema"),
        (good + b"!", "left over"),
        (endless, "an array of empty items"),
        (deep, "do not fit the schema"),
    ]:
        with pytest.raises(RefusedError, match=cause):
            reader(registry.url).parse(Received("t", b"P-7", value))


def test_only_the_registrys_own_word_refuses_a_message(registry, gateway):
    values, counters = [b"junk", avro(registry, record(heat="double"), {"heat": 1.0})], Counter()

    def route(**changes):
        decoding = Decoding(RegistryOptions(**gateway.settings | changes).connect())
        router = Router(Layout(features_field="."), 1, counters, decoding)
        return router.route(Source("t", 0, "", "records"), [0, 1], [0, 0], [b"a", b"a"], values, 0)

    with pytest.raises(UnavailableError, match="ConnectError"):
        route()
    gateway.open()
    for changes, cause in [
        ({"schema_registry_password": "wrong"}, "refuses the login"),
        ({"schema_registry_ca_file": ""}, "CERTIFICATE_VERIFY_FAILED"),
        ({"schema_registry_url": gateway.settings["schema_registry_url"] + "x"}, "the whole URL"),
    ]:
        with pytest.raises(UnavailableError, match=cause):
            route(**changes)
    assert not counters
    assert [output.topic for output in route()] == ["dead-letters", "by-device"]


def test_a_password_in_the_url_is_refused_unseen():
    with pytest.raises(CollstreamError) as refusal:
        RegistryOptions("https://me:s3cret@registry.example")
    assert "s3cret" not in str(refusal.value)


def test_a_worker_waits_for_the_registry_and_loses_nothing(registry, gateway, site):
    site.settings |= gateway.settings | {"record_topics": site.create_topic("readings"), "features_field": "."}
    site.settings |= {"label_topics": site.create_topic("findings"), "early_label_seconds": 1}
    old, new, producer = record(id="long", heat="double"), record(id="long", heat="double", load="int"), site.producer()
    for number in range(30):
        key, headers = avro(registry, "string", "P-7", MessageField.KEY), {}
        value = avro(registry, new if number > 10 else old, {"id": number, "heat": 1.0, "load": 2})
        if number % 3 == 0:  # Moved by hand: Confluent's serializer puts only GUIDs there, and this registry has none.
            key, value, headers = key[5:], value[5:], {"__key_schema_id": key[:5], "__value_schema_id": value[:5]}
        producer.produce(site.topic("readings"), value, key, headers=headers)
    producer.produce(site.topic("readings"), unknown := b"junk", b"P-7", headers={"__value_schema_id": b"\0\0\1\0\0"})
    assert producer.flush(60) == 0
    findings = [avro(registry, record(id="long", label="string"), {"id": id_, "label": "worn"}) for id_ in (5, 999)]
    site.send([("P-7", value) for value in findings], "findings")
    worker = site.add_worker()
    wait_for("a word of the registry", lambda: "cannot use the schema registry" in worker.log.read_text())
    site.send([("P-8", {"features": {"heat": 1}})])
    wait_for("the topic that needs no registry", lambda: site.read("predictions"), every=1)
    assert (len(site.read("predictions")), site.read("dead-letters"), worker.alive) == (1, [], True)
    assert site.run("doctor").returncode == 1

    gateway.open()
    wait_for("the rest", lambda: site.counts() == {"P-7": (30, 1), "P-8": (1, 0)}, every=1)
    wait_for("the dead letters", lambda: len(site.read("dead-letters")) == 2, every=1)
    letters = {letter.value(): dict(letter.headers()).get("__value_schema_id") for letter in site.read("dead-letters")}
    assert letters == {unknown: b"\0\0\1\0\0", findings[1]: None}
    assert "Devices: 2. P-7 (32)" in site.run("doctor").stdout
    assert PASSWORD not in worker.log.read_text()
