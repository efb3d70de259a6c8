"""Kafka through FastStream, with the settings that lose no record."""
