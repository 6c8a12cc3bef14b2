"""Many flat records are decoded into rows, and must mean what each means alone."""

import json
import random

import pytest

from collstream.learning.features.columns import hash_records, hash_rows
from collstream.pipeline.backtest.driver import Driver, Incoming
from collstream.serializers.layout import Layout
from collstream.serializers.messages import Message, Parser, load_record
from support.parsing import accepted_alone

ODD_VALUES = [
    *b'null true "" "a" "3,5" "two words" 7 7.0 -0 -0.0 1e400 1e-400 NaN -Infinity 01 1. [] [1] {} {"x":1}'.split(),
    *(str(number).encode() for number in (2**53 + 1, 2**63, -(2**63) - 1, 2**64, 10**30 + 1, 10**400)),
    *(
        b'"%b"' % text
        for text in (b"x" * 300, b"\\ud800", b"\\ud83d\\ude00", b"\xff", b"\t", b"\\u0000", b"2026-03-03")
    ),
    b"1" * 5000,
    b"0.1234567890123456789012345678901234567890",
]
ODD_FORMS = [
    b'{"id":%b,"features":{"x":1,"y":"a"}}',
    b'{"id":"r","features":%b}',
    b'{"id":"r","features":{"x":%b,"y":"a"}}',
    b'{"id":"r","features":{"y":%b,"x":1}}',
    b'{"id":"r","features":{"y":%b}}',
    b'{"id":"r","features":{"x":1,"y":"a","z":%b}}',
    b'{"id":"r","features":{"x":1,"\\u0078":%b}}',
    b'{"id":"r","features":{"x":1},"features":%b}',
    b'{"id":"r","features":{"x":1},"label":%b}',
    b'{"id":"r","features":{"x":1},"at":%b}',
    b'{"id":"r","features":{"x":1},"more":%b}',
    b'{"id":"r","features":{"x":1}} %b',
    b'{"id":"r","label":%b}',
    b'{"id":"r","withdraw":%b}',
]
USUAL = b'{"id":"r","features":{"x":0.5,"y":"b"}}'


def meanings(hashed, refusals):
    """Each record's entries in any order, or why it is refused."""
    entries = list(zip(*(column.tolist() for column in hashed[1:]), strict=True))
    rows = [sorted(entries[start:end]) for start, end in zip(hashed.starts, hashed.starts[1:], strict=False)]
    return [str(refusals[row]) if row in refusals else each for row, each in enumerate(rows)]


def hashed_together(many):
    features = [each for each in many.features if each is not None]
    return meanings(*(hash_rows(many.names, features) if many.names else hash_records(features)))


@pytest.mark.parametrize("layout", [Layout(), Layout(time_field="at")])
@pytest.mark.parametrize("place", [0, 10, 19])
@pytest.mark.parametrize("form", ODD_FORMS)
def test_an_odd_message_among_usual_ones_is_read_as_it_would_be_alone(layout, place, form):
    parser = Parser(layout, "records")
    for odd in ODD_VALUES:
        values, records = [form % odd if at == place else USUAL for at in range(20)], []
        many = parser.parse_many(values)
        for at, one in accepted_alone(parser, values, many):
            other = many.others.get(at, Message(many.ids[at], one.features, None, many.times_ms[at]))
            assert (repr(one.id), one.label, one.time_ms) == (repr(other.id), other.label, other.time_ms)
            assert (one.features is None) == (many.features[at] is None)
            if one.features is not None:
                assert repr(load_record(many.stored[at])) == repr(one.features)
                records += meanings(*hash_records([one.features]))
        assert hashed_together(many) == records, odd


def test_usual_records_and_their_labels_are_read_as_rows():
    many = Parser(Layout(), "own").parse_many([b'{"id":"q","label":"ok"}', *[USUAL] * 19])
    assert (many.names, many.features[:2], list(many.others)) == (("x", "y"), [None, (0.5, "b")], [0])


@pytest.mark.parametrize("name", ["", "a.b", "é", 'say "x"', "a\\b", "\n", "__class__", "f1", "x" * 300])
def test_a_feature_may_have_any_name(name):
    records = [{name: at, "x": 1.5} for at in range(20)]
    many = Parser(Layout(), "own").parse_many([json.dumps({"features": each}).encode() for each in records])
    assert hashed_together(many) == meanings(*hash_records(records))


@pytest.mark.parametrize("width", [6, 40])
def test_batching_changes_no_prediction_where_fields_come_in_any_order(width):
    rng, messages = random.Random(0), []
    for number in range(1500):
        features = {f"x{at}": round(rng.gauss(0, 1), 2) for at in rng.sample(range(width), width)}
        device, label = b"d%d" % (number % 5), "fault" if features["x0"] > 1 else "ok"
        for body in {"id": number, "features": features}, {"id": number, "label": label}:
            messages.append(Incoming(device, json.dumps(body).encode()))
    together, apart = Driver(partitions=1, lag_records=300), Driver(partitions=1, lag_records=300)
    one_by_one = [prediction for message in messages for prediction in apart.send([message]).predictions]
    assert together.send(messages).predictions == one_by_one
