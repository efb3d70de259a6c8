"""Workflows: a function that is run again from the top, and whose steps are calls that act once."""
