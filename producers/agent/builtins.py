"""The tools that the loop answers itself."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ...contracts.arguments.problems import InvalidArguments
from ...contracts.arguments.reader import ArgumentReader
from ...contracts.messages import ToolSpec
from .pages import pages_of
from .state import Try

FINAL_ANSWER = "final_answer"

Output = TypeVar("Output", bound=BaseModel)


def _spec(name: str, description: str, schema: dict[str, Any]) -> ToolSpec:
    return ToolSpec(
        name=name, toolset="", description=description, input_schema=schema, key=None, effect="read"
    )


PAGER = _spec(
    "read_saved_output",
    "Read one page of an earlier call's output, when its answer said that there is more.",
    {
        "type": "object",
        "properties": {
            "call": {"type": "string", "description": "The id that the answer gave."},
            "page": {"type": "integer", "minimum": 1, "description": "The first is 1."},
        },
        "required": ["call", "page"],
        "additionalProperties": False,
    },
)


def final_answer_spec(output: type[BaseModel]) -> ToolSpec:
    schema = output.model_json_schema()
    if schema.get("type", "object") != "object":
        raise ValueError("output must be a model with named fields")
    description = "Give your answer to the request. Call it last, and alone: it ends the task."
    return _spec(FINAL_ANSWER, description, schema)


def read_final_answer(output: type[Output], raw: Any) -> Output:
    """Raises InvalidArguments."""
    arguments = ArgumentReader(output.model_json_schema()).read(raw)
    try:
        return output.model_validate(arguments, strict=False)
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise InvalidArguments("; ".join(problems)) from None


def read_page(raw: Any, tries: Mapping[str, Try], max_chars: int) -> str:
    """Raises InvalidArguments."""
    arguments = ArgumentReader(PAGER.input_schema).read(raw)
    found, number = tries.get(arguments["call"]), arguments["page"]
    if not found or not found.result or found.result.error:
        raise InvalidArguments("No output is saved under that call. Copy the id from its answer.")
    pages = pages_of(found.result.output, max_chars)
    if number > len(pages):
        raise InvalidArguments(f"The last page is {len(pages)}.")
    return f"{pages[number - 1]}\n[Page {number} of {len(pages)}.]"
