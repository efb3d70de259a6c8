"""Step 5. Results, notices and dead letters go to Kafka."""
