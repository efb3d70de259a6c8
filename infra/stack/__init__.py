"""A real Kafka broker and a real PostgreSQL on loopback, without Docker."""

from .stack import Addresses as Addresses
from .stack import Stack as Stack
