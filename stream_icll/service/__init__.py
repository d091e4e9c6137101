"""The long-lived consumer."""
