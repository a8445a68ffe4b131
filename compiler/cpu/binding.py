"""The function that checks a call's lengths, and works out every size that follows from them.

`symgrad.runtime.program` describes its interface.
"""

from __future__ import annotations

import functools
import itertools

from symgrad.compiler.llvm.builder import Builder, Module
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.compiler.plan.actions import Plan
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.ir.sizes import THREADS, Guard, ShapeEnv, is_symbolic
from symgrad.passes.split_complex import shape_as_given
from symgrad.runtime.program import BIND_POINT


class SizeTable:
    """Gives each size that a program reads a place in the table that binding fills."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._shapes = [shape_as_given(x.source) if x.source else x.shape for x in plan.arguments]
        self._given = [length for shape in self._shapes for length in shape]
        output_bytes = sum(buffer.nbytes for buffer in plan.outputs)
        shapes = [length for shape in plan.output_shapes for length in shape]
        head = [*self._given, plan.arena.nbytes, plan.scratch_bytes, output_bytes, *shapes]
        self._entries = [*map(Index.of, head)]
        self._positions = {index: position for position, index in enumerate(self._entries)}
        faults = (node for launch in plan.launches for node in launch.faults)
        for size in (size for node in faults for size in node.attrs.values() if is_symbolic(size)):
            self.position(size)  # now, so that a new table of the same plan agrees on these

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_used(self) -> bool:
        return self._plan.env is not None

    @property
    def entries(self) -> tuple[Index, ...]:
        return (*self._entries,) if self.is_used else ()

    def position(self, size: Index | int | str) -> int:
        if (index := Index.of(size)) not in self._positions:
            self._positions[index] = len(self._entries)
            self._entries.append(index)
        return self._positions[index]

    def place(self, size: Index | int | str) -> int | None:
        """Where code is to read a size, or `None` if it is to hold the number itself."""
        return self.position(size) if Index.of(size).constant is None else None

    def define_binding(self, module: Module, env: ShapeEnv) -> None:
        """Call it last, when all the sizes and guards are known."""
        builder = module.define(BIND_POINT, DType.int32, "", "nounwind")
        given, table = (builder.pointer_parameter(name, DType.int64) for name in ("given", "table"))
        lengths = [(given + at).load() for at in range(len(self._given))]
        are_same = (length.eq((table + at).load()) for at, length in enumerate(lengths))
        with builder.when(functools.reduce(Reg.__and__, are_same)):
            builder.return_(builder.constant(1, DType.int32))
        starts = [0, *itertools.accumulate(map(len, self._shapes))]
        named = {key: lengths[starts[at] + axis] for key, (at, axis) in env.sources.items()}
        if THREADS in env.atoms:
            self._entries.append(Index.of(THREADS))
            named[THREADS] = (table + (len(self._entries) - 1)).load()
        values = SizeValues(builder, env, named)
        for guard in env.guards:
            values.require(values.holds(guard))
        for length, size in zip(lengths, self._given, strict=True):
            values.require(length.eq(values.of(Index.of(size))))
        _store([*map(values.of, self._entries)], table)
        builder.return_(builder.constant(1, DType.int32))


def _store(words: list[Reg], table: Pointer) -> None:
    for position, word in enumerate(words):
        (table + position).store(word)


class SizeValues:
    """Evaluates sizes. Arithmetic saturates, so absurd lengths ask for more memory than exists."""

    def __init__(self, builder: Builder, env: ShapeEnv, lengths: dict[str, Reg]) -> None:
        self._builder, self._env = builder, env
        self._atoms = dict(lengths)
        self._known: dict[Index, Reg] = {}

    def require(self, condition: Reg) -> None:
        with self._builder.when(~condition):
            self._builder.return_(self._builder.constant(0, DType.int32))

    def holds(self, guard: Guard) -> Reg:
        compare = {"==": Reg.eq, "!=": Reg.ne, ">=": Reg.__ge__}[guard.relation]
        return compare(self.of(guard.expression), 0)

    def of(self, index: Index) -> Reg:
        if index not in self._known:
            self._known[index] = self._computed(index)
        return self._known[index]

    def _computed(self, index: Index) -> Reg:
        builder = self._builder
        match index.terms:
            case _ if index.constant is not None:
                return builder.constant(max(min(index.constant, 2**63 - 1), -(2**63)))
            case [([name], 1)]:
                return self._atom(name)
            case [([*rest, name], 1)]:
                factors = self.of(Index((((*rest,), 1),))), self._atom(name)
            case [(names, factor)]:
                factors = self.of(Index(((names, 1),))), self.of(Index.of(factor))
            case terms:
                return self.of(Index(terms[:-1])).intrinsic("sadd.sat", self.of(Index(terms[-1:])))
        no_fraction = builder.constant(0, DType.int32)
        return builder.call_value(
            DType.int64, SCALAR, "llvm.smul.fix.sat.i64", *factors, no_fraction
        )

    def _atom(self, name: str) -> Reg:
        if name not in self._atoms:
            for needed in self._with_operands(name):
                operator, (left, right), *_ = self._env.atoms[needed]
                a, b = self.of(left), self.of(right)
                if operator == "//":  # the machine's division rounds towards zero
                    self._atoms[needed] = a // b - (a % b < 0).to(DType.int64)
                else:
                    self._atoms[needed] = a.min(b) if operator == "min" else a.max(b)
        return self._atoms[name]

    def _with_operands(self, name: str) -> list[str]:
        """The atoms that are still to compute for one, in order. Chains are too long to recurse."""
        atoms, needed, pending = self._env.atoms, set[str](), [name]
        while pending:
            if (name := pending.pop()) not in self._atoms and name not in needed:
                needed.add(name)
                pending += (
                    inner for operand in atoms[name].operands for inner in operand.variables
                )
        return sorted(needed, key=lambda name: atoms[name].serial)
