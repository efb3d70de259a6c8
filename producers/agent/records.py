"""The format of a saved run: JSON records, each saved before anything is done about it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from ...contracts.jsontext import dumps, loads
from ...contracts.messages import CatalogEntry, Error, Notice, Principal, Result, ToolSpec
from ...contracts.plain import plain
from .model import Answer, ToolCall, Turn
from .run import RunStatus


@dataclass(frozen=True, kw_only=True)
class Started:
    kind: Literal["started"] = "started"
    v: Literal[1] = 1
    run_id: str
    prompt: str
    principal: Principal | None
    instructions: str
    tools: tuple[CatalogEntry, ...]
    builtins: tuple[ToolSpec, ...]  # the tools that the loop answers itself
    after: str | None  # the run that this continues, which is over
    agent: str = ""  # its name
    is_checked: bool = False  # its agent had a `check`


@dataclass(frozen=True, kw_only=True)
class Writing:
    """A turn's text is being shown. Unless a whole turn is the next record, that text is void."""

    kind: Literal["writing"] = "writing"


@dataclass(frozen=True, kw_only=True)
class Asked:
    kind: Literal["asked"] = "asked"
    said: tuple[str, ...]  # by the loop, before the turn
    phase: tuple[str, ...]  # the names of the catalog's tools that the turn may call
    checkpoint: bool
    tool_choice: str
    turn: Turn
    cost: float | None


@dataclass(frozen=True, kw_only=True)
class Sent:
    """From here on, the calls may have run."""

    kind: Literal["sent"] = "sent"
    ids: tuple[str, ...]
    at: datetime


@dataclass(frozen=True, kw_only=True)
class Heard:
    kind: Literal["heard"] = "heard"
    results: tuple[Result, ...] = ()
    unanswered: tuple[str, ...] = ()  # ids for which the run no longer waits


@dataclass(frozen=True, kw_only=True)
class Told:
    """Ends the last turn."""

    kind: Literal["told"] = "told"
    answers: tuple[Answer, ...]
    invalid: bool = False  # the turn had nothing that could be run
    cut: bool = False  # an answer has less than the whole output


@dataclass(frozen=True, kw_only=True)
class Stopped:
    kind: Literal["stopped"] = "stopped"
    status: RunStatus
    reason: str | None
    final: bool
    awaiting: tuple[Notice, ...]
    deferred: tuple[Notice, ...] = ()


Record = Started | Writing | Asked | Sent | Heard | Told | Stopped

_OWN = Record | Turn | ToolCall | Answer | Result | Error | Notice | Principal | ToolSpec
_READER: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="kind")])


def encode(record: Record) -> str:
    """With the standard library, since a model can write half of a surrogate pair."""
    return dumps(_plain(record), separators=(",", ":"))


def decode(text: str) -> Record:
    return _READER.validate_python(loads(text))


def _plain(value: Any) -> Any:
    """A caller's own model or dataclass is saved as it would be sent."""
    if isinstance(value, tuple):
        return [*map(_plain, value)]
    if not isinstance(value, _OWN):
        return plain(value)
    return {name: _plain(item) for name, item in vars(value).items()}
