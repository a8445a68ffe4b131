"""Whole programs that have one peer, such as a sampler or a sparse training step.

Each is a module of the form that `micro` describes. A call may return a tuple of arrays.
"""
