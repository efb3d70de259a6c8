"""Whether descriptions let a model choose between tools. The rules know English."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations

from ...contracts.messages import ToolSpec
from .findings import Finding

# The share of their words that two descriptions must have in common to be confused.
_OVERLAP = 0.75
_FILLER = re.compile(
    r"an?|the|of|to|for|by|in|on|with|from|and|or|its?|is|this|that|s|up|about|given|specified"
    r"|one|tool|function|use[ds]?|data|info|information|details?|handles?|manages?|do|does"
)
_READING = re.compile(r"(get|fetch|retrieve|return|read|look|lookup|show|find|search)(e?s)?")
_HAZY = re.compile(
    r"\b(stuff|various (things|tasks|operations|actions)|does things|general[- ]purpose"
    r"|(helper|utility) (function|tool))\b|^(todo|tbd|fixme)\s*(:|$)",
    re.IGNORECASE,
)


def vague(tool: ToolSpec) -> Iterator[Finding]:
    text = tool.description.strip()
    if not text:
        problem = "It has no description."
    elif hazy := _HAZY.search(text):
        problem = f'"{hazy[0]}" does not say what it does.'
    elif not _words(text) - _words(tool.name) - {"get"}:
        problem = "The description says no more than the name."
    else:
        return
    fix = "Say what it does, what it returns, and when to use it."
    yield Finding(tool.name, None, "vague", problem, fix)


def overlapping(tools: Sequence[ToolSpec]) -> Iterator[Finding]:
    described = [(tool, words) for tool in tools if (words := _words(tool.description))]
    for (first, ours), (second, theirs) in combinations(described, 2):
        if len(ours & theirs) < _OVERLAP * len(ours | theirs):
            continue
        # As with "open" and "close" in open_door and close_door: one word can be enough.
        if (ours - theirs) & _words(first.name) or (theirs - ours) & _words(second.name):
            continue
        if ours != theirs and (_mentions(first, second) or _mentions(second, first)):
            continue
        yield Finding(
            first.name,
            None,
            "overlap",
            f"Its description is nearly that of {second.name}.",
            "Say in each when to use the other, or merge the two tools.",
        )


def _mentions(tool: ToolSpec, other: ToolSpec) -> bool:
    return other.name in re.findall(r"[\w-]+", tool.description)


def _words(text: str) -> set[str]:
    """Those that carry meaning, in the singular, and with one word for all kinds of reading."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return {
        "get" if _READING.fullmatch(word) else word.removesuffix("s")
        for word in words
        if not _FILLER.fullmatch(word)
    }
