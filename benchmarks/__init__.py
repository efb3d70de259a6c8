"""Measurements of toolrail. docs/performance.md has the method and the figures."""
