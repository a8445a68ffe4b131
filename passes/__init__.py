"""Passes over graphs: gradient, inference, decomposition, simplification, fusion, memory."""
