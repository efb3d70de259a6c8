"""Records on their way to Kafka. All that wait for one partition go as one batch."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple


class Record(NamedTuple):
    topic: str
    partition: int
    key: bytes
    value: bytes | None
    headers: dict[str, str] | None = None  # the outbox does not keep them


Errors = list[BaseException | None]

TICK_SECONDS = 0.25  # one timer for all sends is cheaper than one for each
LARGE_BYTES = 32 * 1024  # a batch holds no more than eight such records
_UNCONFIRMED = TimeoutError()


class _Send:
    __slots__ = ("deadline", "errors", "over", "unheard")

    def __init__(self, count: int, over: Callable[[Errors], None], deadline: float) -> None:
        self.errors: Errors = [_UNCONFIRMED] * count
        self.unheard, self.over, self.deadline = count, over, deadline


Failed = Callable[[BaseException], None]
_Queued = tuple[_Send, int, Record]


class Sending:
    """aiokafka's own `send` costs a future for each record, and can reorder those of two tasks."""

    def __init__(self, producer: Any, *, ordered: bool, small_first: bool) -> None:
        self._producer = producer
        self._ordered, self._small_first = ordered, small_first
        self._loop = asyncio.get_running_loop()
        self._queues: dict[tuple[str, int], deque[_Queued]] = {}  # each has a task
        self._tasks: set[asyncio.Task[None]] = set()
        self._open: set[_Send] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._posts: tuple[_Send, list[Failed]] | None = None  # of this turn of the loop
        self._closed = False
        self.refused = False

    def send(self, records: list[Record], seconds: float) -> asyncio.Future[Errors]:
        over: asyncio.Future[Errors] = self._loop.create_future()
        send = self._begin(len(records), partial(_resolve, over), seconds)
        if self._closed or not records:
            self._end(send)
            return over
        for index, record in enumerate(records):
            self._enqueue(send, index, record)
        return over

    def post(self, record: Record, failed: Failed, seconds: float) -> None:
        """Send one record. Those of one turn of the loop share a send, and so its cost."""
        if self._closed:
            return failed(_UNCONFIRMED)
        if not self._posts:
            listeners: list[Failed] = []
            self._posts = self._begin(0, partial(_tell, listeners), seconds), listeners
            self._loop.call_soon(setattr, self, "_posts", None)
        send, listeners = self._posts
        self._enqueue(send, len(listeners), record)
        listeners.append(failed)
        send.errors.append(_UNCONFIRMED)
        send.unheard += 1

    def _begin(self, count: int, over: Callable[[Errors], None], seconds: float) -> _Send:
        self._open.add(send := _Send(count, over, self._loop.time() + seconds))
        if not (self._timer or self._closed):
            self._timer = self._loop.call_later(TICK_SECONDS, self._expire)
        return send

    def _enqueue(self, send: _Send, index: int, record: Record) -> None:
        queue = self._queues.get(to := (record.topic, record.partition))
        if queue is None:
            queue = self._queues[to] = deque()
            task = self._loop.create_task(self._drain(*to, queue))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        queue.append((send, index, record))

    async def flush(self) -> None:
        """Return once every send has ended, if only by its time-out."""
        while self._open:
            await asyncio.sleep(TICK_SECONDS / 10)

    def close(self) -> None:
        self._closed = True
        for each in (*self._tasks, self._timer):
            if each:
                each.cancel()
        for send in list(self._open):
            self._end(send)

    async def _drain(self, topic: str, partition: int, queue: deque[_Queued]) -> None:
        while queue:
            batch, taken = self._producer.create_batch(), []
            error: BaseException | None = None
            try:
                while queue and _fits(batch, queue[0][2]):
                    taken.append(queue.popleft())
                await self._store(batch, topic, partition)
            except Exception as refusal:
                error = refusal
                self.refused |= not isinstance(error, TimeoutError)
                if self._ordered or not taken:  # or those behind would pass
                    taken += queue
                    queue.clear()
            self._hear(taken, error)
            if self._small_first and queue and any(_is_large(each) for _, _, each in taken):
                _move_small_ahead(queue)  # only now, so that large ones get their turn too
        del self._queues[topic, partition]

    async def _store(self, batch: Any, topic: str, partition: int) -> None:
        try:
            ack = await self._producer.send_batch(batch, topic, partition=partition)
        except AssertionError:  # that the partition exists, and it may have just been added
            await self._producer.client.force_metadata_update()
            ack = await self._producer.send_batch(batch, topic, partition=partition)
        await ack

    def _expire(self) -> None:
        """Give up on sends that are late, and on their records that have not left."""
        now = self._loop.time()
        for send in [each for each in self._open if each.deadline <= now]:
            self._end(send)
        for queue in self._queues.values():
            if self._ordered and queue and queue[0][0] not in self._open:
                self._hear(queue, _UNCONFIRMED)  # or those behind would pass
                queue.clear()
            while queue and queue[0][0] not in self._open:
                queue.popleft()
        self._timer = self._loop.call_later(TICK_SECONDS, self._expire) if self._open else None

    def _hear(self, records: Iterable[_Queued], error: BaseException | None) -> None:
        for send, index, _ in records:
            if send in self._open:
                send.errors[index] = error
                send.unheard -= 1
                if not send.unheard:
                    self._end(send)

    def _end(self, send: _Send) -> None:
        self._open.remove(send)
        if self._posts and self._posts[0] is send:
            self._posts = None
        send.over(send.errors)


def _resolve(over: asyncio.Future[Errors], errors: Errors) -> None:
    if not over.done():
        over.set_result(errors)


def _tell(listeners: list[Failed], errors: Errors) -> None:
    for failed, error in zip(listeners, errors, strict=True):
        if error:
            failed(error)


def _is_large(record: Record) -> bool:
    return len(record.value or b"") >= LARGE_BYTES


def _move_small_ahead(queue: deque[_Queued]) -> None:
    """No record passes one with its own key."""
    ahead, behind, keys_behind = [], [], set[bytes]()
    for each in queue:
        if _is_large(record := each[2]) or record.key in keys_behind:
            behind.append(each)
            keys_behind.add(record.key)
        else:
            ahead.append(each)
    queue.clear()
    queue.extend(ahead + behind)


def _fits(batch: Any, record: Record) -> bool:
    """Add the record to the batch. An empty one takes any."""
    _, _, key, value, headers = record
    encoded = [(name, text.encode()) for name, text in headers.items()] if headers else []
    return batch.append(timestamp=None, key=key, value=value, headers=encoded) is not None
