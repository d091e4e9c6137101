"""Durable state: waiting transactions, the journal and checkpoints."""
