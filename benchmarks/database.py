"""How many writes a second one core of PostgreSQL serves, on a large ledger."""

from .callers.toolrail import sender
from .costs import BATCH, family_seconds
from .history import fill
from .load import WORKS, sample
from .report import summed_up
from .rig import Rig, warm_up

# Workers, and the calls in flight for each. Fewer make smaller batches, which cost more a call.
FLEETS = [(1, 2000), (8, 1000), (8, 100)]
COMMITS = "SELECT sum(number)::bigint FROM {schema}.batches"


async def database(stack, plan):
    await warm_up(stack)
    async with Rig(stack) as rig:
        await fill(rig, plan.finished)
        postgres, running = stack.postgres._last_launch().pid, 0
        for workers, in_flight in FLEETS:
            for _ in range(workers - running):
                await rig.worker()
            await rig.shared_by(running := workers)
            rates, sizes = [], []
            async with rig.client() as client:
                options = {"in_flight": workers * in_flight, "batch": BATCH}
                await sample(sender(client), WORKS["writes"], seconds=1, **options)
                for _ in range(plan.rounds):
                    commits, before = await rig.sql(COMMITS), family_seconds(postgres)
                    taken = await sample(
                        sender(client), WORKS["writes"], seconds=plan.seconds, **options
                    )
                    rates.append(taken["calls"] / (family_seconds(postgres) - before))
                    sizes.append(taken["calls"] / (await rig.sql(COMMITS) - commits))
            print(
                f"{workers} workers with {in_flight:,} in flight each, "
                f"after {plan.finished:,} calls: {summed_up(rates, ',.0f')} writes a core-second, "
                f"{summed_up(sizes, '.0f')} a commit"
            )
