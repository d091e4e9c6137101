"""From the user's columns to a feature matrix."""
