"""Which of the catalog's tools a model is shown."""

import contextlib
import re
from collections.abc import Collection, Sequence

from ...contracts.messages import CatalogEntry
from ...infra.errors import ToolrailError

_MAX_WORDS = 500  # of a request, that are searched for


def offered(catalog: Sequence[CatalogEntry], labels: Collection[str] | None) -> list[CatalogEntry]:
    """The newest version of the tools that the labels choose. Each label must choose one."""
    tools = chosen([*{entry.name: entry for entry in catalog}.values()], labels)
    if unknown := [label for label in labels or () if not chosen(tools, [label])]:
        raise ToolrailError(f"No tool in the catalog has the name or tag {min(unknown)!r}.")
    return tools


def chosen(tools: Sequence[CatalogEntry], labels: Collection[str] | None) -> list[CatalogEntry]:
    """Those that have one of the labels as their name or as a tag."""
    if isinstance(labels, str):
        raise ValueError(f"give tools as a list, such as [{labels!r}]")
    if labels is None:
        return list(tools)
    return [tool for tool in tools if {tool.name, *tool.tags}.intersection(labels)]


def relevant(tools: Sequence[CatalogEntry], request: str, count: int) -> list[CatalogEntry]:
    """The best matches by BM25 over word stems, in the catalog's order."""
    import sqlite3  # which some builds of Python lack

    if len(tools) <= count:
        return list(tools)
    words = list(dict.fromkeys(re.findall(r"[^\W_]+", request)))[:_MAX_WORDS]
    query = " OR ".join(f'"{word}"' for word in words) or '""'
    rows = [
        (number, _words(tool.name, *tool.tags), tool.description, _words(*_parameters(tool)))
        for number, tool in enumerate(tools)
    ]
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE t USING fts5(name, about, fields, tokenize=porter)")
        db.executemany("INSERT INTO t (rowid, name, about, fields) VALUES (?, ?, ?, ?)", rows)
        found = db.execute("SELECT rowid FROM t(?) ORDER BY bm25(t, 3, 1, 0.5)", [query])
        ranked = dict.fromkeys([*(number for (number,) in found), *range(len(tools))])
    return [tools[number] for number in sorted(list(ranked)[:count])]


def _parameters(tool: CatalogEntry) -> list[str]:
    return list(tool.input_schema.get("properties", ()))


def _words(*names: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", " ".join(names))
