"""Measurements of toolrail. docs/explanation/performance.md has the method and the figures."""
