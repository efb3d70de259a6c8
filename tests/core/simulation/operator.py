"""An operator, who acts at any moment, and never says what is not true."""

from ..model import decisions

_LETTERS = ("dead", "held")
STEPS = {  # with the states of the calls that each can be taken for
    "cancel": ("incoming", "delayed", "waiting", "running", "deferred", "awaiting"),
    "approve": ("awaiting",),
    "deny": ("awaiting",),
    "replay": _LETTERS,
    "resolve": _LETTERS,
    "discard": _LETTERS,
    "pause": (),
}


def act(world, step):
    if step == "pause":
        tool = world.random.choice(["", *(rules.name for rules in world.plan.tools)])
        world.step(decisions.pause, tool)
        world.clock.after(world.random.choice([0.01, 0.5]), world.step, decisions.resume, tool)
    elif rows := [row for row in world.db.calls.values() if row.state in STEPS[step]]:
        chosen = world.random.sample(rows, min(len(rows), world.random.choice([1, 1, 4])))
        if step == "replay":
            return _replay(world, chosen)
        for row in chosen:
            _decide(world, step, row)


def free_keys(world):
    """A letter that holds its key, or keeps a workflow, waits for an operator, however long."""
    for row in [
        row for row in world.db.calls.values() if row.state == "held" or (row.parent and row.result)
    ]:
        _decide(world, world.random.choice(["replay", "resolve", "discard"]), row)


def _decide(world, step, row):
    sent, arguments = world.sent[row.call_hash], ()
    if step == "replay" or (sent.steps and row.result):
        return _replay(world, [row])
    if step == "discard" and row.parent:
        return  # it is refused
    if step == "resolve":
        if any(each.sent is sent for w in world.live() for each in w.attempts.values()):
            return  # nobody can tell yet
        if world.provider.is_busy_with(sent):
            return
        arguments = (bool(world.promises.writes[sent.id]),)
    world.step(getattr(decisions, step), row.call_hash, *arguments)


def _replay(world, rows):
    rows = [
        r for r in rows if (r.applied == "unknown" if r.effect == "workflow" else r.revision < 2)
    ]
    if hashes := [row.call_hash for row in rows]:
        has_repeats = any(world.sent[each].model_turn for each in hashes)
        world.step(decisions.replay, hashes, has_repeats or world.random.random() < 0.3)
