"""Leases, and taking partitions."""

from .tables import LeaseRow

LEASE_SECONDS = 2


def take_partitions(db, worker, numbers):
    """Give each one's number, new epoch and next offset."""
    for number in numbers:
        db.partitions[number].epoch = db.next_number()
    return [(n, db.partitions[n].epoch, db.partitions[n].next_offset) for n in numbers]


def renew_lease(db, worker):
    db.workers[worker] = LeaseRow(db.now)


def declare_silent(db, worker):
    db.workers[worker].silent = True


def revoke_lease(db, worker):
    end_lease(db, worker)


def end_lease(db, worker):
    db.workers.pop(worker, None)
    db.permits = [permit for permit in db.permits if permit[2] != worker]


def end_lost_attempts(db, worker):
    db.lost_attempts = {lost: at for lost, at in db.lost_attempts.items() if lost.worker != worker}
