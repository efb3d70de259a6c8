"""Every route of the OpenAPI document, with no token, the wrong role and another tenant."""

import pytest
import pytest_asyncio

from tests.gateway.front import problem

pytestmark = pytest.mark.asyncio(loop_scope="module")

ROLES = {"submit", "approve", "operate"}
OPEN = {"/healthz", "/readyz"}
BODIES = {
    "erase": {"principal": "ann", "dry_run": False},
    "submit_call": {"id": "private-done", "tool": "echo", "principal": {"tenant": "acme"}},
    "submit_batch": {"calls": [{"id": "private-done", "tool": "echo"}]},
    "resolve_dead_letter": {"applied": False},
    "complete_call": {"token": "guess"},
    "cancel_calls": {"toolset": "till"},
    "pause": {"toolset": "till"},
    "resume": {"toolset": "till"},
    "repartition": {"partitions": 3},
}
# Written out, so that a route whose role changes by mistake fails here.
NEEDS = {
    "submit": {"submit_call", "submit_batch", "complete_call"},
    "approve": {"list_approvals", "approve_call", "deny_call"},
    "any": {"get_result", "follow_call", "list_calls", "get_story", "list_tools"},
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def routes(front):
    """Each route, aimed at each of acme's calls."""
    ann = await front.key("submit", principal="ann", tenant="acme")
    await ann.submit("private-done", order="acme-order", run_id="acme-run")
    await ann.submit("private-dead", order="acme-order", cents=-1, run_id="acme-run")
    await ann.submit("private-asks", order="acme-order", cents=6000, wait=0)
    await ann.reach("private-asks", "awaiting")
    paths = (await front.anyone.get("/openapi.json")).json()["paths"]
    assert {path for path in paths if not path.startswith("/v1/")} == {*OPEN, "/metrics"}
    return [
        (method, path.format(toolset="till", id=f"private-{id}", name="nightly"), operation)
        for path in paths.keys() - OPEN
        for method, operation in paths[path].items()
        for id in (("done", "dead", "asks") if "{id}" in path else ("",))
    ]


async def ask(http, method, path, operation, **query):
    body = BODIES.get(operation["operationId"], {}) if method == "post" else None
    async with http.stream(method, path, json=body, params=query) as response:
        if "event-stream" not in response.headers.get("content-type", ""):
            await response.aread()
            return response, response.text
        lines = response.aiter_lines()
        return response, "".join([await anext(lines) for _ in range(4)])


async def ledger(front):
    calls = "SELECT id, state, revision, cancelled FROM {schema}.every_call WHERE tenant = 'acme'"
    return sorted(map(tuple, await front.fleet.sql(calls))), await front.fleet.sql(
        "SELECT * FROM {schema}.pauses"
    )


async def test_no_route_works_without_a_valid_token(front, routes):
    revoked = await front.key(*ROLES)
    assert (await revoked.get("/v1/tools")).status_code == 200
    await front.keys.revoke(revoked.key.id)
    assert len({operation["operationId"] for *_, operation in routes}) == 33
    for http in (front.anyone, revoked, front.holding("trk_guess"), front.holding("a.b.c")):
        for route in routes:
            response, _ = await ask(http, *route)
            assert problem(response)[0] == 401, route[:2]
            assert response.headers["www-authenticate"].startswith("Bearer")


async def test_no_route_works_with_the_wrong_role(front, routes):
    before = await ledger(front)
    without = {role: await front.key(*ROLES - {role}, tenant="acme") for role in ROLES}
    for route in routes:
        name = route[2]["operationId"]
        role = next((role for role in NEEDS if name in NEEDS[role]), "operate")
        assert set(route[2]["security"][0]["token"]) == (ROLES if role == "any" else {role})
        if role != "any":
            assert problem((await ask(without[role], *route))[0]) == (403, "missing_role"), name
    assert await ledger(front) == before


@pytest.mark.parametrize(
    ("roles", "whose"),
    [
        (ROLES, {"tenant": "other", "principal": "ann"}),
        ({"submit", "approve"}, {"principal": "ann"}),
        ({"submit"}, {"tenant": "acme", "principal": "bob"}),
    ],
    ids=["another tenant", "no tenant", "another principal"],
)
async def test_no_route_shows_or_changes_anothers_calls(front, routes, roles, whose):
    before, stranger = await ledger(front), await front.key(*roles, **whose)
    for route in routes:
        for query in ({}, {"tenant": "acme"}):
            response, text = await ask(stranger, *route, **query)
            assert response.status_code < 500
            assert "acme-" not in text, route[:2]
            if route[1].startswith(("/v1/fleet", "/v1/schedules")):
                assert response.status_code == 403
    assert await ledger(front) == before


async def test_the_same_reads_show_them_to_their_tenant_and_to_the_fleets_operator(front, routes):
    for whose in ({"tenant": "acme"}, {}):
        http, shown = await front.key("approve", "operate", **whose), set()
        for route in routes:
            if route[0] == "get" and "acme-" in (await ask(http, *route))[1]:
                shown.add(route[2]["operationId"])
        assert shown == {"list_approvals", "list_dead_letters", "get_dead_letter", "get_stats"} | (
            NEEDS["any"] - {"list_tools"}
        )


async def test_keys_are_made_listed_and_revoked_and_no_token_is_kept(front):
    cli = front.fleet.cli
    made = await cli("keys", "create", "--role", "Submit", "--principal", "cy", "--json")
    token, id = made.json["token"], made.json["id"]
    assert (await front.holding(token).get("/v1/tools")).status_code == 200
    assert (await cli("keys", "revoke", id)).code == 0
    assert (await front.holding(token).get("/v1/tools")).status_code == 401
    listed, stored = await cli("keys", "list"), await front.fleet.sql("TABLE {schema}.keys")
    assert id in listed.out
    assert token[-20:] not in listed.out + repr(stored) + front.process.log
    unset = await cli("keys", "create", "--role", "operate", "--tenant", "")
    assert (unset.code, unset.out) == (1, "")  # an empty variable must not give the whole fleet
