"""Layered learning: clustering, the two layers and their learners."""
