"""The ledger: what became of each call, in PostgreSQL."""

from .database import DB_ERRORS, Db, Ledger, Pool, Row

__all__ = ["DB_ERRORS", "Db", "Ledger", "Pool", "Row"]
