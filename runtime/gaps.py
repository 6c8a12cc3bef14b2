"""Offsets of an input that cannot be read, and how the input goes on past them."""

import asyncio
import logging

from ..errors import CollstreamError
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
