import random
from collections import Counter

from aiokafka.partitioner import murmur2

from collstream.pipeline.partitioning import partition_of
from collstream.pipeline.stages.protocol import MAX_ROW_BYTES
from collstream.pipeline.stages.router import Router
from collstream.serializers.layout import Layout
from collstream.serializers.packets import Source, load_packet

SOURCE = Source("readings", 3, "a", "records")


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
    values = [rng.choice([None, b"", b"{}", rng.randbytes(300_000)]) for _ in keys]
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
