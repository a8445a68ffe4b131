"""Compares a target with the interpreter, and finds the pass at which the two part ways."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symgrad.compiler.bisection.oracle import Difference, Oracle
from symgrad.compiler.bisection.search import Culprit, find_culprit
from symgrad.compiler.bisection.trials import run_on
from symgrad.ir.dtypes import Array
from symgrad.ir.step import Step

__all__ = ["Culprit", "Difference", "Mismatch", "find_culprit", "find_mismatch"]


class Mismatch(NamedTuple):
    difference: Difference
    culprit: Culprit


def find_mismatch(step: Step, inputs: Sequence[Array], target: str) -> Mismatch | None:
    """`inputs` are the arguments and then the parameters, and are left as they are.

    If the step fails in the same way on both, as for an index out of range, that is raised.
    """
    oracle = Oracle(step, inputs)
    outcome = run_on(target, step, inputs)
    if difference := oracle.difference(outcome):
        culprit = find_culprit(step, inputs, target, lambda outcome: not oracle.difference(outcome))
        return Mismatch(difference, culprit)
    if isinstance(outcome, Exception):
        raise outcome
    return None
