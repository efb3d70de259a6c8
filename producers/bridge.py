"""What the adapters for agent frameworks share: sending a model's call, and wording its outcome."""

import asyncio
import contextlib
import hashlib
import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from ..contracts.aliases import with_real_names
from ..contracts.bounds import MAX_ID_CHARS
from ..contracts.messages import Call, CatalogEntry, Notice, Principal, Result
from ..infra.errors import ToolrailError, Unreachable
from .agent.offer import offered
from .blocking import BlockingClient
from .client import Client
from .order import Place, in_order
from .outgoing import make_call
from .pending import NotSent
from .repeats import GIVE_UP_SECONDS, Followed, give_up, is_final, send_receipts
from .wording import NO_REPEAT, UNANSWERED, result_text

Context = TypeVar("Context")
Who = Principal | Mapping[str, Any] | None

WAIT_SECONDS = 120  # as Agent's
_MAX_DETAILS_CHARS = 16_000  # as Agent's

_AWAITING = "The call still waits for a person's approval, and will run if it is approved."
CUT_OFF = (
    "Your turn was cut off before its end, so this call was not run. Make fewer calls at once."
)
_CHANGED = "The call was sent before with other arguments or for another user, and may have run."


@dataclass(frozen=True)
class Outcome:
    """`failed` only if it is known that nothing was written, and that nothing will be."""

    text: str
    failed: bool = False
    awaiting: dict[str, Any] | None = None  # the notice, as JSON that any checkpoint can hold
    is_final: bool = False  # it says what became of a write


@dataclass(frozen=True)
class Bridge(Generic[Context]):
    client: Client | BlockingClient
    entries: list[CatalogEntry]
    principal: Who | Callable[[Context], Who]
    wait: float
    # For a framework that cancels a tool's task to stop the tool, and not just to stop waiting.
    cancels: bool = False

    @classmethod
    async def load(
        cls,
        client: Client,
        principal: Who | Callable[[Context], Who],
        labels: Collection[str] | None,
        wait: float,
    ) -> Self:
        if not isinstance(client, Client):
            raise TypeError(f"client must be a Client, not {type(client).__name__}")
        if not 0 < wait < math.inf:
            raise ValueError(f"wait must be finite and more than 0, not {wait}")
        if not callable(principal):
            make_call({"tool": "any", "principal": principal})  # fail now, not in a run
        return cls(client, offered(await client.tools(), labels), principal, wait)

    def call(
        self, entry: CatalogEntry, arguments: Any, id: str, run_id: str | None, context: Context
    ) -> Call:
        principal = self.principal(context) if callable(self.principal) else self.principal
        return make_call(
            {
                "id": id,
                "tool": entry.name,
                "tool_version": entry.version,
                "arguments": with_real_names(entry.input_schema, arguments or {}),
                "principal": principal,
                "run_id": run_id and run_id[:MAX_ID_CHARS],
            }
        )

    async def send(self, entry: CatalogEntry, call: Call, place: Place) -> Outcome:
        """Kafka's faults don't raise: a framework would have the model retry under a new id."""
        if isinstance(self.client, BlockingClient):
            return await asyncio.to_thread(self.send_blocking, entry, call, place)
        return _outcome(entry, await self._hear(self.client, entry, call, place))

    def send_blocking(self, entry: CatalogEntry, call: Call, place: Place) -> Outcome:
        if not isinstance(self.client, BlockingClient):
            raise ToolrailError(
                "These tools use a Client, which is async. Call ainvoke, or make them with "
                "load_tools_blocking(BlockingClient())."
            )
        heard = None
        with contextlib.suppress(Unreachable):  # it connects anew in each process
            heard = self.client._run(lambda client: self._hear(client, entry, call, place))
        return _outcome(entry, heard)

    async def _hear(
        self, client: Client, entry: CatalogEntry, call: Call, place: Place
    ) -> Result | Notice | None:
        loop = asyncio.get_running_loop()
        asked: asyncio.Future[Notice] = loop.create_future()

        def on_notice(notice: Notice) -> None:
            if notice.kind == "awaiting_approval" and not asked.done():
                asked.set_result(notice)

        if entry.effect != "read":
            # With no run of its own, it would be taken to repeat another conversation's write.
            whose = {"model_turn": place.turn, "run_id": call.run_id or place.turn}
            call = call.model_copy(update=whose)
        with contextlib.closing(Followed(client, call, on_notice)) as followed:
            try:
                async with in_order(client, place, call, self.wait):
                    until = loop.time() + self.wait
                    async with asyncio.timeout_at(until):
                        await followed.send()
                async with asyncio.timeout_at(until):
                    heard = await _first(followed, asked)
            except NotSent as refusal:
                return refusal.result
            except TimeoutError:  # as is StillPending, when the client closes
                await asyncio.wait([give_up(client, [followed.call])], timeout=GIVE_UP_SECONDS)
                return None
            except asyncio.CancelledError:
                # The call that a repeat follows is another's, and is not this one's to cancel.
                give_up(client, [followed.call], cancel=self.cancels and followed.call is call)
                raise
        if isinstance(heard, Result):
            await send_receipts(client, [(followed.call, heard)])
        return heard


async def _first(followed: Followed, asked: asyncio.Future[Notice]) -> Result | Notice:
    answered = asyncio.create_task(followed.result())
    try:
        either: list[asyncio.Future[Any]] = [answered, asked]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return answered.result() if answered.done() else asked.result()
    finally:
        answered.cancel()


def _outcome(entry: CatalogEntry, heard: Result | Notice | None) -> Outcome:
    is_write = entry.effect != "read"
    if isinstance(heard, Notice):
        notice = heard.model_dump(mode="json", exclude={"reply"})
        return Outcome(f"{_AWAITING} Its id is {heard.id!r}. {NO_REPEAT}", awaiting=notice)
    if heard is None:
        return Outcome(f"{UNANSWERED} {NO_REPEAT}" if is_write else UNANSWERED)
    if is_write and heard.status == "rejected":
        return Outcome(f"{_CHANGED} {NO_REPEAT}")
    if not is_write:  # the client can't tell so of a tool that was withdrawn
        heard = heard.model_copy(update={"applied": None})
    failed = heard.error is not None and heard.applied in (None, "no")
    return Outcome(result_text(heard, _MAX_DETAILS_CHARS), failed=failed, is_final=is_final(heard))


def id_from(framework: str, *parts: object) -> str:
    """Checkpoints outlive releases, so neither this nor the parts given to it may ever change."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return f"{framework}-{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def parsed(arguments: str) -> dict[str, Any]:
    """Empty for what is no JSON object. The worker gets the text, and says what is wrong."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(arguments), dict):
            return value
    return {}


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"This needs the {extra} extra: pip install 'toolrail[{extra}]'"
        raise ModuleNotFoundError(message, name=error.name) from error
