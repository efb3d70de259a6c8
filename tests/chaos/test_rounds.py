from tests.chaos.mutants import MUTANTS
from tests.chaos.own_database import play_own
from tests.chaos.rounds import play
from tests.chaos.servers import OneBroker


async def test_thousands_of_mixed_calls_on_two_workers_keep_their_order(fleet, stack):
    verdict = await play(
        fleet, OneBroker(stack), seed=1, calls=3000, faults=0, workers=2, operated=False
    )
    assert not verdict.violations, str(verdict)
    assert len({attempt.pid for attempt in verdict.history.attempts}) == 2
    assert any(r["status"] == "ok" and r["attempts"] > 1 for r in verdict.history.results)


async def test_a_round_with_every_fault_of_a_worker(fleet, stack):
    faults = ["kill", "freeze", "lose_commit", "stall_in_batch", "drain", "cut", "stall"]
    verdict = await play(fleet, OneBroker(stack), seed=2, calls=4000, faults=faults, workers=2)
    assert not verdict.violations, str(verdict)


async def test_a_round_with_long_writes_and_a_ledger_that_goes_back(fleet, stack):
    faults = ["cut_off", "restore_running", "restore_cut_off", "restore_stopped"]
    verdict = await play(fleet, OneBroker(stack), seed=4, calls=1500, faults=faults, workers=2)
    assert not verdict.violations, str(verdict)
    assert any(undone_by is not None for _, _, undone_by in verdict.history.additions)


async def test_the_checker_catches_a_retry_that_leaves_its_lane(fleet, stack, tmp_path):
    envs = {name: mutant.install(tmp_path / name) for name, mutant in MUTANTS.items()}
    env = envs["a retry leaves its lane"]
    verdict = await play(fleet, OneBroker(stack), seed=3, calls=600, faults=0, workers=1, env=env)
    assert any("reordered" in text for text in verdict.violations), str(verdict)


async def test_a_round_with_relays_and_a_second_database(fleet):
    faults = [("kill", "relay"), ("kill", "database"), ("cut", "worker")]
    verdict = await play_own(fleet, seed=5, faults=faults)
    assert not verdict.violations, str(verdict)
    assert min(verdict.ends["ok"], verdict.ends["rolled back"]) > 0
