"""Orthogonal factorisations that are written once, for a CPU's vector lanes and a GPU's threads."""
