"""Treatments for a rare class: samplers, costs, losses and alert policies."""
