"""Making a write to a closed socket an error that aiokafka knows, on any event loop.

aiokafka hears of a broken socket a few turns of the loop late. A write in between raises
RuntimeError under uvloop, which would end a producer's or a group's task for good.
See https://github.com/aio-libs/aiokafka/issues/1038.
"""

import functools
from collections.abc import Callable
from typing import Any

from aiokafka.conn import AIOKafkaConnection, CloseReason


@functools.cache
def guard_writes() -> None:
    """For the rest of the process."""
    AIOKafkaConnection.send = _guarded(AIOKafkaConnection.send)
    AIOKafkaConnection._send_sasl_token = _guarded(AIOKafkaConnection._send_sasl_token)


def _guarded(write: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(connection: AIOKafkaConnection, *arguments: Any, **options: Any) -> Any:
        if connection._writer and connection._writer.is_closing():
            connection.close(CloseReason.CONNECTION_BROKEN)  # so `write` raises its own error
        return write(connection, *arguments, **options)

    return guarded
