"""The tool writes to the shop's own tables, exactly once."""

import os

from toolrail.tools import Context, ToolError, Toolset

orders = Toolset("orders", database=os.environ["DATABASE_URL"])


@orders.write(key="item:{item}", effect="transactional")
async def fulfil(ctx: Context, order_id: int, item: str) -> dict:
    """Take an order's item out of stock, and ship it."""
    take = "UPDATE shop_stock SET count = count - 1 WHERE item = $1 AND count > 0 RETURNING true"
    if not await ctx.db.fetchval(take, item):
        raise ToolError("sold_out", f"The {item} is sold out.")
    await ctx.db.execute("UPDATE shop_order SET status = 'shipped' WHERE id = $1", order_id)
    return {"order_id": order_id, "item": item}
