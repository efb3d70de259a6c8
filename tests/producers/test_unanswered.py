"""What a client names in `after`, against a fleet that places calls as late as it may."""

import random
from collections import defaultdict
from itertools import combinations

import pytest

from toolrail.contracts.bounds import MAX_AFTER
from toolrail.producers import unanswered
from toolrail.producers.unanswered import Send, Unanswered


def send(id, keys, *, is_generated=True, after=()):
    named = [("kit", None, each) for each in after]
    return Send(("kit", None, id), tuple(keys), ord(keys[0]) % 3, is_generated, False, named)


def add(table, id, keys, **options):
    return [name[2] for name in table.add(id, send(id, keys, **options))]


class Fleet:
    """It reads the records of one first key in order, and places a call behind those it names."""

    def __init__(self, chance):
        self.chance, self.unread, self.following, self.placed = chance, defaultdict(list), {}, []

    def step(self):
        ready = [id for id, after in self.following.items() if set(after) <= set(self.placed)]
        queues = [queue for queue in self.unread.values() if queue]
        if not ready and not queues:
            return False
        chosen = self.chance.choice([*ready, *queues])
        if isinstance(chosen, str):
            del self.following[chosen]
            self.placed.append(chosen)
            return True
        id, after = chosen.pop(0)
        if id not in self.placed and id not in self.following:
            if after:
                self.following[id] = after
            else:
                self.placed.append(id)
        return True


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_calls_that_share_a_key_get_their_places_in_the_order_of_sending(first):
    for seed in range(first, first + 250):
        chance, table = random.Random(seed), Unanswered()
        fleet, keys, tokens, given = Fleet(chance), {}, {}, []
        for n in range(40):
            is_resend = bool(given) and chance.random() < 0.15
            id = chance.choice(given) if is_resend else f"c{n}"
            is_generated = not is_resend and chance.random() < 0.5
            if not is_resend:
                keys[id] = chance.sample("abcde", chance.choice([1, 1, 2, 3]))
                given += [] if is_generated else [id]
            follows = table.add(f"t{n}", send(id, keys[id], is_generated=is_generated))
            fleet.unread[keys[id][0]].append((id, [name[2] for name in follows]))
            tokens[f"t{n}"] = id
            while chance.random() < 0.5:
                fleet.step()
            for token in [t for t, id in tokens.items() if id in fleet.placed]:
                if chance.random() < 0.3:
                    table.answered(token)
                    del tokens[token]
        while fleet.step():
            pass
        assert sorted(fleet.placed) == sorted(keys), seed
        for one, other in combinations(keys, 2):
            if set(keys[one]) & set(keys[other]):
                assert fleet.placed.index(one) < fleet.placed.index(other), (seed, one, other)
        for token in tokens:
            table.answered(token)
        assert not any([table._sends, table._calls, table._lanes, table._awaited]), seed


def test_calls_that_kafka_keeps_in_order_name_nothing():
    table = Unanswered()
    calls = enumerate(["a", "b", "a", "ac", "ac", "a"])
    assert [add(table, f"c{n}", keys) for n, keys in calls] == [[]] * 6


def test_a_call_names_only_the_latest_on_each_key_however_long_the_backlog():
    table = Unanswered()
    named = [add(table, f"c{n}", "ab" if n % 2 else "ba") for n in range(2000)]
    assert named == [[], *([f"c{n}"] for n in range(1999))]


def test_a_call_that_was_answered_or_may_not_be_in_kafka_is_not_named():
    table = Unanswered()
    for id, end in ("x", table.answered), ("y", table.failed), ("z", table.withdraw):
        add(table, id, "ab")
        end(id)
    assert add(table, "last", "b") == []


def test_a_call_does_not_follow_one_that_awaits_it():
    table = Unanswered()
    add(table, "second", "a", after=["first"])
    add(table, "third", "ca")
    add(table, "unrelated", "db")
    assert add(table, "first", "bac", is_generated=False) == ["unrelated"]


def test_a_resend_is_named_if_its_first_record_may_be_waiting_outside_its_lane():
    table = Unanswered()
    add(table, "joint", "ab", is_generated=False)
    add(table, "follower", "b", is_generated=False)
    table.failed("joint")
    table.failed("follower")
    assert add(table, "follower", "b", is_generated=False) == []
    assert add(table, "last", "b") == ["follower"]


def test_a_failed_call_that_is_sent_again_does_not_follow_its_own_follower():
    table = Unanswered()
    add(table, "joint", "ab", is_generated=False)
    add(table, "follower", "b")
    table.failed("joint")
    assert add(table, "joint", "ab", is_generated=False) == []


def test_a_mistake_in_a_callers_after_does_not_make_it_forget_other_calls():
    table = Unanswered()
    add(table, "joint", "ab")
    add(table, "mistaken", "b", after=["typo"])
    table.answered("mistaken", missed_one=True)
    assert add(table, "last", "b") == ["joint"]


def test_a_sender_that_hears_nothing_keeps_a_bounded_table_and_short_records(monkeypatch):
    monkeypatch.setattr(unanswered, "MAX_SENDS", 1000)
    table, chance = Unanswered(), random.Random(0)
    names = [chr(n) for n in range(100, 400)]
    for n in range(1500):
        named = add(table, f"c{n}", chance.sample(names, 64), is_generated=False)
        assert (len(named) <= MAX_AFTER // 2, len(table) <= 1000) == (True, True)
