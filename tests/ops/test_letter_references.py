"""What an operator needs of a letter, to look it up with its provider."""

from toolrail.tools import Context, RetryPolicy, Toolset, TryAgain


async def test_a_letter_has_the_key_that_its_provider_was_given(fleet):
    billing, given = Toolset("billing", partitions=1), []

    @billing.write(key=None, retry=RetryPolicy(attempts=1))
    async def charge(ctx: Context) -> None:
        """Charge a card."""
        given.append(ctx.idempotency_key)
        raise TryAgain("503 from the provider")

    await fleet.serve(billing)
    result = await (await fleet.client()).call("charge", principal={"tenant": "acme"})
    assert result.error.message.endswith("503 from the provider. It may work later.")
    admin = await fleet.admin()
    assert [each.idempotency_key async for each in admin.dead_letters()] == given
    assert [(await admin.dead_letter(result.id)).idempotency_key] == given
