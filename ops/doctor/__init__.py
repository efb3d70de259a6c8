"""Checking that Kafka and PostgreSQL are set up to keep toolrail's promises."""
