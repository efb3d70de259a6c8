"""Settings, Kafka, the ledger and the local stack. Nothing here is public."""
