"""Chooses what to compute twice, so that a step fits in a given amount of memory."""
