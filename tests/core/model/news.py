"""Reports, completions, cancels and wakes."""


def store_reports(db, reports):
    stored = set()
    for call_hash, token, _, checkpoint in reports:
        row = db.calls.get(call_hash)
        if row and (row.state, row.fencing_token) == ("running", token):
            row.checkpoint = checkpoint or row.checkpoint
            row.may_have_applied |= row.effect == "workflow"
            stored.add(token)
    return stored


def store_completions(db, completions):
    for arrival in completions:
        row = db.calls.get(arrival.call.call_hash)
        if row and not row.completion and (row.attempts or row.may_have_applied):
            row.completion, row.due_at = arrival.completion, row.admitted_at
        db.resends[arrival.call.call_hash] = False


def store_cancels(db, cancels):
    for row in filter(None, (db.calls.get(each.call.call_hash) for each in cancels)):
        if not (row.result or row.cancelled):
            set_cancelled(db, row)


def store_wakes(db, hashes):
    for row in filter(None, map(db.calls.get, hashes)):
        if row.is_under_way and row.state in ("running", "deferred"):
            row.due_at = row.admitted_at


def set_cancelled(db, row):
    db.version += 1
    row.cancelled = True
    if row.effect == "workflow" or not (row.state == "deferred" or row.doubt):
        row.due_at = row.admitted_at
