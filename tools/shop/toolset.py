"""The shop's tools. `ctx.deps` is the schema of their tables."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, PositiveInt

from .. import Context, Principal, ToolError, Toolset
from .records import Order, OrderHistory, OrderStatus, Receipt, Refund
from .tables import open_tables

MAX_FOUND = 20  # all of them go into the model's context


def _storable(text: str) -> str:
    if "\0" in text:  # PostgreSQL would fail on it, in every attempt
        raise ValueError("has a NUL character; send it without")
    return text


Name = Annotated[str, AfterValidator(_storable)]
Text = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_storable)]

shop = Toolset("shop", lifespan=open_tables)


async def owns_orders(principal: Principal | None, arguments: dict[str, Any], ctx: Context) -> bool:
    if principal is None or principal.id is None:
        return False
    ids = {arguments[name] for name in ("order_id", "into") if name in arguments}
    owned = await ctx.db.fetchval(
        f"SELECT count(*) FROM {ctx.deps}.shop_orders WHERE id = ANY($1) AND customer_id = $2",
        ids,
        principal.id,
    )
    return bool(owned == len(ids))  # a missing order looks like somebody else's


@shop.read(key="order:{order_id}")
async def get_order(ctx: Context, order_id: Name, history: bool = False) -> OrderHistory | Order:
    """Return one order's status, items, address and amounts. Does not change it.

    Args:
        order_id: The order's id, such as A-104.
        history: Whether to add its refunds and the messages sent about it.
    """
    order = await _find(ctx, order_id)
    if not history:
        return order
    [(refunds, messages)] = await ctx.db.fetch(
        f"""SELECT
            ARRAY(SELECT cents FROM {ctx.deps}.shop_refunds WHERE order_id = $1 ORDER BY id),
            ARRAY(SELECT message FROM {ctx.deps}.shop_messages WHERE order_id = $1 ORDER BY id)""",
        order_id,
    )
    return OrderHistory(**dict(order), refunds_cents=refunds, messages=messages)


@shop.read
async def search_orders(
    ctx: Context,
    customer_id: Name | None = None,
    status: OrderStatus | None = None,
    item: Name | None = None,
) -> list[Order]:
    """Find up to 20 orders that match every filter given. Use it when you have no order id.

    Args:
        customer_id: The customer's id, such as u-7.
        status: How far the order has come.
        item: Part of the name of an item in the order, in any case.
    """
    rows = await ctx.db.fetch(
        f"""SELECT * FROM {ctx.deps}.shop_orders
            WHERE ($1::text IS NULL OR customer_id = $1)
              AND ($2::text IS NULL OR status = $2)
              AND ($3::text IS NULL OR EXISTS (
                  SELECT FROM unnest(items) AS item WHERE strpos(lower(item), lower($3)) > 0))
            ORDER BY id LIMIT {MAX_FOUND}""",
        customer_id,
        status,
        item,
    )
    return [Order(**row) for row in rows]


@shop.write(key="order:{order_id}", effect="transactional", authorize=owns_orders)
async def change_address(ctx: Context, order_id: Name, address: Text) -> Order:
    """Change where an order that has not shipped is delivered. Only its owner may.

    Args:
        order_id: The order's id, such as A-104.
        address: The whole new address.
    """
    order = await _find(ctx, order_id)
    if order.status != "paid":
        raise ToolError(
            "already_shipped", f"The order has been {order.status}, so its address can't change."
        )
    await ctx.db.execute(
        f"UPDATE {ctx.deps}.shop_orders SET address = $2 WHERE id = $1", order_id, address
    )
    return order.model_copy(update={"address": address})


@shop.write(key="order:{order_id}", effect="transactional", authorize=owns_orders)
async def refund_order(ctx: Context, order_id: Name, cents: PositiveInt) -> Refund:
    """Pay back part or all of an order, up to what is left to refund. Only its owner may ask.

    Args:
        order_id: The order's id, such as A-104.
        cents: The amount in cents: 1250 for $12.50.
    """
    order = await _find(ctx, order_id)  # no lock: a write is alone on its key
    left = order.total_cents - order.refunded_cents
    if cents > left:
        raise ToolError("refund_too_large", f"Only {left} cents of this order are left to refund.")
    refund_id = await ctx.db.fetchval(
        f"""WITH counted AS (
                UPDATE {ctx.deps}.shop_orders SET refunded_cents = refunded_cents + $2 WHERE id = $1
            )
            INSERT INTO {ctx.deps}.shop_refunds (order_id, cents) VALUES ($1, $2) RETURNING id""",
        order_id,
        cents,
    )
    return Refund(
        refund_id=refund_id, order_id=order_id, cents=cents, refundable_cents=left - cents
    )


@shop.write(key=["order:{order_id}", "order:{into}"], effect="transactional", authorize=owns_orders)
async def merge_orders(ctx: Context, order_id: Name, into: Name) -> Order:
    """Move all items of an order into another, if neither has shipped. Only their owner may.

    Args:
        order_id: The order that is left empty, such as A-105.
        into: The order that gets its items, and what is left of its payment.
    """
    if order_id == into:
        raise ToolError("same_order", "An order can't be merged into itself.")
    source, target = await _find(ctx, order_id), await _find(ctx, into)  # it is alone on both keys
    if source.status != "paid" or target.status != "paid":
        raise ToolError("already_shipped", "Only orders that have not shipped can be merged.")
    update = f"UPDATE {ctx.deps}.shop_orders SET items = $2, total_cents = $3 WHERE id = $1"
    total = target.total_cents + source.total_cents - source.refunded_cents
    await ctx.db.execute(update, order_id, [], source.refunded_cents)
    await ctx.db.execute(update, into, target.items + source.items, total)
    return await _find(ctx, into)


@shop.write(key="order:{order_id}", effect="idempotent")
async def notify_customer(ctx: Context, order_id: Name, message: Text) -> Receipt:
    """Queue a message about an order for its owner. Does not change the order.

    Args:
        order_id: The order's id, such as A-104.
        message: The text that the customer will read.
    """
    order = await _find(ctx, order_id)
    message_id = await ctx.db.fetchval(
        f"""INSERT INTO {ctx.deps}.shop_messages (idempotency_key, order_id, message)
            VALUES ($1, $2, $3)
            ON CONFLICT (idempotency_key) DO UPDATE SET idempotency_key = $1 RETURNING id""",
        ctx.idempotency_key,
        order_id,
        message,
    )
    return Receipt(message_id=message_id, customer_id=order.customer_id)


async def _find(ctx: Context, order_id: str) -> Order:
    row = await ctx.db.fetchrow(f"SELECT * FROM {ctx.deps}.shop_orders WHERE id = $1", order_id)
    if row is None:
        raise ToolError("order_not_found", "No such order. Use search_orders.")
    return Order(**row)
