"""Metrics, health, traces and logs."""
