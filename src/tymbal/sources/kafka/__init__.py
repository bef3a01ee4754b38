"""The source for a Kafka topic."""
