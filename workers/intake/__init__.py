"""Step 1. A record in Kafka becomes an arrival: a validated call with its key, or a refusal."""
