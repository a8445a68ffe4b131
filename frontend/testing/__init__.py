"""Harnesses that check a graph's values and gradients."""
