"""Step 2. Every decision. It does no I/O, and is given the time and its chance by its caller."""
