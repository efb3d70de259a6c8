"""The HTTP gateway: the trust boundary for those who have no access to Kafka."""
