"""What model providers refuse. The mock servers answer 400 as they do.

Beside each rule stands where it is from: a provider's SDK, or a report that quotes its error.
"""

import json
import re


def _parts(schema):
    if isinstance(schema, dict):
        yield schema
        children = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
            children += schema.get(keyword, ())
        for child in (*children, schema.get("items"), schema.get("additionalProperties")):
            yield from _parts(child)


def _types(part):
    return [part.get("type")] if not isinstance(part.get("type"), list) else part["type"]


def _check_top(schema):
    # anthropic/types/tool_param.py has `type: Required[Literal["object"]]`.
    if schema.get("type") != "object" or {"anyOf", "oneOf", "allOf"} & set(schema):
        raise ValueError("The schema must be an object, with no union at its top.")


def check_openai_schema(schema, strict=False):
    _check_top(schema)
    for part in _parts(schema):
        # "array schema missing items"
        if "array" in _types(part) and not isinstance(part.get("items"), dict | bool):
            raise ValueError("array schema missing items")
        if not strict:
            continue
        # openai/lib/_pydantic.py, _ensure_strict_json_schema
        if "object" in _types(part) and (
            part.get("additionalProperties") is not False
            or set(part["required"]) != set(part["properties"])
        ):
            raise ValueError("Every field must be required, and no other allowed.")
        # "... is not allowed in string literals for structured outputs (strict=true)"
        if any(isinstance(v, str) and re.search('["\n]', v) for v in part.get("enum", ())):
            raise ValueError("That is not allowed in string literals.")


def check_anthropic_schema(schema, strict=False):
    _check_top(schema)
    for part in _parts(schema):
        # https://github.com/ComposioHQ/composio/issues/3500
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", n) for n in part.get("properties", ())):
            raise ValueError("Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'")
        # anthropic/lib/_parse/_transform.py drops the type of an enum, and every bound.
        if strict and "enum" in part and isinstance(part.get("type"), list):
            raise ValueError("An enum's value does not match its declared type.")
        if strict and {"minimum", "maximum", "minLength", "maxLength", "oneOf"} & set(part):
            raise ValueError("That keyword is not supported.")


def check_request(path, request):
    tools = [tool.get("function", tool) for tool in request.get("tools", ())]
    for tool in tools:
        if path == "/v1/messages":
            check_anthropic_schema(tool["input_schema"], tool.get("strict"))
        else:
            check_openai_schema(tool["parameters"], tool.get("strict"))
    if path == "/v1/messages":
        # https://github.com/anthropics/anthropic-sdk-python/issues/1185. The size is not known.
        if sum(len(json.dumps(tool)) for tool in tools if tool.get("strict")) > 20_000:
            raise ValueError("The compiled grammar is too large.")
        return
    # https://github.com/zed-industries/zed/issues/42393
    if path == "/v1/chat/completions" and len(tools) > 128:
        raise ValueError("Invalid 'tools': array too long.")
    messages = request.get("messages") or request["input"]
    calls = [call["function"] for each in messages for call in each.get("tool_calls", ())]
    # https://github.com/vllm-project/vllm/issues/43995
    for call in (*calls, *(each for each in messages if each.get("type") == "function_call")):
        json.loads(call["arguments"])
    # pydantic_ai/models/mistral.py, _separate_tool_and_user_messages
    roles = " ".join(each.get("role", "") for each in messages)
    if request["model"].startswith("mistral") and "tool user" in roles:
        raise ValueError("Unexpected role 'user' after role 'tool'")
