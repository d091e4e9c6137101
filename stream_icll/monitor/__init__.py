"""Drift detection, incidents, metrics and logs, and the data behind the dashboard and the report."""
