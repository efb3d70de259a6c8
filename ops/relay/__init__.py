"""Sending the calls that transactions have enqueued in the user's own database."""
