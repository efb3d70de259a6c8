"""The agent loop: a model proposes calls, and workers run them."""
