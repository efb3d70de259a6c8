"""The messages on the topics. docs/reference/wire-format.md describes them for other languages."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from .bounds import MAX_AFTER, MAX_ID_CHARS, MAX_MESSAGE_CHARS

Effect = Literal["read", "transactional", "idempotent", "at_most_once", "workflow"]
Status = Literal["ok", "error", "dead", "rejected"]
Applied = Literal["yes", "no", "unknown"]
Priority = Literal["low", "normal", "high"]

HIGHEST_V = 2  # of a call. `Call.least_v` says which need it.
RANKS: dict[Priority | None, int] = {"low": -1, None: 0, "normal": 0, "high": 1}
REPEATED = "repeated"  # the error code of a model's write that repeats an unanswered one
AFTER_MISSING = "after_missing"  # the error code of a call that names one which never came
DIVERGED = "diverged"  # that of a workflow which no longer does what it did
INFORMED = "The call runs without asking."
CONFLICT = (
    "This id belongs to an earlier call with another tool, principal or arguments. "
    "Nothing was run. Send this call under a new id."
)

Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARS)]
Label = Annotated[str, Field(max_length=MAX_ID_CHARS)]


def _before_leap_second(time: Any) -> Any:
    """RFC 3339 allows a 60th second, and `datetime` does not."""
    return re.sub(r"(\d\d:\d\d):60", r"\1:59", time) if isinstance(time, str) else time


Time = Annotated[AwareDatetime, BeforeValidator(_before_leap_second)]


def _lower(word: Any) -> Any:
    return word.lower() if isinstance(word, str) else word


def only_key(fields: dict[str, Any]) -> list[str]:
    """On the wire, `keys` may be left out where `key` says it all."""
    return [] if fields.get("key") is None else [fields["key"]]


class _Sent(BaseModel):
    """Part of a call. Many serializers write null for a field that was not set."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict) and None in data.values():
            return {name: value for name, value in data.items() if value is not None}
        return data


class Principal(_Sent):
    """On whose behalf a call is made."""

    id: Id | None = None
    tenant: Label | None = None
    roles: list[str] = []
    attributes: dict[str, Any] = {}


class Reply(BaseModel):
    """Where the sender listens, and a token by which it knows its own results."""

    model_config = ConfigDict(frozen=True)

    topic: Label | None = None
    partition: int | None = None
    token: Label | None = None


class Earlier(_Sent):
    """A call of another tenant, or of none."""

    id: Id
    tenant: Label | None = None


class Failure(_Sent):
    """Why deferred work did not take effect. The message is written for the model."""

    model_config = ConfigDict(extra="forbid")

    code: Id
    message: Annotated[str, Field(max_length=MAX_MESSAGE_CHARS)] = ""
    details: Any = None
    retryable: bool = False


class Completion(_Sent):
    """How deferred work has ended. A misspelled `error` must not pass for a success."""

    model_config = ConfigDict(extra="forbid")

    token: Id = Field(description="The tool's `ctx.completion_token`.")
    output: Any = None
    error: Failure | None = None


class Hold(_Sent):
    """A workflow with keys. Its descendants may use only those, and queue among themselves."""

    toolset: Id
    id: Id
    keys: list[str]
    turn: Annotated[int, Field(ge=0, lt=2**63)]


class Parent(_Sent):
    """The workflow that has sent a step, and is woken by its result."""

    toolset: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
    id: Id
    partition: Annotated[int, Field(ge=0, lt=2**31)]
    depth: int
    hold: Hold | None = None


class Call(_Sent):
    """A request to run a tool. It is identified by its toolset, its tenant and its id."""

    v: Literal[1, 2] = 1
    id: Id
    tool: Id
    arguments: Any = Field(default=None, description="An object, or the model's raw JSON text.")
    sealed: Annotated[str, Field(pattern=r"^[A-Za-z0-9+/=.]+$")] | None = Field(
        default=None, description="The plain call, in place of `arguments`. It needs v 2."
    )
    digest: Annotated[str, Field(pattern=r"^[0-9a-f]{24}$")] | None = Field(
        default=None, description="Stands for arguments that are gone. Only workers write it."
    )
    tool_version: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    principal: Principal | None = None
    deadline: Time | None = Field(default=None, description="No attempt starts later.")
    run_id: Label | None = None
    metadata: dict[str, Any] = Field(default_factory=dict, description="Echoed in the result.")
    reply: Reply | None = None
    after: Annotated[list[Id | Earlier], Field(max_length=MAX_AFTER)] | None = Field(
        default=None,
        description="Calls of the same toolset that must have their places before this one gets "
        "its own. It needs v 2.",
    )
    not_before: Time | None = Field(
        default=None, description="Until then it holds no key. It needs v 2."
    )
    priority: Annotated[Priority, BeforeValidator(_lower)] | None = Field(
        default=None, description="Normal unless given. It needs v 2."
    )
    cancel: bool = Field(
        default=False,
        description="Cancels the call with this id, tool and principal. Such a record runs nothing "
        "and gets no reply. It needs v 2.",
    )
    complete: Completion | None = Field(
        default=None,
        description="Ends the deferred call that the token names, and is answered with that "
        "call's result. The record's own id and tool mean nothing. It needs v 2.",
    )
    step_of: Parent | None = Field(default=None, description="Only workers write it.")
    wakes: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None = Field(
        default=None,
        description="A workflow whose step with this id has a result. Only workers write it.",
    )
    model_turn: Id | None = Field(
        default=None,
        description="The model's turn. A write that repeats an unanswered one of another turn is "
        "not run, and its result names that one.",
    )
    receipt: bool | None = Field(
        default=None,
        description="True says that the model has this call's final answer, and false that its "
        "sender has stopped waiting without one. Such a record runs nothing and gets no reply.",
    )

    @property
    def tenant(self) -> str | None:
        return (self.principal.tenant or None) if self.principal else None

    @property
    def is_answered(self) -> bool:
        """Not so a receipt or a cancel."""
        return self.receipt is None and not self.cancel

    @property
    def least_v(self) -> int:
        """An older worker would ignore these fields."""
        is_new = self.after or self.not_before or RANKS[self.priority] or self.complete
        return 2 if self.cancel or self.sealed or (is_new and self.receipt is None) else 1


class Error(BaseModel):
    """Why a call has no output. The message is written for the model."""

    code: str
    source: Literal["tool", "toolrail"] = "toolrail"
    retryable: bool = Field(
        default=False, description="A new call with the same arguments is safe and might succeed."
    )
    details: Any = None
    message: str


class Result(BaseModel):
    """The answer to a call. Of several with one id, the highest revision counts."""

    v: Literal[1] = 1
    id: str
    toolset: str | None = Field(description="Null if the client knew no toolset with this tool.")
    tenant: str | None = None
    revision: int = 0
    tool: str
    key: str | None = None
    keys: list[str] = Field(default_factory=only_key, description="All keys, if it has several.")
    status: Status
    applied: Applied | None = Field(default=None, description="Whether a write took effect.")
    output: Any = None
    output_omitted: bool = Field(default=False, description="Too large to send, or not JSON.")
    error: Error | None = None
    attempts: int = 0
    duplicate_of: str | None = Field(default=None, description="The call whose outcome this is.")
    cached: bool = Field(default=False, description="The output is that of an earlier read.")
    informed: str | None = Field(default=None, description="The preview, if it ran under inform.")
    finished_at: datetime
    run_id: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    reply: Reply | None = None


class Notice(BaseModel):
    """News of a call that has no result yet."""

    v: Literal[1] = 1
    id: str
    toolset: str
    tenant: str | None = None
    tool: str
    key: str | None = None
    keys: list[str] = Field(default_factory=only_key, description="All keys, if it has several.")
    kind: Literal[
        "started", "retrying", "throttled", "informed", "awaiting_approval", "progress", "deferred"
    ]
    attempt: int = Field(description="How many attempts have started.")
    message: str
    preview: str | None = Field(default=None, description="What the call does, for a person.")
    autonomy: Literal["inform", "confirm", "escalate"] | None = None
    expires_at: datetime | None = Field(
        default=None, description="When it is too late to decide, or the deferral times out."
    )
    done: int | float | None = Field(default=None, description="How far the tool says that it is.")
    total: int | float | None = None
    at: datetime
    run_id: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    reply: Reply | None = None


class DeadLetter(BaseModel):
    """A call that ended with no final answer, or a record that could not be read."""

    v: Literal[1] = 1
    id: str = Field(description="The call's id, or one made from an unreadable record's offset.")
    toolset: str
    tenant: str | None = None
    revision: int = 0
    tool: str
    key: str | None = None
    keys: list[str] = Field(default_factory=only_key, description="All keys, if it has several.")
    applied: Applied | None = None
    error: Error
    attempts: int = 0
    finished_at: datetime
    record_base64: str = Field(description="The record's bytes, or the first of them.")
    record_bytes: int = Field(description="The size of the whole record, which the ledger keeps.")


class ToolSpec(BaseModel):
    """What a producer needs to know of a tool, with none of its code."""

    name: str
    version: int = 1
    toolset: str
    description: str
    input_schema: dict[str, Any] = Field(description="The JSON Schema of the arguments.")
    output_schema: dict[str, Any] | None = Field(
        default=None, description="What the tool says that it returns. No worker checks that."
    )
    key: str | None = Field(description="The first key template.")
    keys: list[str] = Field(default_factory=only_key, description="All key templates.")
    effect: Effect
    sensitive: list[str] = Field(default=[], description="Fields to keep out of logs, by name.")
    on_dead: Literal["continue", "hold"] = Field(
        default="continue", description="Whether a dead write keeps its key waiting."
    )
    tags: list[str] = Field(default=[], description="Labels by which an agent chooses its tools.")
    view: list[str] = Field(default=[], description="The output's fields that a model sees first.")


class CatalogEntry(ToolSpec):
    """A tool that workers offer, and where to send its calls."""

    v: Literal[1] = 1
    topic: str
    partitions: int = Field(description="Hash over this count, whatever the topic's own.")
    highest_v: int = Field(default=1, description="Of the calls that its workers can read.")
    id_memory_seconds: float = Field(description="How long a finished call's id is remembered.")
    sealing_key: Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]{43}=$")] | None = Field(
        default=None, description="Seal its calls to this public key: it has sensitive fields."
    )
