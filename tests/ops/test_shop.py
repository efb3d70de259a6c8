import pytest

from toolrail.tools.shop import shop


@pytest.fixture
async def ask(fleet):
    """Send calls in order as one customer, and give each one's output or error code."""
    await fleet.serve(shop)
    client = await fleet.client()

    async def ask(customer, *calls):
        results = await client.call_many(
            {"tool": tool, "arguments": arguments, "principal": customer and {"id": customer}}
            for tool, arguments in calls
        )
        return [result.error.code if result.error else result.output for result in results]

    return ask


def on(order_id, tool, **arguments):
    return tool, {"order_id": order_id, **arguments}


async def test_an_owner_changes_an_order_within_its_limits(ask):
    first, too_much, rest, moved, receipt, order = await ask(
        "u-7",
        on("A-105", "refund_order", cents=2000),
        on("A-105", "refund_order", cents=901),
        on("A-105", "refund_order", cents=900),
        on("A-105", "change_address", address="2 Rue d'Été"),
        on("A-105", "notify_customer", message="Sorry."),
        on("A-105", "get_order", history=True),
    )
    assert (first["refundable_cents"], rest["refundable_cents"]) == (900, 0)
    assert (too_much, receipt["customer_id"]) == ("refund_too_large", "u-7")
    assert (moved["address"], moved["refunded_cents"]) == ("2 Rue d'Été", 2900)
    assert order == moved | {"refunds_cents": [2000, 900], "messages": ["Sorry."]}


async def test_what_the_shop_refuses_changes_nothing(ask):
    look = on("A-104", "get_order", history=True)
    before = await ask(None, look)
    writes = on("A-104", "refund_order", cents=1), on("A-104", "change_address", address="x")
    for stranger in ("u-3", None):
        assert await ask(stranger, *writes) == ["forbidden"] * 2
    refused = [
        (on("A-103", "change_address", address="x"), "already_shipped"),
        (on("A-999", "refund_order", cents=1), "forbidden"),
        (on("A-104", "refund_order", cents=10**30), "refund_too_large"),
        (on("A-104", "refund_order", cents=-1), "invalid_arguments"),
        # PostgreSQL's text has no NUL, and no retry would change that.
        (on("A-104\0", "refund_order", cents=1), "invalid_arguments"),
        (on("A-104", "notify_customer", message="a\0"), "invalid_arguments"),
        (("search_orders", {"item": "\0"}), "invalid_arguments"),
    ]
    assert await ask("u-7", *(call for call, _ in refused)) == [code for _, code in refused]
    assert await ask(None, look) == before


async def test_a_merge_is_in_order_on_both_of_its_orders(ask):
    _, merged, kept, emptied, *refused = await ask(
        "u-7",
        on("A-105", "refund_order", cents=900),
        on("A-105", "merge_orders", into="A-104"),
        on("A-104", "get_order"),
        on("A-105", "get_order"),
        *(on("A-104", "merge_orders", into=other) for other in ("A-104", "A-103", "A-106")),
    )
    assert merged == kept
    assert (kept["items"], kept["total_cents"]) == (["kettle", "mug", "teapot"], 7750)
    assert (emptied["items"], emptied["total_cents"], emptied["refunded_cents"]) == ([], 900, 900)
    assert refused == ["same_order", "already_shipped", "forbidden"]


async def test_a_search_matches_every_filter(ask):
    filters = {"item": "MUG"}, {"item": "mug", "customer_id": "u-9"}, {"status": "shipped"}
    found = await ask(None, *(("search_orders", each) for each in (*filters, {"item": "%"})))
    ids = [[order["id"] for order in orders] for orders in found]
    assert ids == [["A-104", "A-106"], ["A-106"], ["A-102"], []]


async def test_the_tables_are_in_the_workers_namespace(ask, fleet):
    await ask("u-7", on("A-104", "refund_order", cents=7))
    assert [row["cents"] for row in await fleet.sql("SELECT * FROM {schema}.shop_refunds")] == [7]
