"""The detector. It takes batches of columns and knows nothing of Kafka, files or HTTP."""
