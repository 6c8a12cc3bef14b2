import random
import sys
from collections import Counter
from datetime import datetime
from decimal import Decimal

import orjson
import pytest
from aiokafka.partitioner import murmur2

from collstream.errors import CollstreamError
from collstream.pipeline.partitioning import partition_of
from collstream.pipeline.stages.protocol import MAX_ROW_BYTES
from collstream.pipeline.stages.router import Router
from collstream.serializers.inputs.reader import Decoding
from collstream.serializers.inputs.transform import Transform, TransformOptions
from collstream.serializers.layout import Layout
from collstream.serializers.messages import Message, Parser
from collstream.serializers.packets import Source, load_packet

SOURCE = Source("readings", 3, "a", "records")
LABELS = Source("tickets", 0, "b", "labels")


def route(keys, values, layout=None, partitions=4):
    count = len(keys)
    return Router(layout or Layout(), partitions, Counter()).route(SOURCE, range(count), [5] * count, keys, values, 9)


def test_devices_are_partitioned_as_java_does():
    rng = random.Random(0)
    for length in range(1, 40):
        device = "".join(rng.choices("abcé風-0", k=length))
        assert partition_of(device, 13) == (murmur2(device.encode()) & 0x7FFFFFFF) % 13


def test_every_message_arrives_once_and_in_order_in_packets_that_fit():
    rng = random.Random(0)
    keys = [b"%d" % rng.randrange(50) for _ in range(400)]
    values = [rng.choice([None, b"", b"{}", b"{" + rng.randbytes(300_000)]) for _ in keys]
    found = {}
    for output in route(keys, values):
        packets = [load_packet(value) for value in output.values]
        offsets = [offset for packet in packets for offset in packet.offsets]
        assert offsets == sorted(offsets)
        assert max(map(len, output.values)) < MAX_ROW_BYTES / 2
        for packet in packets:
            assert {partition_of(device, 4) for device in packet.devices} == {output.partition}
            found |= dict(zip(packet.offsets, zip(packet.devices, packet.values, strict=True), strict=True))
    assert found == {n: (key.decode(), value) for n, (key, value) in enumerate(zip(keys, values, strict=True))}


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [(b"\xff", b"{}", "the key is not UTF-8"), (b"known", b"{" * 1_000_001, "the message has 1,000,001 bytes")],
    ids=["new key", "known key"],
)
def test_one_batch_may_hold_known_devices_new_ones_and_a_bad_message(key, value, reason):
    router = Router(Layout(), 1, Counter())
    router.route(SOURCE, [0], [5], [b"known"], [b"{}"], 9)
    keys, values = [b"new", b"known", key, b"new"], [b"{}", b"{}", value, b"{}"]
    letters, routed = router.route(SOURCE, range(1, 5), [5] * 4, keys, values, 9)
    packet = load_packet(routed.values[0])
    assert (packet.offsets, packet.devices) == ([1, 2, 4], ["new", "known", "new"])
    assert [(each["offset"], reason in each["reason"]) for each in letters.headers] == [("3", True)]


def test_the_device_may_be_a_field_and_the_key_is_kept_for_dead_letters():
    values = [b'{"asset": {"tag": 7}}', b'{"asset": {"tag": "7"}}', b'{"asset": 1}']
    letters, routed = route([None, b"\xff", b"k"], values, Layout(device_field="asset.tag"))
    packet = load_packet(routed.values[0])
    assert (packet.devices, packet.keys) == (["7", "7"], [None, b"\xff"])
    assert letters.headers == (
        {"reason": "asset.tag is missing or empty", "topic": "readings", "partition": "3", "offset": "2"},
    )


def test_a_dead_letter_always_fits_its_topic():
    (letters,) = route([b"a", b"b"], [bytes(1_048_500), bytes(20_000_000)])
    assert len(letters.values[0]) == 1_048_500
    assert len(letters.values[1]) < MAX_ROW_BYTES
    assert "cut short" in letters.headers[1]["reason"]


def routed(values, layout=None, decoding=None, source=SOURCE, keys=None):
    """Each record or label that arrives as (offset, item, device, message, original), and the dead letters."""
    layout, count = layout or Layout(), len(values)
    values = [value if isinstance(value, bytes | None) else orjson.dumps(value) for value in values]
    router, rows, letters = Router(layout, 4, Counter(), decoding), [], {}
    for output in router.route(source, range(count), [5] * count, keys or [b"gateway"] * count, values, 9):
        if output.topic == "dead-letters":
            letters = {int(h["offset"]): (h["reason"], v) for h, v in zip(output.headers, output.values, strict=True)}
            continue
        for packet in map(load_packet, output.values):
            size = len(packet.offsets)
            messages = [value and Parser(layout, source.kind).parse(value) for value in packet.values]
            columns = packet.offsets, packet.items or [-1] * size, packet.devices, messages
            own = list(zip(*columns, packet.originals or [None] * size, strict=True))
            assert [row[:2] for row in own] == sorted(row[:2] for row in own)
            rows += own
    return sorted(rows, key=lambda row: row[:2]), letters


def test_a_list_of_objects_needs_no_setting():
    records = [{"id": 1, "features": {"heat": 1}}, {"id": 1, "label": "worn"}]
    rows, letters = routed([records[0], records, [], None, b" " + orjson.dumps(records[0])])
    record, label = Message(1, {"heat": 1}, None), Message(1, None, "worn")
    assert (rows, letters) == (
        [
            (0, -1, "gateway", record, None),
            (1, 0, "gateway", record, None),
            (1, 1, "gateway", label, orjson.dumps(records)),
            (3, -1, "gateway", None, None),
            (4, -1, "gateway", record, None),
        ],
        {},
    )


def test_a_message_that_was_serialised_twice_is_read():
    (row,), _ = routed([orjson.dumps('{"features": {"heat": 1}}')])
    assert row[3] == Message(None, {"heat": 1}, None)


def test_paths_are_tried_in_the_item_and_then_in_the_message():
    layout = Layout(each_field="data.rows", device_field="asset.tag", time_field="at", features_field=".")
    items = [{"heat": 1}, {"heat": 2, "at": 8, "asset": {"tag": "P-9"}}]
    rows, _ = routed([{"asset": {"tag": "P-7"}, "at": 7, "from": "plant", "data": {"rows": items}}], layout)
    assert [row[1:4] for row in rows] == [
        (0, "P-7", Message(None, {"heat": 1}, None, 7000)),
        (1, "P-9", Message(None, {"heat": 2}, None, 8000)),
    ]


def test_one_ticket_may_label_a_list_of_devices():
    ticket = {"label": "worn", "from": 1, "to": 2, "assets": [{"tag": "P-7"}, {"tag": "P-9"}]}
    rows, _ = routed([ticket], Layout(each_field="assets", label_device_field="tag"), source=LABELS)
    assert [row[2:4] for row in rows] == [
        (tag, Message(None, None, "worn", span=(1000, 2000))) for tag in ("P-7", "P-9")
    ]


def test_a_list_of_sensors():
    layout = Layout(each_field="e", sensor_field="n", value_field="v", device_field="bn")
    rows, _ = routed([{"bn": "P-7", "e": [{"n": "heat", "v": 1}, {"n": "load", "v": 2}]}], layout)
    assert [row[3] for row in rows] == [Message(None, f, None, partial=True) for f in ({"heat": 1}, {"load": 2})]


@pytest.mark.parametrize(
    ("items", "reason"),
    [
        ([{"features": {}}, 7], "item 1: the message is not a JSON object"),
        ([{"features": {}}, {"id": 1}], "item 1: the message has no features and no label"),
        ([{"features": {}}, {"features": {"x": [0] * 5000}}], "item 1: features hold over 4096"),
        ([{"features": {}}] * 10_001, "over 10,000 records"),
        ("none", "rows must be a list"),
    ],
    ids=range(5),
)
def test_a_bad_item_refuses_its_whole_message(items, reason):
    rows, letters = routed([{"rows": items}, {"features": {}}], Layout(each_field="rows"))
    assert ([row[0] for row in rows], list(letters)) == ([1], [0])
    assert (reason in letters[0][0], letters[0][1]) == (True, orjson.dumps({"rows": items}))


def test_a_small_message_cannot_expand_into_a_huge_one():
    _, letters = routed([{"features": {"note": "x" * 500_000}, "rows": [{}] * 9000}], Layout(each_field="rows"))
    assert "expands to over" in letters[0][0]
    rows, _ = routed([[{"id": n, "label": "worn"} for n in range(9000)]])
    assert (len(rows), {row[4] for row in rows}) == (9000, {None})


def from_line(message, key, topic):
    if message == "boom":
        raise KeyError("heat\n")
    if message == "exit":
        sys.exit(1)
    if message == "one":
        return {"features": {"cost": Decimal("1.5")}, "time": datetime(1970, 1, 2)}
    if message != "heartbeat":
        return ({"device": f"{topic}/{key}/{n}", "features": {"heat": int(n)}} for n in message.split())
    return None


def test_a_transform_gives_none_one_or_many_and_its_exception_refuses_one_message():
    decoding = Decoding(transform=Transform(from_line))
    rows, letters = routed([b"heartbeat", b"one", b"3 4", b"boom", b"5 x", b"exit", None], decoding=decoding)
    assert [row[:4] for row in rows] == [
        (1, -1, "gateway", Message(None, {"cost": 1.5}, None, 86_400_000)),
        (2, 0, "readings/gateway/3", Message(None, {"heat": 3}, None)),
        (2, 1, "readings/gateway/4", Message(None, {"heat": 4}, None)),
    ]
    assert list(letters) == [3, 4, 5, 6]
    assert letters[3] == ("the transform raised KeyError: 'heat\\\\n'", b"boom")


def test_our_own_topic_is_not_transformed():
    rows, _ = routed([{"features": {}}], None, Decoding(transform=Transform(from_line)), SOURCE._replace(kind="own"))
    assert rows[0][3] == Message(None, {}, None)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("json", "module:function"),
        ("no_such_module:f", "No module named"),
        ("json:nope", "no attribute"),
        ("operator:add", "a function of a message"),
        ("asyncio:sleep", "not an async one"),
    ],
)
def test_a_transform_that_cannot_work_is_refused_at_the_start(name, cause):
    with pytest.raises(CollstreamError, match=cause):
        TransformOptions(name).load()


def test_a_framed_message_with_no_registry_says_so():
    _, letters = routed([b"\0\0\0\0\1\2", b"{}"], keys=[b"k", b"\0\0\0\0\1\xff"])
    assert [reason for reason, _ in letters.values()] == [
        f"the {part} is framed for a schema registry; set COLLSTREAM_SCHEMA_REGISTRY_URL" for part in ("message", "key")
    ]
