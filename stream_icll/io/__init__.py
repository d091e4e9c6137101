"""Files, messages and Kafka."""
