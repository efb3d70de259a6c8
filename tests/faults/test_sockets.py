"""A connection to Kafka breaks, and requests come before aiokafka has heard of it."""

import asyncio
import os
import socket

import pytest
import uvloop
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from toolrail.infra.kafka.connection import Connection
from toolrail.infra.settings import Settings

TURNS = 10  # of the event loop: the news takes fewer to reach aiokafka


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_request_on_a_broken_socket_fails_as_one_that_may_be_retried(stack, run):
    async def scene():
        async with Connection(Settings.load(kafka=(stack.running() or stack.up()).kafka)) as kafka:
            await kafka.ask(MetadataRequest([]))
            for each in kafka.admin._client._conns.values():
                break_socket(each._writer)
            requests = []
            for _ in range(TURNS):
                requests.append(asyncio.create_task(kafka.ask(MetadataRequest([]))))
                await asyncio.sleep(0)
            ends = await asyncio.gather(*requests, return_exceptions=True)
            assert {type(end) for end in ends if isinstance(end, Exception)} == {
                KafkaConnectionError
            }
            assert (await kafka.ask(MetadataRequest([]))).brokers

    run(scene())


def break_socket(writer):
    """Make a write fail, as one does after a broker is killed."""
    with socket.socket(fileno=os.dup(writer.get_extra_info("socket").fileno())) as same:
        same.shutdown(socket.SHUT_WR)
    writer.write(b"?")
