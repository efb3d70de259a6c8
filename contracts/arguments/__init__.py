"""Reading a call's arguments by its tool's JSON Schema. reader.py is the way in."""
