"""Whether a change to a tool breaks its callers. changes.py is the way in."""
