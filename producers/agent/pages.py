"""Showing a model less than a whole output: a tool's view of it, or one page."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..wording import as_text


def view_of(output: Any, paths: Sequence[Sequence[str]]) -> Any:
    """Only the fields that the paths lead to. A path passes through lists."""
    if isinstance(output, list):
        return [view_of(item, paths) for item in output]
    if not isinstance(output, dict) or not paths or not all(paths):
        return output
    below = {name: [path[1:] for path in paths if path[0] == name] for name in output}
    return {name: view_of(output[name], rest) for name, rest in below.items() if rest}


def pages_of(output: Any, max_chars: int) -> list[str]:
    """Text is cut between lines or words, and JSON between values, each with its path."""
    if len(text := as_text(output)) <= max_chars:
        return [text]
    if isinstance(output, str):
        return list(_pieces(output, max_chars))
    pages, size = [list[str]()], 0
    for line in _lines("$", output, max_chars):
        if size and size + len(line) > max_chars:
            pages.append([])
            size = 0
        pages[-1].append(line)
        size += len(line) + 1
    return ["\n".join(lines) for lines in pages]


def _lines(path: str, value: Any, max_chars: int) -> Iterator[str]:
    line = f"{path} = {_json(value)}"
    if len(line) <= max_chars:
        yield line
    elif len(path) > max_chars // 2 or not value or not isinstance(value, str | list | dict):
        yield from _pieces(line, max_chars)
    elif isinstance(value, str):
        for number, piece in enumerate(_pieces(_json(value), max_chars - len(path) - 4)):
            yield f"{path} {'+=' if number else '='} {piece}"
    else:
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _lines(f"{path}[{_json(name)}]", item, max_chars)


def _pieces(text: str, max_chars: int) -> Iterator[str]:
    start = 0
    while len(text) - start > max_chars:
        half, end = start + max_chars // 2, start + max_chars
        end = text.rfind("\n", half, end) + 1 or text.rfind(" ", half, end) + 1 or end
        yield text[start:end]
        start = end
    yield text[start:]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
