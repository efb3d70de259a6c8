"""What the demo says of a story, each claim checked against it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations

from .story import Send, Story

# Whether a claim held, and the evidence. None if the model never gave it the occasion.
Finding = tuple[bool, str] | None


@dataclass(frozen=True)
class Claim:
    name: str
    held: bool | None
    evidence: str


def check(story: Story, *, scripted: bool) -> list[Claim]:
    """The script gives every claim its occasion, so with it, a missing one is a failure."""
    missing = (False, "It did not happen.") if scripted else (None, "This model gave no occasion.")
    return [Claim(name, *(find(story) or missing)) for name, find in _CLAIMS.items()]


def _pairs_on_a_key(story: Story) -> Iterator[tuple[Send, Send]]:
    """The earlier and the later of any two sends that ran on one key."""
    ran = [send for send in story.sends if send.attempts and send.result.keys]
    return ((a, b) for a, b in combinations(ran, 2) if set(a.result.keys) & set(b.result.keys))


def _is_read(send: Send) -> bool:
    return send.result.applied is None


def _run_ends(story: Story) -> Finding:
    run = story.run
    done = f"{len(run.results)} calls in {run.turns} turns, each with its result."
    return run.status == "done", run.reason or done


def _reads_overlap(story: Story) -> Finding:
    for first, second in _pairs_on_a_key(story):
        a, b = first.attempts[0], second.attempts[0]
        shared = min(a.end, b.end) - max(a.start, b.start)
        if _is_read(first) and _is_read(second) and shared > 0:
            return True, f"Two reads of {first.result.key} ran together for {shared:.2f} s."
    return None


def _writes_take_turns(story: Story) -> Finding:
    pairs = [pair for pair in _pairs_on_a_key(story) if not all(map(_is_read, pair))]
    for first, second in pairs:
        if second.attempts[0].start < first.attempts[-1].end:
            return False, f"{second.result.id} began before {first.result.id} had ended."
    return (True, "No write overlapped or passed another call on its key.") if pairs else None


def _bad_argument(story: Story) -> Finding:
    for bad, good in combinations(story.sends, 2):
        refused = bad.result.error and bad.result.error.code == "invalid_arguments"
        mended = good.by == "model" and good.at > bad.at and good.result.status == "ok"
        if refused and mended and bad.call.tool == good.call.tool:
            if bad.attempts:
                return False, f"{bad.result.id} was refused, and yet it ran."
            return True, f"{bad.call.tool} was refused unrun, and then sent right."
    return None


def _retry(story: Story) -> Finding:
    for send in story.sends:
        if len(send.attempts) > 1 and send.result.status == "ok":
            count, counted = len(send.attempts), send.result.attempts
            if count != counted:
                return False, f"{send.result.id} ran {count} times, and its result says {counted}."
            return True, f"{send.call.tool} took {count} attempts; the model saw only ok."
    return None


def _paid_once(story: Story) -> Finding:
    resends = [send for send in story.sends if send.by == "resend"]
    if not resends:
        return None
    outputs = {result.id: result.output for result in story.run.results}
    if any(send.attempts or send.result.output != outputs[send.result.id] for send in resends):
        return False, "The resend ran again, or got another result."
    asked, paid = sorted(send.result.output["cents"] for send in resends), story.refunds_cents
    if asked != sorted(paid):
        return False, f"Refunds of {asked} cents were made, and the table has {paid}."
    return True, f"Sent twice, and the refunds table has {sum(paid)} cents."


def _replayed(story: Story) -> Finding:
    dead = sorted(result.id for result in story.run.results if result.status == "dead")
    if not dead:
        return None
    revived = [s.result for s in story.sends if s.by == "replay" and s.result.status == "ok"]
    if sorted(result.id for result in revived if result.revision == 1) != dead:
        return False, f"Of {', '.join(dead)}, not all ended ok as revision 1."
    sent = {s.result.id for s in story.sends if (s.result.tool, s.result.status) == _SENT}
    if story.messages != len(sent):
        return False, f"{len(sent)} messages were sent, and the outbox has {story.messages}."
    return True, "Once mail was mended it ended ok, with one message."


_SENT = ("notify_customer", "ok")
_CLAIMS: dict[str, Callable[[Story], Finding]] = {
    "run finished": _run_ends,
    "reads overlap": _reads_overlap,
    "writes take turns": _writes_take_turns,
    "bad argument mended": _bad_argument,
    "failure retried": _retry,
    "refund paid once": _paid_once,
    "dead letter replayed": _replayed,
}
