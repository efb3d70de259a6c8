"""The payment tool. PAYMENT_PROVIDER is the provider's URL."""

import os
from typing import Any

from provider import post

from toolrail.tools import Applied, Context, NotApplied, RetryPolicy, Toolset, TryAgain

PROVIDER_SECONDS = 2

payments = Toolset("payments", partitions=4)


def ask_provider(ctx: Context, arguments: dict[str, Any]) -> Applied | NotApplied:
    url = f"{os.environ['PAYMENT_PROVIDER']}/find"
    charge = post(url, {"reference": ctx.idempotency_key}, PROVIDER_SECONDS)
    if charge is None:
        return NotApplied()
    if charge["state"] == "pending":
        raise TryAgain("The charge is pending.", after=0.5)
    return Applied(charge["id"])


@payments.write(
    key="order:{order}",
    reconcile=ask_provider,
    timeout=PROVIDER_SECONDS + 1,
    retry=RetryPolicy(attempts=10),
)
def charge(ctx: Context, order: int) -> Any:
    """Charge the customer's card for an order."""
    request = {"order": order, "reference": ctx.idempotency_key, "callback": ctx.completion_token}
    post(f"{os.environ['PAYMENT_PROVIDER']}/charge", request, PROVIDER_SECONDS)
    return ctx.defer(timeout=60)
