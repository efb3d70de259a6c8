"""A payment provider whose books are files, and their judge. It imports nothing from toolrail."""

import itertools
import json
import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

TOOLS = ("pay", "export", "tick")
TIMEOUT = 2  # of an attempt to pay
PAGES = 4


class Entry(NamedTuple):
    """An attempt's start, a charge, a refusal, or an export's checkpoint, `read` or `stored`."""

    kind: str
    began: float
    ends: float  # until then the request is on its way, or pending if it has a token
    detail: object


class Books:
    def __init__(self, folder):
        self._folder = Path(folder) / "psp"
        self._folder.mkdir(exist_ok=True)

    def add(self, id, kind, detail=None, takes=0):
        entry = Entry(kind, now := time.time(), now + takes, detail)
        with open(self._folder / id, "ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")

    def of(self, id, *kinds):
        path = self._folder / id
        *lines, _unfinished = (path.read_text() if path.exists() else "").split("\n")
        entries = (Entry(*json.loads(line)) for line in lines)
        return [each for each in entries if not kinds or each.kind in kinds]

    def whole(self):
        return {path.name: self.of(path.name) for path in self._folder.iterdir()}


def violations(books, calls, final, was_restored):
    """All three are by id. A restore forgets checkpoints, and leaves its doubts to a person."""
    lanes = defaultdict(list)
    for id, call in calls.items():
        if call["tool"] in TOOLS and id in final:
            entries = books.get(id, [])
            yield from (f"{id}: {text}" for text in _untrue(call, final[id], entries, was_restored))
            if call["tool"] == "pay" and not final[id]["revision"]:
                work = [each for each in entries if each.kind in ("charged", "declined")]
                lanes[call["arguments"]["order"]] += [(each, call) for each in work]
    for order, work in lanes.items() if not was_restored else ():
        in_time = sorted(work, key=lambda pair: pair[0].began)
        in_place = [pair for pair in work if not pair[1].get("not_before")]
        for (first, _), (second, call) in (
            *itertools.pairwise(in_time),
            *itertools.pairwise(in_place),
        ):
            if second.began < first.ends:
                yield f"order {order}: {call['id']} began before the payment ahead of it had ended"


def _untrue(call, result, entries, was_restored):
    charges = sum(each.kind == "charged" for each in entries)
    if charges > 1:
        yield f"doubled: charged {charges} times"
    if call["tool"] != "export" and result["applied"] == ("no" if charges else "yes"):
        yield f"applied is {result['applied']}, with {charges} charges"
    if call["tool"] == "pay" and result["applied"] == "unknown" and not was_restored:
        yield "it needs a person, though its provider could tell"
    if call["tool"] == "export" and result["applied"] == "no" and entries:
        yield "applied is no, but it had begun"
    due = (
        call["id"].removeprefix("schedule:tick:")
        if call["tool"] == "tick"
        else call.get("not_before")
    )
    if due and entries and entries[0].began < datetime.fromisoformat(due).timestamp():
        yield "it ran before its time"
    stored = 0
    for each in entries if not was_restored else ():
        if each.kind == "read" and each.detail < stored:
            yield f"it went on from page {each.detail}, though {stored} was stored"
        stored = max(stored, each.detail) if each.kind == "stored" else stored
