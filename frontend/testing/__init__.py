"""Harnesses that check a graph's values and gradients."""

from symgrad.testing.harness import check_function
from symgrad.testing.numerical import check_numerical_grads

__all__ = ["check_function", "check_numerical_grads"]
