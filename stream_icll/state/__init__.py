"""What outlives a process: transactions, the journal, checkpoints and offsets, and their stored formats."""
