"""The dashboard, the probes and the HTML report."""
