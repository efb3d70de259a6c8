"""Bugs to plant in the core, each with what the simulation must then say."""

from tests.core.simulation.calls import Sent
from toolrail.workers.core import doubts, fleet, lifecycle
from toolrail.workers.core.admission import Admission
from toolrail.workers.core.cache import Cache
from toolrail.workers.core.limits import Limits
from toolrail.workers.core.outcomes import Completed, Deferred, Failed, Overdue, Stopped, cancelled
from toolrail.workers.core.protocol import BucketUpdate
from toolrail.workers.core.scheduler import Scheduler
from toolrail.workers.core.window import Window


def after(patch, owner, name, spoil):
    """Let `spoil` have the result and the arguments of each call of a function."""
    real = getattr(owner, name)

    def spoiled(*arguments):
        result = real(*arguments)
        spoil(result, *arguments)
        return result

    patch.setattr(owner, name, spoiled)


def claims_in_doubt_are_not_given_back(patch):
    after(patch, Scheduler, "failed", lambda _, core, batch: core._released.clear())
    return "taken for crashed|never ends"


def a_stale_lane_is_not_read_again(patch):
    after(patch, Window, "stale", lambda _, window, *lane: window._wanting.clear())
    return "never ends"


def a_failed_at_most_once_write_is_retried(patch):
    retried = lifecycle.WAITING, lifecycle.WAITING_IN_DOUBT, lifecycle.WAITING_IN_DOUBT
    patch.setitem(lifecycle.TABLE, (Failed, "running"), retried)
    return "ran twice"


def a_failed_write_is_not_doubted(patch):
    trusting = lifecycle.WAITING, lifecycle.WAITING, lifecycle.DEAD_IN_DOUBT
    patch.setitem(lifecycle.TABLE, (Failed, "running"), trusting)
    return "`applied` is false"


def a_paged_out_lane_is_not_woken(patch):
    after(patch, Window, "_page_in", lambda lanes, *_: lanes.clear())
    return "never ends"


def no_key_waits_for_a_lost_attempt(patch):
    after(patch, lifecycle, "_fill_in", lambda _, new, *rest: setattr(new, "lost", False))
    return "two writes at once|read while a write ran"


def a_write_leaves_the_cache_alone(patch):
    patch.setattr(Cache, "drop", lambda cache, key: None)
    return "one by one"


def another_owners_write_leaves_the_cache_alone(patch):
    patch.setattr(Cache, "drop_before", lambda cache, call, position: None)
    return "one by one"


def the_end_of_a_wait_goes_unheard(patch):
    real = Window.changed
    patch.setattr(Window, "changed", lambda w, change, now: change[2] or real(w, change, now))
    return "never ends"


def after_is_ignored(patch):
    after(patch, Sent, "arrival", lambda arrival, *_: setattr(arrival, "after", ()))
    return "out of order|ran anyway"


def further_keys_are_ignored(patch):
    after(patch, Sent, "arrival", lambda new, *_: setattr(new.call, "further_keys", ()))
    return "two writes at once|while a write ran|one by one"


def a_provider_is_believed_too_soon(patch):
    patch.setattr(doubts, "quiet_in", lambda outcome, timeout: 0)
    return "`applied` is false|ran twice|two writes at once|out of order"


def an_overdue_write_is_not_doubted(patch):
    patch.setitem(lifecycle.TABLE, (Overdue, "deferred"), [lifecycle.DEAD] * 3)
    patch.setitem(lifecycle.TABLE, (Deferred, "running"), [lifecycle.DEFERRED] * 3)
    return "`applied` is false"


def a_cancelled_attempt_is_not_doubted(patch):
    patch.setitem(lifecycle.TABLE, (Stopped, "running"), [lifecycle.DONE] * 3)
    return "`applied` is false"


def a_wake_is_dropped(patch):
    after(patch, Admission, "_pass_on", lambda _, admission, batch, word: batch.wakes.clear())
    return "never ends"


def a_workflow_ends_when_it_is_woken(patch):
    patch.setattr(fleet, "Resumed", lambda: Completed(None, cancelled().error))
    return "outlives its workflow|half undone"


def limits_are_per_worker(patch):
    after(patch, Limits, "updates", lambda updates, *_: _assume_anything(updates))
    return "over the limit"


def _assume_anything(updates):
    for index, (bucket, assumed, new) in enumerate(updates):
        updates[index] = BucketUpdate(bucket, assumed._replace(full_at=2e6, running=99), new)


def nothing_is_paged_out(patch):
    patch.setattr(Window, "trim", lambda window, now: None)
    return "too much in memory"


def a_timer_stays_in_the_past(patch):
    patch.setattr(Scheduler, "next_wake", lambda core, now: now - 1)
    return "busy loop"


BUGS = [
    claims_in_doubt_are_not_given_back,
    a_stale_lane_is_not_read_again,
    a_failed_at_most_once_write_is_retried,
    a_failed_write_is_not_doubted,
    a_paged_out_lane_is_not_woken,
    no_key_waits_for_a_lost_attempt,
    a_write_leaves_the_cache_alone,
    another_owners_write_leaves_the_cache_alone,
    the_end_of_a_wait_goes_unheard,
    after_is_ignored,
    further_keys_are_ignored,
    a_provider_is_believed_too_soon,
    an_overdue_write_is_not_doubted,
    a_cancelled_attempt_is_not_doubted,
    a_wake_is_dropped,
    a_workflow_ends_when_it_is_woken,
    limits_are_per_worker,
    nothing_is_paged_out,
    a_timer_stays_in_the_past,
]
