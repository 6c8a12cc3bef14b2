"""Offsets of an input that cannot be read, and how the input goes on past them."""

import asyncio
import logging

from confluent_kafka import Message

from ..errors import CollstreamError
from ..pipeline.stages.protocol import Output
from ..topics.consumers import MAX_BATCH_BYTES, end_of_batch
from ..topics.reader import Reader
from .context import WorkerContext
from .inputs import Input

log = logging.getLogger(__name__)


async def pass_missing_offsets(context: WorkerContext, input: Input) -> None:
    """Move an input whose next offset lies outside its partition. If Kafka does not answer, it stays where it is."""
    tp = input.tp
    try:
        first = (await asyncio.to_thread(context.admin.first_offsets, [tp]))[tp]
        end = (await asyncio.to_thread(context.admin.end_offsets, [tp], committed=False))[tp]
    except CollstreamError:
        return await asyncio.sleep(1)
    if await context.survey([tp.topic]) and context.cluster.topics[tp.topic].id == input.topic_id:
        if (lost := first - input.fetched) > 0:
            log.error("Retention deleted %d messages of %s, partition %d, before they were read", lost, *tp)
            context.counters["records_lost_total",] += lost
        elif input.fetched > end:
            log.error("Kafka has lost the last %d messages of %s, partition %d", input.fetched - end, *tp)
        input.skip_to(min(max(input.fetched, first), end))
    return None


async def refuse_batch(context: WorkerContext, input: Input, start: int) -> None:
    """Dead-letter a compressed batch that the client will not open. If Kafka does not answer, it is met again."""
    tp = input.tp
    try:
        end = await asyncio.to_thread(end_of_batch, context.connection, context.deployment, *tp, start)
    except CollstreamError:
        return await asyncio.sleep(1)
    if await context.survey([tp.topic]) and context.cluster.topics[tp.topic].id == input.topic_id:
        reason = f"a compressed batch is corrupt, or would need more than {MAX_BATCH_BYTES >> 20} MiB to open"
        log.error("Skipped offsets %d to %d of %s, partition %d: %s", start, end - 1, *tp, reason)
        place = {"topic": tp.topic, "partition": str(tp.partition), "offset": str(start), "last_offset": str(end - 1)}
        context.producer.send([Output("dead-letters", [None], [b""], [{"reason": reason, **place}])])
        context.counters["dead_letters_total", "batch"] += 1
        input.skip_to(end)
    return None


async def find_earlier_parts(context: WorkerContext, input: Input, offset: int) -> None:
    """Look back for the other parts of the message at `offset`. Reading may have begun in the middle of them."""
    try:
        message = await asyncio.to_thread(_read_whole, context, input, offset)
    except CollstreamError:
        return await asyncio.sleep(1)
    if message is None:
        log.error("Retention deleted part of the message at offset %d of %s, partition %d", offset, *input.tp)
        context.counters["records_lost_total",] += 1
        return input.skip_to(offset + 1)
    return input.add([message])


def _read_whole(context: WorkerContext, input: Input, offset: int) -> Message | None:
    tp, start = input.tp, offset
    first = context.admin.first_offsets([tp])[tp]
    while start > first:
        start = max(first, offset - 16 * max(1, offset - start))
        with Reader(context.connection, context.deployment, tp.topic, {tp.partition: start}) as reader:
            message = next((message for message in reader.to_end() if (message.offset() or 0) >= offset), None)
        if message is not None and message.offset() == offset:
            return message
    return None
