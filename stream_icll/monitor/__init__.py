"""Drift, metrics, the dashboard and the report."""
