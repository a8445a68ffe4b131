"""Fusion: which computations share a loop, and which share a tile."""
