"""Sending calls and waiting for their results, with Kafka alone."""

import asyncio
import inspect
import random
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self, TypedDict, Unpack

from ..contracts.keys import partition_for
from ..contracts.messages import (
    HIGHEST_V,
    Call,
    CatalogEntry,
    Earlier,
    Notice,
    Principal,
    Priority,
    Result,
)
from ..contracts.names import tool_name
from ..contracts.records import earlier_calls
from ..contracts.sensitive.sealing import seal
from ..infra.errors import ToolrailError, Unreachable
from ..infra.holding import HOLDING
from ..infra.kafka.connection import KAFKA_ERRORS, Connection
from ..infra.kafka.names import Names
from ..infra.kafka.sending import Errors, Record
from ..infra.kafka.tail import Tail
from ..infra.kafka.topics import check_visible, partition_counts
from ..infra.settings import Settings
from .catalog import Catalog, Known
from .completing import BadToken, completed, entry_for, make_completion
from .inbox import Inbox
from .outgoing import (
    Misuse,
    TooNew,
    Unsendable,
    WouldDeadlock,
    encode_call,
    encode_following,
    keys_of,
    make_call,
    unknown_tool,
)
from .pending import NotSent, Pending, Route, SendFailed
from .spans import post, send
from .unanswered import Name, Send, Unanswered


class CallOptions(TypedDict, total=False):
    """What `call`, `submit` and `enqueue` take beside the tool and its arguments."""

    id: str | None
    """Makes the call act once. It is a new UUID unless given."""
    principal: Principal | Mapping[str, Any] | None
    """On whose behalf: a `Principal`, or a dict of `id`, `tenant`, `roles` and `attributes`."""
    deadline: datetime | timedelta | float | str | None
    """No attempt starts later. Give seconds from now, a span, or a time with a zone."""
    delay: datetime | timedelta | float | str | None
    """No attempt starts sooner. It is given as a deadline is."""
    priority: Priority | None
    """`low`, `normal` or `high`."""
    tool_version: int | None
    """The version that the arguments were written for."""
    run_id: str | None
    """Yours. It comes back in the result, and lists can filter by it."""
    metadata: Mapping[str, Any] | None
    """Yours. It comes back in the result."""
    after: Sequence[str | Earlier] | None
    """The ids of other senders' calls that go first."""


class Client:
    """Use as `async with Client() as client`. One client serves any number of tasks."""

    def __init__(
        self,
        *,
        kafka: str | None = None,
        namespace: str | None = None,
        reply_topic: str | None = None,
    ) -> None:
        self._settings = Settings.load(kafka=kafka, namespace=namespace)
        self._names = Names(self._settings.namespace)
        if reply_topic and not self._names.is_private(reply_topic):
            raise ValueError(f"reply_topic must begin with '{self._names.results}.'")
        self._reply_topic = reply_topic
        self._unanswered = Unanswered()
        self._inbox = Inbox(self._unanswered)
        self._tasks: list[asyncio.Task[None]] = []
        self._turn = asyncio.Lock()
        self._preparing = 0  # those that hold it, or wait for it
        self._hears_notices = False

    async def __aenter__(self) -> Self:
        self._kafka = self._sender = self._new_sender()
        await self._kafka.start()
        try:
            await self._listen()
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, KAFKA_ERRORS):
                raise Unreachable(f"Kafka at {self._kafka.address} failed: {error!r}") from error
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._sender.stop_sending()  # first, so that a call which Kafka may lack says so
        self._inbox.close()
        await asyncio.gather(*(each.stop() for each in {self._kafka, self._sender}))

    @property
    def namespace(self) -> str:
        return self._settings.namespace

    async def tools(self) -> list[CatalogEntry]:
        """The tools that workers offer now, by name and version."""
        self._check_open()
        await self._refresh()
        return self._catalog.entries()

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        wait: float | None = None,
        on_notice: Callable[[Notice], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Send a call and return its result, or raise StillPending after `wait` seconds."""
        calls = [make_call(fields_of(tool, arguments, options))]
        is_new = options.get("id") is None
        # `wait` counts from Kafka's confirmation. With none, this task need not wake up for that.
        if wait is not None or on_notice or not (pending := self._post(calls[0], is_new)):
            (pending,) = await self._submit(calls, on_notice, [calls[0].id] if is_new else [])
        del calls  # as in `_submit`
        return await pending.result(wait=wait)

    async def submit(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        on_notice: Callable[[Notice], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Pending:
        """Send a call, and return once Kafka has it. Raises NotSent if it can't be sent."""
        (pending,) = await self.submit_many(
            [fields_of(tool, arguments, options)], on_notice=on_notice
        )
        return pending

    async def call_many(
        self, calls: Iterable[Call | Mapping[str, Any]], *, wait: float | None = None
    ) -> list[Result]:
        """Send calls in order, and return their results in that order."""
        pendings = await self._submit_or_answer(calls)
        if wait is None:
            return [await pending.result() for pending in pendings]
        until = time.monotonic() + wait
        return [await pending.result(wait=until - time.monotonic()) for pending in pendings]

    async def submit_many(
        self,
        calls: Iterable[Call | Mapping[str, Any]],
        *,
        on_notice: Callable[[Notice], object] | None = None,
    ) -> list[Pending]:
        """Send calls in order, or raise NotSent and send none.

        Each is a Call, or its fields, of which `id` may be left out.
        """
        checked, made = _checked(calls)
        return await self._submit(checked, on_notice, made, whole=True)

    async def complete(
        self,
        token: str,
        *,
        output: Any = None,
        error: Mapping[str, Any] | None = None,
        wait: float | None = None,
    ) -> Result:
        """End a deferred call, and return its result. A second completion changes nothing.

        `error` has a `code` and a `message`, and says that the work had no effect. Raises BadToken.
        """
        pending = await self._complete(token, output, error)
        return completed(await pending.result(wait=wait))

    async def _complete(self, token: str, output: Any, error: Mapping[str, Any] | None) -> Pending:
        self._check_open()
        claimed, call = make_completion(token, output, error)
        if not entry_for(claimed, self._catalog.entries()):
            await self._refresh()
        if not (entry := entry_for(claimed, self._catalog.entries())):
            raise BadToken
        pending, partition = Pending(call, None), claimed.partition % entry.partitions
        await self._send_word(call, entry, partition, call.id.encode(), self._reply_for(pending))
        return pending

    async def _cancel(self, pending: Pending) -> None:
        self._check_open()
        assert pending._route
        named = {"id": pending.id, "tool": pending._tool, "principal": pending._principal}
        await self._send_word(make_call(named | {"cancel": True}), *pending._route[:3], {})

    async def _send_word(
        self, word: Call, entry: CatalogEntry, partition: int, key: bytes, reply: dict[str, Any]
    ) -> None:
        """Send a record that is about an earlier call, and wait until Kafka has it."""
        try:
            if entry.highest_v < word.least_v:
                raise TooNew(entry)
            value, _ = encode_call(word, reply)
        except TooNew as why:
            raise ToolrailError(f"Nothing was sent. {why}") from None
        except Unsendable as why:
            raise ValueError(str(why)) from None
        if self._preparing or self._sender.has_gap:
            await self._prepare([], notices=False)
        sent = self._sender.send([Record(entry.topic, partition, key, value)])
        if error := (await asyncio.shield(sent))[0]:
            raise SendFailed(word.id, error) from error

    async def _submit_or_answer(
        self,
        calls: Iterable[Call | Mapping[str, Any]],
        *,
        on_notice: Callable[[Notice], object] | None = None,
        new: Container[str] = (),
    ) -> list[Pending]:
        """For a caller that reads every result: a call that can't be sent gets an error as its own.

        `new` has the ids that can't have run, if their calls turn out to be unsendable.
        """
        checked, made = _checked(calls)
        return await self._submit(checked, on_notice, made, new=new)

    async def _submit(
        self,
        calls: list[Call],
        on_notice: Callable[[Notice], object] | None,
        made: Container[str],
        *,
        new: Container[str] = (),
        whole: bool = False,
    ) -> list[Pending]:
        self._check_open()
        if on_notice and inspect.iscoroutinefunction(on_notice):
            raise TypeError("on_notice is not awaited. Make it a plain function.")
        notices = bool(on_notice and not self._hears_notices)
        if self._preparing or notices or self._sender.has_gap or not self._knows(calls):
            await self._prepare(calls, notices)
        pendings, sent, confirmed = self._send(calls, on_notice, made, new, whole)
        calls.clear()  # the garbage collector must walk whatever thousands of waiting calls keep
        # A caller that stops waiting has sent its calls all the same, so later ones must name them.
        confirmed.add_done_callback(partial(self._forget_failed, sent))
        errors = await asyncio.shield(confirmed)
        for pending, error in zip(sent, errors, strict=True):
            if error:
                _abandon(pendings)
                raise SendFailed(pending.id, error) from error
        return pendings

    def _send(
        self,
        calls: list[Call],
        on_notice: Callable[[Notice], object] | None,
        made: Container[str],
        new: Container[str],
        whole: bool,
    ) -> tuple[list[Pending], list[Pending], asyncio.Future[Errors]]:
        """Give a Pending for each call, those that were sent, and what came of that."""
        pendings, sent, addressed = [], [], []
        for call in calls:
            pendings.append(pending := Pending(call, on_notice))
            found = self._catalog.find(tool_name(call.tool), call.tool_version)
            try:
                if not found:
                    raise unknown_tool(call, self._catalog.entries())
                record = self._address(call, found, pending, call.id in made, is_awaited=not whole)
                addressed.append((call, record))
                sent.append(pending)
            except Unsendable as why:
                is_new = call.id in made or call.id in new
                result = why.result(call, found[0] if found else None, is_new=is_new)
                if whole or isinstance(why, Misuse):
                    self._withdraw(pendings)
                    raise NotSent(result) from None
                self._unanswered.withdraw(pending._token)
                pending._settle(result)
            except BaseException:  # an argument's own code may raise anything
                self._withdraw(pendings)
                raise
            if not call.is_answered:
                pending._settle(None)
        return pendings, sent, send(self._sender, addressed)

    def _withdraw(self, pendings: list[Pending]) -> None:
        for pending in pendings:
            self._unanswered.withdraw(pending._token)
        _abandon(pendings)

    def _post(self, call: Call, is_new: bool) -> Pending | None:
        """Send a call without waiting for Kafka. None says that it needs `_submit`."""
        self._check_open()
        found = self._catalog.find(tool_name(call.tool), call.tool_version)
        if not found or self._preparing or self._sender.has_gap:
            return None
        pending = Pending(call, None)
        try:
            record = self._address(call, found, pending, is_new, is_awaited=True)
        except Unsendable as why:
            self._unanswered.withdraw(pending._token)
            result = why.result(call, found[0], is_new=is_new)
            if isinstance(why, Misuse):
                raise NotSent(result) from None
            pending._settle(result)
        else:
            post(self._sender, call, record, partial(self._failed, pending))
        return pending

    def _forget_failed(self, sent: list[Pending], confirmed: asyncio.Future[Errors]) -> None:
        for pending, error in zip(sent, confirmed.result(), strict=True):
            if error:
                self._unanswered.failed(pending._token)

    def _failed(self, pending: Pending, cause: BaseException) -> None:
        self._unanswered.failed(pending._token)
        pending._fail(cause)

    def _knows(self, calls: list[Call]) -> bool:
        return all(self._catalog.find(tool_name(call.tool), None) for call in calls)

    async def _prepare(self, calls: list[Call], notices: bool) -> None:
        """A call that must wait here is not passed by a later one."""
        self._preparing += 1
        try:
            async with self._turn:
                if not self._knows(calls):
                    await self._refresh()
                if notices and not self._hears_notices:
                    await self._listen_for_notices()
                if self._sender.has_gap:
                    await self._reconnect()
        finally:
            self._preparing -= 1

    def _address(
        self, call: Call, known: Known, pending: Pending, is_generated: bool, *, is_awaited: bool
    ) -> Record:
        """From here on later calls may name it, so it must be sent or withdrawn."""
        entry, reader = known
        reply = self._reply_for(pending)
        if call.sealed:
            message = (
                "A sealed call's keys can't be read. Give its arguments: they are sealed here."
            )
            raise Unsendable("invalid_arguments", message, ever=False)
        value, arguments = encode_call(call, reply)
        keys, may_be_forwarded = keys_of(call, arguments, reader), False
        route = keys[0] if keys else call.id
        partition = partition_for(route, entry.partitions)
        for other in self._catalog.other_keys(entry, call.tool_version):
            if others := keys_of(call, arguments, other):
                keys = tuple(dict.fromkeys(keys + others))
                may_be_forwarded |= others[0] != route
        if public := self._catalog.sealing_keys.get(entry.name):
            sealed = {"arguments": None, "sealed": seal(value, public, self.namespace)}
            call = call.model_copy(update=sealed)
            value, arguments = encode_call(call, reply)
        if (holding := HOLDING.get()) and call.is_answered:
            writes = entry.effect != "read"
            if key_held := holding.blocks(self.namespace, entry.toolset, keys, writes):
                if is_awaited:
                    raise WouldDeadlock(key_held)
                pending._behind = holding, str(WouldDeadlock(key_held))
        follows: Sequence[Name] = ()
        # A delayed call joins its lanes when it is due, so it is in no order with these.
        if (keys or call.after) and call.is_answered and not call.not_before:
            name = entry.toolset, call.tenant, call.id
            after = [(entry.toolset, *each) for each in earlier_calls(call)] if call.after else ()
            sending = Send(name, keys, partition, is_generated, may_be_forwarded, after)
            if follows := self._unanswered.add(pending._token, sending):
                value = encode_following(call, arguments, reply, follows)
        if entry.highest_v < HIGHEST_V and (follows or call.least_v > entry.highest_v):
            raise TooNew(entry)
        pending._route = Route(entry, partition, key := route.encode(), self._cancel)
        return Record(entry.topic, partition, key, value)

    def _reply_for(self, pending: Pending) -> dict[str, Any]:
        pending._token = self._inbox.expect(pending)
        reply = {"partition": self._partition, "token": pending._token}
        if self._reply_topic:
            reply["topic"] = self._reply_topic
        return reply

    async def _listen(self) -> None:
        results = self._reply_topic or self._names.results
        notices = self._names.notices_beside(results)
        counts = await partition_counts(self._kafka, [self._names.catalog, results, notices])
        if missing := {self._names.catalog, results} - counts.keys():
            await check_visible(self._kafka, missing)
        if self._names.catalog not in counts:
            raise ToolrailError(
                f"No worker has run in namespace {self._names.namespace!r} yet. "
                "Start one with `toolrail worker MODULE:TOOLSET`."
            )
        if results not in counts:
            raise ToolrailError(f"The topic {results} does not exist. Create it first.")
        self._notices_topic = notices if notices in counts else None
        self._partition = random.randrange(min(counts[results], counts.get(notices, 2**31)))
        catalog = await Tail.open(self._kafka, self._names.catalog, 0, from_end=False)
        self._catalog = Catalog(catalog)
        self._tasks.append(asyncio.create_task(self._catalog.follow()))
        tail = await Tail.open(self._kafka, results, self._partition, from_end=True)
        self._tasks.append(asyncio.create_task(self._inbox.read_results(tail)))
        await self._catalog.refresh()

    async def _listen_for_notices(self) -> None:
        if self._notices_topic:
            try:
                tail = await Tail.open(
                    self._kafka, self._notices_topic, self._partition, from_end=True
                )
            except KAFKA_ERRORS as error:
                raise Unreachable(f"Can't read {self._notices_topic}: {error!r}") from error
            self._tasks.append(asyncio.create_task(self._inbox.read_notices(tail)))
        self._hears_notices = True

    async def _refresh(self) -> None:
        try:
            await self._catalog.refresh()
        except KAFKA_ERRORS as error:
            raise Unreachable(f"Can't read the catalog from Kafka: {error!r}") from error

    def _new_sender(self) -> Connection:
        return Connection(self._settings, ordered=True, small_first=True)

    async def _reconnect(self) -> None:
        old, new = self._sender, self._new_sender()
        await old.flush()  # or its calls could be passed
        self._check_open()
        await new.start()
        self._sender = new
        if old is not self._kafka:
            await old.stop()

    def _check_open(self) -> None:
        if not self._tasks:
            raise RuntimeError("The client is not open. Use `async with Client() as client`.")


def _checked(given: Iterable[Call | Mapping[str, Any]]) -> tuple[list[Call], set[str]]:
    """The calls, and the ids that were made for them."""
    calls, made = [], set()
    for each in given:
        calls.append(call := each if isinstance(each, Call) else make_call(each))
        if not isinstance(each, Call) and each.get("id") is None:
            made.add(call.id)
    return calls, made


def _abandon(pendings: list[Pending]) -> None:
    for pending in pendings:
        pending._settle(None)


def fields_of(
    tool: str, arguments: Mapping[str, Any] | str | None, options: CallOptions
) -> dict[str, Any]:
    if options and (unknown := options.keys() - CallOptions.__optional_keys__):
        raise TypeError(f"unexpected option: {', '.join(sorted(unknown))}")
    return {"tool": tool, "arguments": arguments, **options}
