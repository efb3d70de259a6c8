"""The console on the demo's data, with something left for a person to do."""

import asyncio
import logging

from ..gateway.gateway import Gateway
from ..gateway.server import opened
from .script import CUSTOMER, UNREACHABLE_ORDER
from .stage import Stage
from .story import WAIT_SECONDS

log = logging.getLogger("toolrail")


async def keep_open(stage: Stage) -> None:
    """Until it is cancelled."""
    gateway = Gateway(kafka=stage.kafka, postgres=stage.postgres, namespace=stage.namespace)
    async with opened(gateway, "127.0.0.1", 0) as server:
        client, mended = gateway.link.sender, stage.logbook.mail_is_mended
        mended.unlink()
        refund = {"order_id": "A-101", "cents": 3400}
        await client.submit("refund_order", refund, id="refund-lamp", principal={"id": "u-3"})
        mail = {"order_id": UNREACHABLE_ORDER, "message": "It is on its way."}
        await client.call("notify_customer", mail, id="mail", principal=CUSTOMER, wait=WAIT_SECONDS)
        mended.touch()
        _, token = await gateway.keys.create(["submit", "approve", "operate"], principal="demo")
        log.info("Open %s. Log in with %s, and press Ctrl-C to end.", server.url, token)
        serving = asyncio.create_task(server.until_stopped())
        try:
            await asyncio.shield(serving)
        finally:
            server.stop()
            await serving
