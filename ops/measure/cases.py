"""Labelled requests, and the JSON Lines file that holds them."""

import json
from codecs import BOM_UTF8
from functools import cached_property
from typing import Any, Self

from jsonschema import SchemaError
from jsonschema.validators import validator_for
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ...contracts.arguments.problems import InvalidArguments
from ...contracts.arguments.reader import ArgumentReader
from ...contracts.jsontext import loads, printable
from ...contracts.messages import Applied, Effect, Error, Principal, only_key
from ...contracts.names import tool_name
from ...infra.errors import ToolrailError

MAX_PROBLEMS = 20  # a file with more is most likely of another format


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt field would change the score unseen

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {name: value for name, value in data.items() if value is not None}
        return data


class Tool(_Part):
    name: str
    description: str
    input_schema: dict[str, Any]
    effect: Effect = "read"
    key: str | None = None
    keys: list[str] = Field(default_factory=only_key)

    @cached_property
    def reader(self) -> ArgumentReader:
        try:
            validator_for(self.input_schema).check_schema(self.input_schema)
        except SchemaError as error:
            raise ValueError(
                f"its schema is not valid at {error.json_path}: {error.message}"
            ) from None
        return ArgumentReader(self.input_schema)

    @model_validator(mode="after")
    def _schema_is_usable(self) -> Self:
        _ = self.reader
        return self


class Expected(_Part):
    """A call that the model should make, and what answers it."""

    tool: str
    arguments: Any = None  # once in a Case, as the tool's reader gives them
    output: Any = None
    error: Error | None = None
    applied: Applied | None = None
    free_text: list[str] = []  # arguments that may be worded in any way
    any_order: bool = False  # it may change places with its neighbours that say so too


class Case(_Part):
    name: str = Field(min_length=1)
    prompt: str = Field(min_length=1)
    instructions: str = ""
    principal: Principal | None = None
    labelled_by: str | None = None
    tools: list[Tool]
    calls: list[Expected]

    def tool(self, name: str) -> Tool | None:
        return next((tool for tool in self.tools if tool.name == tool_name(name)), None)

    @model_validator(mode="after")
    def _calls_fit_tools(self) -> Self:
        if len({tool.name for tool in self.tools}) < len(self.tools):
            raise ValueError("two of its tools have the same name")
        self.calls = [call for n, call in enumerate(self.calls, 1) if self._settle(n, call)]
        return self

    def _settle(self, number: int, call: Expected) -> bool:
        """Read its arguments. A mistake that was recorded with its refusal is not expected."""
        code = call.error.code if call.error else None
        if not (tool := self.tool(call.tool)):
            if code == "unknown_tool":
                return False
            raise ValueError(f"call {number} is of {call.tool!r}, which is not among its tools")
        try:
            call.tool, call.arguments = tool.name, tool.reader.read(call.arguments)
        except InvalidArguments as error:
            if code == "invalid_arguments":
                return False
            problems = " ".join(str(error).splitlines()[1:-1])
            raise ValueError(f"call {number} has invalid arguments {problems}") from None
        if unknown := sorted(set(call.free_text) - set(call.arguments)):
            raise ValueError(f"call {number} has no argument {unknown[0]!r} to be free text")
        return True


def read_cases(data: bytes) -> list[Case]:
    """Read every line, or raise an error that names those that can't be read."""
    if data.removeprefix(BOM_UTF8).lstrip().startswith(b"["):
        raise ToolrailError("The file is an array. Write one case a line, as `jq -c '.[]'` does.")
    cases, problems = [], []
    inherited: dict[str, Any] = {}
    for number, raw in enumerate(data.splitlines(), 1):
        try:
            if not (text := raw.decode("utf-8-sig")).strip():
                continue
            if not isinstance(fields := loads(text), dict):
                raise ValueError("it is no case. Write one JSON object a line")
            inherited |= {
                n: fields[n] for n in ("tools", "instructions") if fields.get(n) is not None
            }
            cases.append(Case.model_validate(fields | inherited))
            inherited["tools"] = cases[-1].tools  # so that each schema is compiled once
        except ValueError as error:
            problems.append(f"line {number}: {printable(_explain(error))}")
    if len(problems) > MAX_PROBLEMS:
        problems[MAX_PROBLEMS:] = [f"and {len(problems) - MAX_PROBLEMS:,} more"]
    if problems:
        raise ToolrailError("\n".join(["No case was run. Mend these lines:", *problems]))
    if not cases:
        raise ToolrailError("The file has no cases. Write one JSON object a line.")
    return cases


def _explain(error: ValueError) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8. Save the file as UTF-8"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON (column {error.colno}: {error.msg})"
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))}: {each['msg'].removeprefix('Value error, ')}".lstrip(
            ": "
        )
        for each in error.errors()
    )
