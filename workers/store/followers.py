"""Bounding the wait of a call whose `after` names one that never comes."""

import time

from ...contracts.bounds import AFTER_SECONDS
from ...infra.kafka.connection import Connection
from ...infra.kafka.names import Names
from ...infra.kafka.offsets import unread
from ...infra.ledger import Ledger


async def tend_followers(ledger: Ledger, kafka: Connection, toolset: str) -> None:
    """The time that records have waited in Kafka does not count: the missing one may be there."""
    sql = ledger.sql
    ((waited,),) = await ledger.fetch(sql.wake_overlooked, toolset)
    if not waited or waited < AFTER_SECONDS:
        return
    began, topic = time.monotonic(), Names(ledger.namespace).calls(toolset)
    backlog = await unread(kafka, topic, lambda: ledger.fetch(sql.admitted_offsets, toolset))
    behind_seconds = backlog.oldest_seconds + time.monotonic() - began
    await ledger.fetch(
        sql.give_up_following, toolset, AFTER_SECONDS + behind_seconds, AFTER_SECONDS
    )
