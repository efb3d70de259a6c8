"""Measuring how well tools are defined, and how well a model uses them."""
