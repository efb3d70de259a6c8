"""As much of overtaking.sql, repeats.sql and places.sql as the simulation's calls can meet."""


def is_overtaken(db, letter, replayed_at):
    """Letters in doubt that were open at `replayed_at` have been weighed by the operator."""
    if letter.key is None or not letter.writes or letter.hold:
        return False
    for applied in (_applied_on(db, [key]) for key in letter.keys):
        kept = [row.position for row in applied if row.state == "done" and not row.first_position]
        if any(
            row.first_place > letter.first_place and row.position >= max(kept, default=0)
            for row in applied
            if row.state == "done" or row.finished_at >= replayed_at
        ):
            return True
    in_lanes = [row for lane in letter.own_lanes for row in db.whole_lane(*lane)]
    has_write = any(row.writes and row.first_place > letter.first_place for row in in_lanes)
    return has_write and not can_go_first(db, letter)


def can_go_first(db, letter):
    lane = db.whole_lane(letter.partition, letter.own_lane)
    following = [(row.state, row.lane) for row in lane if row.position >= letter.first_position]
    return not letter.further_keys and following[:1] == [("held", letter.own_lane)]


def repeated_by(db, this, model_turn):
    """The oldest equal write of another turn, with no different write on its keys since."""
    others = [db.find(each) for each, turn in db.unanswered.items() if turn != model_turn]
    equal = [row for row in others if row.fingerprint == this.fingerprint]
    open_writes = [
        row
        for row in db.calls.values()
        if set(row.keys) & set(this.keys) and row.writes
        if row.state not in ("dead", "delayed")
        and not (row.duplicate_of or row.hold)
        and row.position < this.position
    ]
    for earlier in sorted(equal, key=lambda row: row.position):
        if not any(
            row.position > earlier.position and row.fingerprint != this.fingerprint
            for row in _applied_on(db, this.keys) + open_writes
        ):
            return earlier
    return None


def last_write(db, read):
    return max((row.position for row in _applied_on(db, read.keys if read else ())), default=0)


def _applied_on(db, keys):
    rows = [row for row in db.every_call() if row.applied in ("yes", "unknown")]
    return [row for row in rows if any(key in keys for key in row.keys)]
