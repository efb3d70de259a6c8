"""Medians, spread, and ratios against the targets."""

import statistics

from .load import WORKS

BESIDE = "beside"  # another checkout of toolrail
# The work, its figure, the peer, and a bound on the ratio: the least for a rate, and the most for
# a time.
TARGETS = [
    *((work, "rate", peer, 5) for work in ("reads", "writes") for peer in ("taskiq", "ardiq")),
    *((work, "rate", BESIDE, 2) for work in ("reads", "writes")),
    ("mixed", "rate", "taskiq", 1),
    ("one_key", "rate", "taskiq", 2),
    ("one_key", "rate", "ardiq", 2),
    ("lone", "p50_ms", "taskiq", 2),
    ("lone", "p50_ms", "ardiq", 2),
    ("lone", "p50_ms", BESIDE, 0.7),
]
OURS = ("toolrail", "call_many")
NAMES = {"rate": "calls/s", "p50_ms": "p50", "p99_ms": "p99"}


def spread(values):
    values = list(values)
    cuts = {"median": statistics.median(values), "min": min(values), "max": max(values)}
    return {name: round(value, 3) for name, value in cuts.items()}


def figures(work):
    return ("p50_ms", "p99_ms") if work == "lone" else ("rate",)


def summary(entries):
    """`entries[work][system]` has a sample for each round. A ratio is taken within a round."""
    works, targets = {work: {} for work in entries}, []
    for work, systems in entries.items():
        for name in sorted(systems, key=lambda name: name != "toolrail"):
            samples = systems[name]["samples"]
            spreads = {each: spread(taken[each] for taken in samples) for each in figures(work)}
            works[work][name] = systems[name] | spreads
    for work, figure, peer, bound in TARGETS:
        systems = entries.get(work, {})
        for name in OURS:
            if {name, peer} <= systems.keys():
                rounds = zip(systems[name]["samples"], systems[peer]["samples"], strict=True)
                ratio = spread(ours[figure] / other[figure] for ours, other in rounds)
                least = figure == "rate"
                targets.append(
                    {
                        "work": work,
                        "of": f"{systems[name]['title']} {NAMES[figure]}",
                        "to": systems[peer]["title"],
                        "ratio": ratio,
                        "target": f"at {'least' if least else 'most'} {bound}",
                        "met": ratio["median"] >= bound if least else ratio["median"] <= bound,
                    }
                )
    return {"works": works, "targets": targets}


def ranged(cuts, form, unit=""):
    return f"{cuts['median']:{form}}{unit} ({cuts['min']:{form}} to {cuts['max']:{form}})"


def summed_up(rounds, form, unit=""):
    return ranged(spread(rounds), form, unit)


def ratio(rounds, others):
    return summed_up((a / b for a, b in zip(rounds, others, strict=True)), ".2f")


def tables(found):
    lines = ["| Work | System | Median (least to most) | Limits |", "| --- | --- | --- | --- |"]
    for work, systems in found["works"].items():
        title = WORKS[work].title
        for entry in systems.values():
            shown = ", ".join(
                ranged(entry[each], ",.0f", "/s")
                if each == "rate"
                else f"{NAMES[each]} {ranged(entry[each], '.1f', ' ms')}"
                for each in figures(work)
            )
            lines.append(f"| {title} | {entry['title']} | {shown} | {entry['lacks']} |")
            title = ""
    if found["targets"]:
        lines += ["", "| Work | Ratio | Median (least to most) | Target | Met |"]
        lines += ["| --- | --- | --- | --- | --- |"]
    for each in found["targets"]:
        lines.append(
            f"| {WORKS[each['work']].title} | {each['of']} to {each['to']} "
            f"| {ranged(each['ratio'], '.2f')} | {each['target']} "
            f"| {'yes' if each['met'] else 'no'} |"
        )
    return "\n".join(lines)
