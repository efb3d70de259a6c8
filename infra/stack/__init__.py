"""A real Kafka broker and a real PostgreSQL on loopback, without Docker."""

from .kafka import Kafka
from .postgres import Postgres
from .stack import Addresses, Stack

__all__ = ["Addresses", "Kafka", "Postgres", "Stack"]
