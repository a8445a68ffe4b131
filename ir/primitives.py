"""The kinds of primitive. A kind says how the operator loops, which is all that fusion asks.

The function that defines a primitive is its NumPy reference.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symgrad.ir.constraints import Rule
from symgrad.ir.dtypes import Array, DType
from symgrad.ir.graph import Node
from symgrad.ir.layout import Layout
from symgrad.ir.op import Composition, Op
from symgrad.ir.shape_rules import broadcasting
from symgrad.ir.types import MAX_RANK


class Failure(NamedTuple):
    """How an operator can fail while it runs."""

    error: type[Exception]
    reason: str
    """A format string over the node's attributes."""

    def describe(self, node: Node) -> str:
        return self.reason.format(**node.attrs)


@dataclass(eq=False, repr=False, kw_only=True)
class Primitive(Op):
    failure: Failure | None = None

    def evaluate(self, node: Node, operands: Sequence[Array]) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(self.invoke(node, operands)[0], node.out.dtype.numpy)


class Source(Primitive):
    """Has no inputs."""


@dataclass(eq=False, repr=False, kw_only=True)
class Elementwise(Primitive):
    """Computes each element from the broadcast inputs' elements at the same position."""

    cost: int = 1
    """Roughly how many additions take as long. Fusion weighs work by it."""


@dataclass(eq=False, repr=False, kw_only=True)
class Fold(Primitive):
    """Carries a state along some axes: for each input in turn, `state = step(state, element)`."""

    steps: Sequence[Elementwise]
    initial: Callable[[DType], float]


class Reduction(Fold):
    """Keeps the last state. It may take elements in any order; `axes` stay, with length 1."""


class Cumulation(Fold):
    """Keeps every state along `axis`."""


@dataclass(eq=False, repr=False, kw_only=True)
class View(Primitive):
    """Computes nothing: its elements are its input's, found by other strides."""

    restride: Callable[[Layout, Node], Layout | None]


@dataclass(eq=False, repr=False, kw_only=True)
class Assembly(Primitive):
    """Copies its inputs, in order, into parts of its output."""

    parts: Callable[[Layout, Node], list[Layout]]


class Contraction(Primitive):
    """Multiplies stacks of matrices, and sums the products over the batch `axes`, if it has any."""


class Gather(Primitive):
    """Reads its first input at the positions along `axis` that its second holds."""


@dataclass(eq=False, repr=False, kw_only=True)
class Scatter(Primitive):
    """Starts from its first input, and takes each element of its last into one of the output's.

    A middle input holds positions along `axis`. Without one, `targets` says where elements go.
    """

    step: Elementwise | None
    """Combines an element with what is there. Without one, the last element to arrive wins."""
    targets: Callable[[Layout, Node], Layout] | None = None


@dataclass(eq=False, repr=False, kw_only=True)
class Routine(Primitive):
    """Runs a whole algorithm, such as a sort, for each position along its leading axes.

    It may have several outputs, all with those leading axes.
    """

    core_rank: int
    """How many trailing axes of the first input one run takes in."""
    work: Callable[[Node], float]
    """Roughly how many additions take as long as one run."""

    def evaluate_all(self, node: Node, operands: Sequence[Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            pairs = zip(self.invoke(node, operands), node.outputs, strict=True)
            return [np.asarray(result, value.dtype.numpy) for result, value in pairs]


@dataclass(eq=False, repr=False, kw_only=True)
class FusedRoutine(Routine, Composition):
    """A composition that a back end may run as a routine. Elsewhere it is expanded like any other.

    One run takes in all of every input, by the strides that it has, so no view is copied for it.
    """

    core_rank: int = MAX_RANK
    widens: Container[str] = ()
    """The inputs that it can read as 16-bit floats, so that it converts only what it uses."""

    @property
    def is_offered(self) -> bool:
        """Whether the back end that is compiling has the routine."""
        return self in _offered.get()


_offered: ContextVar[Container[Op]] = ContextVar("offered", default=())


@contextmanager
def offering(routines: Container[Op]) -> Iterator[None]:
    """In this block, decomposition leaves the fused routines among these as they are."""
    token = _offered.set(routines)
    try:
        yield
    finally:
        _offered.reset(token)


class Control(Primitive):
    """Runs the graphs in its attribute `bodies`."""


def elementwise(dtype: Rule, **facts: Any) -> Callable[[Callable[..., Any]], Elementwise]:
    return Elementwise(broadcasting, dtype, **facts).define
