"""Step 4. The tool runs, and whatever it does becomes an outcome."""
