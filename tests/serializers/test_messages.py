import dataclasses
import json
import random

import orjson
import pytest

from collstream.errors import RefusedError
from collstream.learning.features.hashing import NUMBER, entries
from collstream.serializers.layout import Layout
from collstream.serializers.messages import Message, Parser, dump_record, load_record, rewrite
from support.parsing import accepted_alone

OWN = Parser(Layout(), "own")
PLANT = Layout(device_field="asset.tag", id_field="seq", label_field="finding", features_field=".", time_field="at")


@pytest.mark.parametrize(
    ("written", "label"),
    [
        ("1", "1"),
        ("1.0", "1"),
        ('"1"', "1"),
        ("0", "0"),
        ("false", "false"),
        ("null", None),
        ("NaN", None),
        ('""', None),
        ('" \\t"', None),
    ],
)
def test_labels_are_compared_as_text(written, label):
    assert OWN.parse(f'{{"features": {{}}, "label": {written}}}'.encode()).label == label


@pytest.mark.parametrize(
    ("value", "code", "named"),
    [
        (b"heat=1", "json", "not JSON"),
        (b"", "json", "empty"),
        (b'{"features": {"mode": "\xe9"}}', "json", "not JSON"),
        (b'{"features": {"mode": "\\ud800"}}', "json", "not JSON"),
        (b"[1]", "shape", "object"),
        (b'{"id": 1}', "shape", "no features and no label"),
        (b'{"features": 7}', "features", "features"),
        (b'{"features": {}, "label": {}}', "label", "label"),
        (b'{"features": {}, "label": 0.5}', "label", "label"),
        (b'{"id": 1, "label": " "}', "shape", "no features and no label"),
        (b'{"features": "[1]"}', "features", "features"),
        (b'{"$collstream": {"id": 1, "span": [2, 1]}}', "shape", "not as collstream writes"),
        (b'{"features": {}, "label": "' + b"x" * 257 + b'"}', "label", "256"),
        (b'{"features": {}, "id": true}', "id", "id"),
        (b'{"features": {}, "id": "' + b"x" * 257 + b'"}', "id", "256"),
        (b'{"label": "ok"}', "id", "id"),
        (b'{"label": "ok", "from": 5}', "id", "both from and to"),
        (b'{"label": "ok", "from": 5, "to": 4}', "time", "later"),
        (b'{"label": "ok", "from": "Tuesday", "to": 4}', "time", "from"),
        (b'{"features": ' + b"[" * 5000 + b"]" * 5000 + b"}", "nesting", "deep"),
        (b" " * 1_000_001, "size", "1,000,000"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_refusal_names_its_cause(value, code, named):
    with pytest.raises(RefusedError, match=named) as refusal:
        OWN.parse(value)
    assert refusal.value.code == code


@pytest.mark.parametrize("key", [None, b"", b"\xff", b"x" * 257])
def test_a_key_must_name_a_device(key):
    with pytest.raises(RefusedError, match="key"):
        OWN.device_of(key, b"{}")


@pytest.mark.parametrize("layout", [Layout(), Layout(time_field="at"), Layout(id_field="n"), Layout(ignore=("x",))])
def test_many_messages_are_read_as_each_would_be(layout):
    rng, parser = random.Random(0), Parser(layout, "records")
    odd = [None, "", "a", 7, 7.0, True, -(2**63), 2**70, "x" * 300, {}, [], {"x": 1}, "2026-03-03"]
    for _ in range(400):
        bodies = [{"id": "r", "n": 1, "at": 5, "features": {"x": 1, "y": 2}} for _ in range(5)]
        for body in bodies:
            for name in {"id", "n", "at"} - {layout.id_field, layout.time_field}:
                del body[name]
        rng.choice(bodies)[rng.choice(["id", "n", "at", "features", "label", "more"])] = rng.choice(odd)
        values = [json.dumps(body).encode() for body in bodies] + rng.choice([[], [], [None], [b"[]"], [b"{"]])
        many = parser.parse_many(values)
        for at, one in accepted_alone(parser, values, many):
            assert one == many.others.get(at, Message(many.ids[at], many.features[at], None, many.times_ms[at]))
            assert one.features is None or load_record(many.stored[at]) == one.features


def test_a_plants_own_json():
    reading = b'{"asset": {"tag": "P-7"}, "seq": 41, "heat": 0.93, "at": 1700000000}'
    finding = b'{"asset": {"tag": "P-7"}, "seq": 41, "finding": "worn"}'
    for kind in ("records", "mixed"):
        assert Parser(PLANT, kind).device_of(None, reading) == "P-7"
        assert Parser(PLANT, kind).parse(reading) == Message(41, {"heat": 0.93}, None, 1_700_000_000_000)
    for kind in ("labels", "mixed"):
        assert Parser(PLANT, kind).parse(finding) == Message(41, None, "worn")


def test_a_message_on_a_label_topic_is_only_a_label():
    assert Parser(PLANT, "labels").parse(b'{"seq": 1, "finding": "worn", "heat": 2}') == Message(1, None, "worn")
    with pytest.raises(RefusedError, match="no finding"):
        Parser(PLANT, "labels").parse(b'{"seq": 1, "heat": 2}')


def test_our_own_topic_keeps_our_format():
    parser = Parser(PLANT, "own")
    assert parser.device_of(b"k", b"{}") == "k"
    assert parser.parse(b'{"id": 1, "features": {"seq": 2}, "label": "a"}') == Message(1, {"seq": 2}, "a")


def test_ignored_and_named_fields_are_not_features():
    layout = Layout(features_field="data", label_field="data.truth", ignore=("debug.*", "data.serial", "*_at"))
    data = {"heat": 1, "truth": "a", "serial": 9, "debug": {"x": 1}, "gps": {"lat": 2, "fixed_at": 3}}
    message = Parser(layout, "records").parse(orjson.dumps({"data": data}))
    assert (message.features, message.label) == ({"heat": 1, "gps": {"lat": 2}}, "a")


def test_huge_integers_survive():
    message = OWN.parse(b'{"id": %d, "features": {"a": %d, "b": [%d]}}' % (2**70, 2**70, 10**400))
    assert message.id == str(2**70)
    assert load_record(dump_record(message.features)) == {"a": float(2**70), "b": [None]}


def test_a_span_of_dates_includes_its_last_day():
    assert OWN.parse(b'{"label": "x", "from": "1970-01-02", "to": "1970-01-02"}').span == (86_400_000, 172_799_999)


@pytest.mark.parametrize("parser", [OWN, Parser(Layout(features_field="."), "records"), Parser(Layout(), "labels")])
def test_a_withdrawal_is_a_label_message_without_a_label(parser):
    assert parser.parse(b'{"id": "r", "withdraw": true}') == Message("r", None, None)
    assert parser.parse(b'{"id": "r", "label": "worn", "withdraw": true}') == Message("r", None, None)
    assert parser.parse(b'{"from": 1, "to": 2, "withdraw": true}') == Message(None, None, None, span=(1000, 2000))
    assert parser.parse(b'{"id": "r", "label": "worn", "withdraw": false}') == Message("r", None, "worn")


@pytest.mark.parametrize(
    ("ends", "span"), [((1, 2), (1000, 2000)), ((2, 1), None), (("DE44 5001", "GB29 NWBK"), None), ((1, None), None)]
)
def test_a_label_with_an_id_has_a_span_too_if_its_ends_are_times_in_order(ends, span):
    value = orjson.dumps({"id": 7, "label": "fraud", "from": ends[0], "to": ends[1]})
    assert OWN.parse(value) == Message(7, None, "fraud", span=span)


@pytest.mark.parametrize(("written", "time_ms"), [(5, 5000), ("soon", None), (None, None)])
def test_a_label_keeps_its_own_time_if_that_is_readable(written, time_ms):
    value = orjson.dumps({"seq": 7, "finding": "worn", "at": written})
    assert Parser(PLANT, "labels").parse(value) == Message(7, None, "worn", time_ms)


def test_only_its_features_wait_with_a_record():
    for parser, value in [
        (OWN, b'{"id": 1, "features": {"heat": 1}}'),
        (OWN, b'{"features": {"heat": 1}, "email": "secret"}'),
        (Parser(Layout(ignore=("email",)), "own"), b'{"features": {"heat": 1, "email": "secret"}}'),
        (Parser(PLANT, "records"), b'{"asset": {"tag": "secret"}, "heat": 1}'),
    ]:
        stored = parser.parse(value).stored
        assert (load_record(stored), b"secret" in stored) == ({"heat": 1}, False)


def test_paths_and_ignored_fields_reach_into_json_in_strings_and_into_lists():
    layout = Layout(
        device_field="tags.0.value", features_field="data", label_field="data.more.truth", ignore=("*.email",)
    )
    data = {"heat": 1, "more": '{"truth": "worn", "load": 2}', "crew": [{"email": "secret", "age": 3}]}
    value = orjson.dumps({"tags": [{"value": "P-7"}], "data": orjson.dumps(data).decode()})
    assert Parser(layout, "records").device_of(None, value) == "P-7"
    message = Parser(layout, "records").parse(value)
    assert (message.label, load_record(message.stored)) == (
        "worn",
        {"heat": 1, "more": {"load": 2}, "crew": [{"age": 3}]},
    )


def test_features_in_a_string_wait_as_an_object():
    assert load_record(OWN.parse(b'{"features": "{\\"heat\\": 1}"}').stored) == {"heat": 1}


def test_labels_have_their_own_paths():
    layout = dataclasses.replace(
        PLANT,
        label_device_field="ticket.asset",
        label_id_field="ticket.reading",
        label_time_field="closed",
        from_field="outage.start",
        to_field="outage.end",
    )
    labels, ticket = Parser(layout, "labels"), {"ticket": {"asset": "P-7", "reading": 41}, "finding": "worn"}
    assert labels.device_of(None, orjson.dumps(ticket)) == "P-7"
    assert labels.parse(orjson.dumps(ticket | {"closed": 9})) == Message(41, None, "worn", 9000)
    assert labels.parse(b'{"finding": "worn", "outage": {"start": 1, "end": 2}}').span == (1000, 2000)
    assert Parser(layout, "records").parse(b'{"seq": 41, "heat": 1}') == Message(41, {"heat": 1}, None)
    with pytest.raises(RefusedError, match=r"needs ticket.reading, or both outage.start and outage.end"):
        labels.parse(b'{"finding": "worn", "seq": 41}')


def test_one_sensor_in_a_message_is_part_of_a_record():
    parser = Parser(Layout(sensor_field="tag", value_field="v.now", features_field="."), "records")
    assert parser.parse(b'{"id": 1, "tag": "heat", "v": {"now": 0}}') == Message(1, {"heat": 0}, None, partial=True)
    assert parser.parse(b'{"id": 1, "label": "worn"}') == Message(1, None, "worn")
    with pytest.raises(RefusedError, match="no tag and no label"):
        parser.parse(b'{"v": {"now": 0}}')


def test_settings_settle_ambiguous_numbers_and_times():
    parser = Parser(Layout(decimal="comma", time_field="at", time_format="%d/%m/%Y"), "own")
    message = parser.parse(b'{"at": "02/01/1970", "features": {"a": "1,234", "b": ["1.234 kg"], "c": "1,5"}}')
    numbers = [value for _, kind, value in entries(load_record(message.stored)) if kind == NUMBER]
    assert (message.time_ms, numbers, message.features["b"]) == (86_400_000, [1.234, 1.5], ["1234 kg"])


@pytest.mark.parametrize(
    "message",
    [
        Message(7, {"heat": 1.5}, "worn", 5),
        Message(None, {}, None, partial=True),
        Message("r", None, None),
        Message(2**62, None, "worn", 5, (-1, 2)),
        Message(None, None, "worn", span=(1, 1)),
    ],
)
def test_a_rewritten_message_reads_the_same_under_any_layout(message):
    for parser in OWN, Parser(PLANT, "records"), Parser(PLANT, "labels"):
        assert parser.parse(rewrite("P-7", message)) == message
    assert Parser(PLANT, "records").device_of(None, rewrite("P-7", message)) == "P-7"
