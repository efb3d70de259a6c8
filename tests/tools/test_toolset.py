from __future__ import annotations

import functools
import re
import socket
from collections.abc import Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr

from toolrail.tools import Context, Limit, RetryPolicy, Toolset

if TYPE_CHECKING:
    from decimal import Decimal


@pytest.fixture
def shop():
    return Toolset("shop")


def run(tool, raw, ctx=None):
    return tool.invoke(ctx or Context(), tool.bind(raw, None)[0])


async def test_a_declaration_comes_from_hints_and_the_docstring(shop):
    class Order(BaseModel):
        id: int

    async def refund(
        context: Context,
        order: Order,
        cents: Annotated[int, Field(gt=0, description="From the field.")],
        reason: str = Field("none", max_length=9),
    ) -> Decimal:
        """Refund an order.

        It can't be undone.

        Args:
            order: Which one.
            cents: From the docstring.
            reason: Why.
        """
        return context.call_id, order.id, cents, reason

    assert shop.write(key="order:{order.id}")(refund) is refund
    tool = shop.tools["refund"]
    assert tool.spec.description == "Refund an order.\n\nIt can't be undone."
    assert tool.spec.input_schema["properties"] == {
        "order": {"$ref": "#/$defs/Order", "description": "Which one."},
        "cents": {"type": "integer", "exclusiveMinimum": 0, "description": "From the field."},
        "reason": {"type": "string", "maxLength": 9, "default": "none", "description": "Why."},
    }
    assert tool.spec.input_schema["required"] == ["order", "cents"]
    assert (tool.spec.effect, tool.timeout, tool.retry) == ("at_most_once", 30, RetryPolicy())
    raw = {"order": {"id": "7"}, "cents": 5}
    assert tool.bind(raw, None)[1] == ("order:7",)
    assert await run(tool, raw, Context(call_id="c")) == ("c", 7, 5, "none")


def test_parameters_can_have_any_name_and_kind(shop):
    @shop.read
    def odd(
        schema: int, /, ctx, json: int, model_config: int, _x: int, *, copy: int, self: int = 6
    ):
        return [schema, json, model_config, _x, copy, self]

    raw = {"schema": 1, "json": 2, "model_config": 3, "_x": 4, "copy": 5}
    assert run(shop.tools["odd"], raw) == [1, 2, 3, 4, 5, 6]
    assert shop.tools["odd"].spec.description == ""


def test_a_mutable_default_is_not_shared_between_calls(shop):
    @shop.read
    def tag(tags: list[str] = []):  # noqa: B006
        tags.append("x")
        return tags

    assert [run(shop.tools["tag"], None), run(shop.tools["tag"], None)] == [["x"], ["x"]]


async def test_partials_methods_wrappers_and_callable_objects(shop):
    class Adder:
        async def __call__(self, n: int):
            """Add one."""
            return n + 1

        async def add(self, connection: socket.socket, n: int, secret: str):
            """Add one."""
            return n + len(secret)

    async def plain(n: int):
        """Add one."""
        return n + 1

    shop.read(name="object")(Adder())
    shop.read(name="partial_object")(functools.partial(Adder()))
    shop.read(name="partial")(functools.partial(Adder().add, None, secret="s"))
    shop.read(functools.wraps(plain)(lambda **arguments: plain(**arguments)))
    for tool in shop.tools.values():
        assert tool.is_async
        assert tool.spec.description == "Add one."
        assert list(tool.spec.input_schema["properties"]) == ["n"]
        assert await run(tool, {"n": 1}) == 2


def good(id: str, tags: list[str], price: float, pin: SecretStr, up: int | None, n: int = 1): ...
def star(*ids: str): ...
def unhinted(id): ...
def unknown(price: Decimal): ...
def not_json(connection: socket.socket): ...
def yields():
    yield


def add(shop, **changes):
    given = {"name": "t", "description": "", "schema": {}, "handler": lambda ctx, arguments: 1}
    shop.add(**given | {"effect": "read"} | changes)


ONE, OTHER = Limit("pay", rate="1/s"), Limit("pay", rate="2/s")


def takes_an_iterable(items: Iterable[int]): ...


MISTAKES = {
    "make it a list": lambda shop: shop.read(takes_an_iterable),
    "names no argument; the names are: id, tags": lambda s: s.read(key="{order}")(good),
    "{id.x} names no argument": lambda s: s.read(key="{id.x}")(good),
    "make 'n' required": lambda s: s.read(key="{n}")(good),
    "don't let 'up' be null": lambda s: s.read(key="{up}")(good),
    "{tags} must be a scalar": lambda s: s.read(key="{tags}")(good),
    "{price} must be a scalar": lambda s: s.read(key="{price}")(good),
    "is a secret": lambda s: s.read(key="{pin}")(good),
    "stray brace": lambda s: s.read(key="{id")(good),
    "only names in braces": lambda s: s.read(key="{id!r}")(good),
    "only {principal.id} and": lambda s: s.read(key="{principal.roles}")(good),
    "name is taken": lambda s: s.read(s.read(good)),
    "pass name=": lambda s: s.read(name="shop.good")(good),
    "go by keyword": lambda s: s.read("order:{id}"),
    "or says key=None": lambda s: s.write(),
    "a write names the record": lambda s: s.write(good),
    "to run in no order": lambda s: add(s, effect="idempotent"),
    "use one of read, transactional": lambda s: s.write(key=None, effect="once")(good),
    "use .read": lambda s: s.write(key=None, effect="read"),
    "*ids": lambda s: s.read(star),
    "id has no type hint": lambda s: s.read(unhinted),
    "outside `if TYPE_CHECKING`": lambda s: s.read(unknown),
    "ctx.deps": lambda s: s.read(not_json),
    "instead of yielding": lambda s: s.read(yields),
    "no option timout=": lambda s: s.read(timout=1)(good),
    "timeout must be": lambda s: s.read(timeout=0)(good),
    "must be a RetryPolicy": lambda s: s.read(retry=3)(good),
    "limits must be a list": lambda s: s.read(limits=ONE)(good),
    "three arguments": lambda s: s.read(authorize=lambda principal: True)(good),
    "share a name": lambda s: (add(s, limits=[ONE]), s.read(limits=[OTHER])(good)),
    "(ctx, arguments)": lambda s: add(s, handler=lambda arguments: 1),
    "at $.properties.a.type": lambda s: add(s, schema={"properties": {"a": {"type": "text"}}}),
    "must be a dict like": lambda s: add(s, schema={"type": "array"}),
    "points at a valid schema": lambda s: add(s, schema={"title": "t", "$ref": "#/title"}),
    "plain JSON": lambda s: add(s, schema={"default": {1}}),
    "no regular expression": lambda s: add(s, schema={"if": {}, "then": {"pattern": "("}}),
    "never fetched": lambda s: add(s, schema={"if": {}, "else": {"$ref": "address.json"}}),
    "topic's name": lambda s: Toolset("my.shop"),
    "partitions must be": lambda s: Toolset("shop", partitions=0),
    "lifespan must be": lambda s: Toolset("shop", lifespan=lambda a, b: None),
}


@pytest.mark.parametrize("fix", MISTAKES)
def test_a_mistake_fails_at_once_with_the_fix(shop, fix):
    with pytest.raises(ValueError, match=re.escape(fix)):
        MISTAKES[fix](shop)


def test_a_remote_ref_is_not_fetched(shop):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        with pytest.raises(ValueError, match="never fetched"):
            add(shop, schema={"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema"})
        with pytest.raises(BlockingIOError):
            server.accept()


def test_an_equal_limit_counts_once(shop):
    add(shop, limits=[ONE, Limit("pay", rate="60/min")])
    assert shop.tools["t"].limits == (ONE,)
    assert not shop.tools["t"].is_async


@pytest.mark.parametrize("wrap", [asynccontextmanager, lambda function: function])
async def test_the_lifespan_opens_and_closes(wrap):
    closed = []

    async def with_pool(pool):
        yield f"deps on {pool}"
        closed.append(pool)

    async def without():
        yield "deps"

    async with Toolset("a", lifespan=wrap(with_pool)).open("pool") as deps:
        assert (deps, closed) == ("deps on pool", [])
    assert closed == ["pool"]
    async with Toolset("a", lifespan=wrap(without)).open("pool") as deps:
        assert deps == "deps"
    async with Toolset("a").open("pool") as deps:
        assert deps is None
