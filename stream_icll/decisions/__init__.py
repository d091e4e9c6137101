"""What is done about a score, and why."""
