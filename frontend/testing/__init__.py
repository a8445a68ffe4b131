"""Harnesses that check a graph's values and gradients."""

from symgrad.testing.backward import check_backward
from symgrad.testing.harness import check_function
from symgrad.testing.numerical import check_numerical_grads

__all__ = ["check_backward", "check_function", "check_numerical_grads"]
