"""Step 3. What the core has decided is committed to the ledger."""
