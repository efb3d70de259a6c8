"""Sensitive arguments: sealing them, and masking their values wherever a call is shown."""
