"""The benchmark's checks and arithmetic, with no peer and no server."""

import asyncio
import itertools
import json
from xml.etree import ElementTree

import pytest

from benchmarks import chart, report
from benchmarks.load import WORKS, Call, Work, calls, out_of_order, sample, tool
from benchmarks.peers import TUNING
from benchmarks.scaling import rate_within
from benchmarks.systems import SYSTEMS


@pytest.mark.parametrize(
    ("sent", "early"),
    [
        ([("write", 0, 1, 2), ("read", 0, 3, 6), ("read", 0, 2, 4), ("write", 0, 6, 7)], 0),
        ([("write", 0, 3, 4), ("write", 1, 1, 2)], 0),
        ([("write", 0, 3, 4), ("write", 0, 1, 2)], 1),
        ([("write", 0, 1, 3), ("read", 0, 2, 4)], 1),
        ([("read", 0, 1, 9), ("read", 0, 2, 3), ("write", 0, 4, 5)], 1),
    ],
)
def test_order_is_judged_by_key_and_only_reads_may_overlap(sent, early):
    answered = [
        (Call(n, key, kind == "write", 0), (n, began, ended))
        for n, (kind, key, began, ended) in enumerate(sent)
    ]
    assert out_of_order(answered[::-1]) == early


async def overlapping(some):
    return await asyncio.gather(*(tool(call.n, 1) for call in some))


async def test_disorder_fails_only_a_system_that_claims_order():
    options = {"work": WORKS["one_key"], "seconds": 0.05, "in_flight": 2, "batch": 2}
    taken = await sample(overlapping, **options, ordered=False)
    assert taken["out_of_order"] * 2 == taken["calls"] > 0
    with pytest.raises(AssertionError, match="out of order"):
        await sample(overlapping, **options)


@pytest.mark.parametrize("output", [None, (-1, 0, 0)])
async def test_a_wrong_result_fails_any_system(output):
    async def send(some):
        return [output]

    with pytest.raises(AssertionError, match="was answered with"):
        await sample(send, Work(""), seconds=0.05, in_flight=1, ordered=False)


def test_the_mixed_work_is_what_its_title_says():
    some = list(itertools.islice(calls(WORKS["mixed"]), 10_000))
    assert {call.key for call in some} == set(range(200))
    assert sum(call.write for call in some) == pytest.approx(2_000, rel=0.05)


def entry(title, figure, *values):
    samples = [{"p99_ms": 9, figure: value} for value in values]
    return {"title": title, "lacks": "order & <ids>", "samples": samples}


def test_ratios_are_taken_within_rounds_and_reported():
    found = report.summary(
        {
            "writes": {
                "taskiq": entry("Taskiq", "rate", 100, 400, 200),
                "toolrail": entry("toolrail", "rate", 400, 1000, 500),
            },
            "lone": {
                "toolrail": entry("toolrail", "p50_ms", 4),
                "taskiq": entry("Taskiq", "p50_ms", 2),
                "beside": entry("toolrail 0.1.0", "p50_ms", 5),
            },
        }
    )
    verdicts = [(each["ratio"]["median"], each["met"]) for each in found["targets"]]
    assert verdicts == [(2.5, False), (2, True), (0.8, False)]
    assert "| toolrail | 500/s (400 to 1,000) |" in report.tables(found)
    assert "| 2.50 (2.50 to 4.00) | at least 5 | no |" in report.tables(found)

    svg = ElementTree.fromstring(chart.draw(found | {"rounds": 3, "machine": "2 cores"}))
    ours, theirs = (float(svg.find(f"*[@class='{k}']").get("width")) for k in ("ours", "peer"))
    assert ours / theirs == 2.5
    assert [*svg.itertext()].count("order & <ids>") == 5


def test_a_call_across_the_windows_edge_counts_in_part():
    outputs = [(0, 0, 1e9), (1, 1e9, 3e9), (2, 2e9, 3e9), (3, 5e9, 6e9)]
    assert rate_within(outputs, start=2e9, seconds=2) == 0.75


def test_every_knob_has_a_setting():
    tuning = json.loads(TUNING.read_text())
    for name, system in SYSTEMS.items():
        for work in system.works:
            assert system(None).choices(work).keys() <= tuning[name][work].keys(), (name, work)
