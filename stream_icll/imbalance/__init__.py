"""Treatments for a rare class: samplers, costs and losses."""
