"""As much of overtaking.sql and repeats.sql as the simulation's calls can meet."""


def is_overtaken(db, letter, replayed_at):
    """Letters in doubt that were open at `replayed_at` have been weighed by the operator."""
    if letter.key is None or not letter.writes:
        return False
    applied = _applied_on(db, letter.key)
    kept = [row.position for row in applied if row.state == "done" and not row.first_position]
    if any(
        row.first_place > letter.first_place and row.position >= max(kept, default=0)
        for row in applied
        if row.state == "done" or row.finished_at >= replayed_at
    ):
        return True
    lane = db.lane(letter.partition, letter.own_lane)
    following = [row.state for row in lane if row.position >= letter.first_position]
    has_write = any(row.writes and row.first_place > letter.first_place for row in lane)
    return has_write and following[:1] != ["held"]


def repeated_by(db, this, model_turn):
    """The oldest equal write of another turn, with no different write on its key since."""
    others = [db.find(each) for each, turn in db.unanswered.items() if turn != model_turn]
    equal = [row for row in others if row.fingerprint == this.fingerprint]
    open_writes = [
        row
        for row in db.calls.values()
        if this.key is not None and row.key == this.key and row.writes
        if row.state != "dead" and not row.duplicate_of and row.position < this.position
    ]
    for earlier in sorted(equal, key=lambda row: row.position):
        if not any(
            row.position > earlier.position and row.fingerprint != this.fingerprint
            for row in _applied_on(db, this.key) + open_writes
        ):
            return earlier
    return None


def _applied_on(db, key):
    rows = [row for row in db.every_call() if key is not None and row.key == key]
    return [row for row in rows if row.applied in ("yes", "unknown")]
