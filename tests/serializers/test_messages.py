import orjson
import pytest

from collstream.errors import RefusedError
from collstream.serializers.layout import Layout
from collstream.serializers.messages import Message, Parser, dump_record, load_record
from collstream.serializers.times import read_time_ms

OWN = Parser(Layout(), "own")
PLANT = Layout(device_field="asset.tag", id_field="seq", label_field="finding", features_field=".", time_field="at")


@pytest.mark.parametrize(
    ("written", "label"),
    [("1", "1"), ("1.0", "1"), ('"1"', "1"), ("0", "0"), ("false", "false"), ("null", None), ("NaN", None)],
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
        (b'{"features": {}, "label": ""}', "label", "empty"),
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


@pytest.mark.parametrize(
    "written",
    [1701011200, 1701011200000, "1701011200", "1701011200000", "2023-11-26T15:06:40Z", "2023-11-26 16:06:40+01:00"],
)
def test_times(written):
    assert read_time_ms(written, "at") == 1_701_011_200_000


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
