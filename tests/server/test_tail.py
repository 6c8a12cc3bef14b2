import asyncio

from collstream.server import tail
from collstream.topics.admin import Admin


def test_a_busy_partition_is_let_go_while_nobody_waits_and_taken_up_again_at_its_end(site):
    site.create_topic("predictions")
    partition, heard, failures = (site.topic("predictions"), 0), [], []

    async def until(done):
        async with asyncio.timeout(60):
            while not done():
                await asyncio.sleep(0.01)

    async def wait_for_own(reader, value):
        async with reader.listening([partition], [b"mine"], lambda message: heard.append(message.value())):
            await asyncio.to_thread(site.send, [("other", "x"), ("mine", value)], "predictions")
            await until(lambda: value in heard)

    async def run():
        reader = tail.Tail(site.connection, site.deployment, Admin(site.connection), failures.append)
        await wait_for_own(reader, b"first")
        assert reader._watches
        await asyncio.to_thread(site.send, [("mine", "unwanted")] * 2 * tail.MAX_IDLE_MESSAGES, "predictions")
        await until(lambda: not reader._watches)
        await wait_for_own(reader, b"second")
        reader.close()
        await until(lambda: not reader.thread.is_alive())

    asyncio.run(run())
    assert (heard, failures) == ([b"first", b"second"], [])
