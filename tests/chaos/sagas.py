"""The judge of workflows, from the provider's books. It imports nothing from toolrail."""

import itertools
from collections import defaultdict

TOOLS = ("saga", "take", "give_back")


def violations(books, calls, final, was_restored):
    """All three are by id. After a restore a workflow may be left to a person."""
    spans = defaultdict(list)
    for id, call in calls.items():
        if call["tool"] == "saga" and id in final:
            entries, arguments = books.get(id, []), call["arguments"]
            yield from (
                f"{id}: {text}" for text in _untrue(arguments, final[id], entries, was_restored)
            )
            if entries and not was_restored:
                spans[arguments["order"]].append((entries[0].began, entries[-1].began, id))
    for order, each in spans.items():
        for (_, ended, first), (began, _, second) in itertools.pairwise(each):
            if began < ended:
                yield f"order {order}: {second} began before {first} had ended"


def _untrue(arguments, result, entries, was_restored):
    took, gave = (
        list(dict.fromkeys(each.detail for each in entries if each.kind == kind))
        for kind in ("take", "give_back")
    )
    if result["status"] == "ok" and (sorted(took), gave) != ([*range(len(arguments["ways"]))], []):
        yield f"it is ok, with {took} taken and {gave} given back"
    if result["applied"] == "no" and gave != sorted(took, reverse=True):
        yield f"applied is no, with {took} taken and {gave} given back"
    if result["status"] == "dead" and not was_restored:
        yield f"it needs a person: {result['error']['message']}"
    kinds = [each.kind for each in entries]
    if "give_back" in kinds and "take" in kinds[kinds.index("give_back") :] and not was_restored:
        yield "a step ran after an undo"
