"""Giving calls their places: those fetched from Kafka, and those that were handed over."""

from collections.abc import Mapping

from ...contracts.messages import Error
from .call import OpenCall
from .fleet import Fleet
from .lifecycle import next_state, step_of
from .outcomes import Dead, Delayed, Placed
from .protocol import Arrival, Batch, Fetch, Partition, Receipt
from .transition import Transition
from .window import Window

_OVERTAKEN = Dead(
    Error(
        code="overtaken",
        message="The call was replayed, but a later call has since written to its record or asked "
        "for the same. It was not run again. Do not send it again: a person must decide.",
    )
)


class Admission:
    def __init__(self, window: Window, fleet: Fleet) -> None:
        self._window = window
        self._fleet = fleet

    def place(self, batch: Batch, arrival: Arrival, partition: Partition) -> None:
        """Put a call that is incoming or due at the back of its lane, or hand it on."""
        call = arrival.call
        batch.touched.add(partition.number)
        if earlier := self._window.calls.get(call.call_hash):  # in its place before a replay
            self._window.stale(earlier.partition, earlier.lane)
        arrival.route(partition.routing)
        if arrival.not_before and call.state == "incoming" and not call.fencing_token:
            call.state = step_of(call, Delayed).state
        elif call.partition == partition.number:
            call.state = step_of(call, Placed).state
            batch.entered.update(arrival.further_partitions)
            self._window.expect_more(call.partition, call.lane)
        else:
            call.state = "incoming"
        if call.state != "delayed":
            arrival.not_before = None
        batch.placements.append(arrival)

    def admit(self, batch: Batch, fetches: list[Fetch], now: float) -> None:
        """Each call is taken for new, as nearly all are. The receipt says which were not."""
        window, seen = self._window, {each.call.call_hash for each in batch.transitions}
        for fetch in fetches:
            partition = fetch.partition
            number = partition.number
            if earlier := batch.progress.get(number):
                fetch = fetch._replace(lost_records=fetch.lost_records + earlier.lost_records)
            batch.progress[number] = fetch
            batch.touched.add(number)
            for arrival in fetch.arrivals:
                call = arrival.call
                if not arrival.is_call:
                    self._pass_on(batch, arrival)
                    continue
                batch.arrivals.append(arrival)
                arrival.route(partition.routing)
                batch.has_followers |= bool(arrival.after)
                if call.call_hash in seen or call.call_hash in window.calls:
                    continue
                seen.add(call.call_hash)
                if arrival.refusal:
                    batch.refusals.append(next_state(call, arrival.refusal))
                    continue
                if arrival.model_turn and call.writes and call.fingerprint is not None:
                    batch.model_calls.append(arrival)
                if arrival.after:
                    continue
                if arrival.not_before:
                    call.state = step_of(call, Delayed).state
                elif call.partition == number:
                    batch.entered.update(arrival.further_partitions)
                    self._join(call, partition, now)

    def committed(
        self, batch: Batch, receipt: Receipt, owned: Mapping[int, Partition], now: float
    ) -> list[Transition]:
        """Give the transitions of the replays that came too late."""
        window, unplaced = self._window, {*receipt.known, *receipt.set_aside}
        for arrival, position in zip(batch.arrivals, receipt.positions, strict=True):
            call = arrival.call
            in_memory = window.calls.get(call.call_hash) is call
            if position not in receipt.known:
                call.position = position
            if position in unplaced and in_memory:
                window.remove(call, now)
            elif in_memory:
                window.lanes[call.lane].last_position = position
            elif call.state == "incoming" and call.position and not arrival.refusal:
                self._poll_if(call.partition in owned and not arrival.after)
        if batch.has_followers or receipt.joined:
            self._follow(batch, receipt, owned, now)
        for fetch in batch.progress.values():
            fetch.partition.next_offset = fetch.next_offset
        has_news = batch.cancels or batch.completions or batch.wakes or receipt.has_lent
        self._poll_if(bool(has_news or batch.placements or receipt.set_aside))
        overtaken = [a.call for a in batch.placements if a.call.call_hash in receipt.overtaken]
        for call in overtaken:
            call.state = "incoming"
        return [next_state(call, _OVERTAKEN) for call in overtaken]

    def _pass_on(self, batch: Batch, word: Arrival) -> None:
        """A record about an earlier call. The ledger notes it, and the next poll finds that due."""
        if word.completion:
            batch.completions.append(word)
        elif word.wakes:
            batch.wakes.append(word.call.call_hash)
        elif word.cancels:
            batch.cancels.append(word)
            self._window.cancel(word.call)
        else:
            batch.model_calls.append(word)

    def _follow(
        self, batch: Batch, receipt: Receipt, owned: Mapping[int, Partition], now: float
    ) -> None:
        """The ledger places the calls with an `after`. Those that have just come need no page."""
        at_hand = {a.call.call_hash: a.call for a in batch.arrivals if a.after and a.call.position}
        for call_hash, partition, lane, position in receipt.joined:
            if lane is None:
                self._fleet.poll_at = 0
            elif call := at_hand.pop(call_hash, None):
                call.position = position
                self._join(call, owned[partition], now)
            else:
                self._window.expect_more(partition, lane)
        self._fleet.expect_news(now)

    def _join(self, call: OpenCall, partition: Partition, now: float) -> None:
        call.state = step_of(call, Placed).state
        self._fleet.await_tool(call, partition, now)
        self._window.add(call, now, is_scanned=partition.scan_from is None)

    def _poll_if(self, has_news: bool) -> None:
        if has_news:
            self._fleet.poll_at = 0
