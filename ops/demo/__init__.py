"""`toolrail demo`: the shop on two workers, drawn and checked from what really happened."""
