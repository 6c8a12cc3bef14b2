import asyncio

import pytest

from collstream.cli.local.broker import free_port
from collstream.errors import CollstreamError
from collstream.pipeline.stages.protocol import Output
from collstream.runtime.producer import MAX_UNSENT_BYTES, OutputProducer
from collstream.topics.connection import Connection
from collstream.topics.deployment import Deployment


def test_what_was_sent_is_acknowledged_under_steady_output(site):
    limits = site.ensure_topics().max_message_bytes

    async def send_for_ever():
        producer = OutputProducer(site.connection, site.deployment, limits)
        pump = asyncio.create_task(producer.pump())
        producer.send([Output("predictions", [b"a", b"b"] * 500, [b"early"] * 1000, partition=p) for p in (None, 1)])
        early = asyncio.ensure_future(producer.acknowledged())
        async with asyncio.timeout(60):
            while not early.done():
                producer.send([Output("predictions", [b"c"], [b"late"])])
                await asyncio.sleep(0.001)
        pump.cancel()

    asyncio.run(send_for_ever())
    assert [message.value() for message in site.read("predictions")].count(b"early") == 2000


def test_a_refused_message_is_never_taken_for_acknowledged(site):
    site.create_topic("predictions", max_message_bytes=1000)

    async def send_too_much():
        producer = OutputProducer(site.connection, site.deployment, {site.topic("predictions"): 1000})
        producer.send([Output("predictions", [b"a"] * 2, [bytes(1_100_000), b"small"], partition=0)])
        acknowledged = asyncio.ensure_future(producer.acknowledged())
        with pytest.raises(CollstreamError, match="cannot write to"):
            await asyncio.wait_for(producer.pump(), 60)
        assert not acknowledged.done()

    asyncio.run(send_too_much())


def test_it_fills_while_kafka_is_away():
    producer = OutputProducer(
        Connection(brokers=f"127.0.0.1:{free_port()}"), Deployment(), {"collstream.by-device": 8 << 20}
    )
    for _ in range(MAX_UNSENT_BYTES >> 20):
        assert not producer.full
        producer.send([Output("by-device", [None], [bytes(1 << 20)], partition=0)])
    assert producer.full
