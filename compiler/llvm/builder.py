"""Modules, functions and structured control flow, written as LLVM IR text.

Text is about thirty times quicker to produce than `llvmlite.ir` objects.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from symgrad.compiler.llvm.values import SCALAR, Operand, Pointer, Reg, number_text, type_text
from symgrad.ir.dtypes import DType

_T = TypeVar("_T")

# Without the last two, LLVM may split 512-bit vectors in half.
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
UNOPTIMISED = "nounwind noinline optnone"
_ALIGNED_LOOP = '!0 = distinct !{!0, !{!"llvm.loop.align", i32 64}}'

_RARELY = ', !prof !{!"branch_weights", i32 1, i32 100000}'


class Module:
    """A translation unit. `str()` gives its IR."""

    def __init__(self, converts_float16: bool = False) -> None:
        self.converts_float16 = converts_float16
        """Whether the processor has instructions that convert between float16 and float32."""
        self.globals: list[str] = []
        self._functions: dict[str, Builder] = {}
        self._declarations: dict[str, str] = {}

    def function(self, name: str, result: DType | None = None, internal: bool = False) -> Builder:
        """Starts a function. One with no `result` gets an implicit `ret void`."""
        return self.define(name, result, "internal " if internal else "", _ATTRIBUTES)

    def define(self, name: str, result: DType | None, prefix: str, attributes: str) -> Builder:
        """As `function`, with a linkage or calling convention and attributes of one's own."""
        self._functions[name] = Builder(self, name, result, prefix, attributes)
        return self._functions[name]

    def declare(self, result: str, name: str, parameters: Sequence[str]) -> None:
        self._declarations[name] = f"declare {result} @{name}({', '.join(parameters)})"

    def rename(self, old: str, new: str) -> None:
        """Renames a function. Call sites are not updated, so this module must have none."""
        self._functions[new] = self._functions.pop(old)
        self._functions[new].name = new

    def include(self, other: Module) -> None:
        """Merges `other` into this module. Definitions with the same name must be identical."""
        self.globals = [*dict.fromkeys(self.globals + other.globals)]
        self._functions |= other._functions
        self._declarations |= other._declarations

    @property
    def instructions(self) -> int:
        return sum(len(function._lines) for function in self._functions.values())

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def __str__(self) -> str:
        external = [text for name, text in self._declarations.items() if name not in self]
        return "\n".join([*self.globals, *map(str, self._functions.values()), *external, ""])


class Variable:
    """A mutable local, which LLVM turns into registers."""

    def __init__(self, builder: Builder, initial: Reg) -> None:
        self._model = initial
        self._address = builder.allocate(initial.type)
        self.set(initial)

    def get(self) -> Reg:
        model = self._model
        return model.builder.emit(
            model.dtype, model.lanes, f"load {model.type}, ptr {self._address}"
        )

    def set(self, value: Operand) -> None:
        self._model.builder.line(f"store {self._model.like(value).typed}, ptr {self._address}")


class Builder:
    """Appends instructions to one function."""

    def __init__(
        self, module: Module, name: str, result: DType | None, prefix: str, attributes: str
    ) -> None:
        self.module, self.name = module, name
        self._result, self._attributes = result, attributes
        returns = "void" if result is None else type_text(result)
        self._head = f"define {prefix}{returns}"
        self._parameters: list[str] = []
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()
        self._available: dict[Hashable, Any] = {}

    def __str__(self) -> str:
        head = f"{self._head} @{self.name}({', '.join(self._parameters)}) {self._attributes} {{"
        last = "  ret void" if self._result is None else "  unreachable"
        return "\n".join([head, *self._prologue, *self._lines, last, "}", ""])

    def parameter(self, name: str, dtype: DType = DType.int64, lanes: int = SCALAR) -> Reg:
        value = Reg(self, dtype, lanes, f"%{name}")
        self._parameters.append(value.typed)
        return value

    def pointer_parameter(self, name: str, dtype: DType = DType.uint8) -> Pointer:
        self._parameters.append(f"ptr %{name}")
        return Pointer(self, dtype, f"%{name}")

    def line(self, text: str) -> None:
        self._lines.append("  " + text)

    def assign(self, text: str) -> str:
        """Emits an instruction that has a result, and returns the result's name."""
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {text}")
        return name

    def emit(self, dtype: DType, lanes: int, text: str) -> Reg:
        return Reg(self, dtype, lanes, self.assign(text))

    def allocate(self, kind: str) -> str:
        """Reserves stack space for one value of an LLVM type, and returns its address."""
        name = f"%s{next(self._numbers)}"
        self._prologue.append(f"  {name} = alloca {kind}")
        return name

    def prologue(self) -> AbstractContextManager[None]:
        """Puts straight-line code at the start of the function, from where it reaches every use."""
        return self._writing(self._prologue)

    @contextmanager
    def preheader(self) -> Iterator[Callable[[], AbstractContextManager[None]]]:
        """Yields a function like `prologue`, for code that is to run just before this block."""
        start, lines = len(self._lines), list[str]()
        yield lambda: self._writing(lines)
        self._lines[start:start] = lines

    @contextmanager
    def _writing(self, lines: list[str]) -> Iterator[None]:
        body, self._lines = self._lines, lines
        try:
            yield
        finally:
            self._lines = body

    def shared(self, key: Hashable, emit: Callable[[], _T]) -> _T:
        """Emits pure code, unless code with this key dominates here. LLVM looks in one block."""
        if key not in self._available:
            self._available[key] = emit()
        result: _T = self._available[key]
        return result

    @contextmanager
    def _block(self, label: str) -> Iterator[None]:
        self._start(label)
        dominating = len(self._available)
        yield
        while len(self._available) > dominating:
            self._available.popitem()

    def variable(self, initial: Reg) -> Variable:
        return Variable(self, initial)

    def constant(self, value: float, dtype: DType = DType.int64, lanes: int = SCALAR) -> Reg:
        text = number_text(value, dtype)
        return Reg(self, dtype, lanes, f"splat ({type_text(dtype)} {text})" if lanes else text)

    def vector(self, values: Sequence[float], dtype: DType) -> Reg:
        element = type_text(dtype)
        text = ", ".join(f"{element} {number_text(value, dtype)}" for value in values)
        return Reg(self, dtype, len(values), f"<{text}>")

    def index(self, value: Reg | int) -> Reg:
        return value if isinstance(value, Reg) else self.constant(value)

    def first_lanes(self, count: Reg | int, lanes: int) -> Reg:
        """The mask of the lanes below `count`, which must fit 32 bits."""
        if isinstance(count, Reg):
            return self.vector(range(lanes), DType.int32) < count.to(DType.int32)
        return self.vector([lane < count for lane in range(lanes)], DType.bool)

    def _call(
        self, result: str, callee: str | Pointer, arguments: Sequence[Reg | Pointer | int]
    ) -> str:
        values = [self.constant(arg) if isinstance(arg, int) else arg for arg in arguments]
        if isinstance(callee, str):
            self.module.declare(result, callee, [value.type for value in values])
        function = f"@{callee}" if isinstance(callee, str) else callee.text
        return f"call {result} {function}({', '.join(value.typed for value in values)})"

    def call(self, callee: str | Pointer, *arguments: Reg | Pointer | int) -> None:
        self.line(self._call("void", callee, arguments))

    def call_value(
        self, dtype: DType, lanes: int, callee: str | Pointer, *arguments: Reg | Pointer | int
    ) -> Reg:
        return self.emit(dtype, lanes, self._call(type_text(dtype, lanes), callee, arguments))

    def return_(self, value: Reg | None = None) -> None:
        self.line("ret void" if value is None else f"ret {value.typed}")
        self._start(*self._labels("unreached"))

    def return_unless_zero(self, status: Reg) -> None:
        with self.when(status.ne(0), is_rare=True):
            self.return_(status)

    def _labels(self, *roles: str) -> list[str]:
        number = next(self._numbers)
        return [f"{role}{number}" for role in roles]

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    @contextmanager
    def when(self, condition: Reg, is_rare: bool = False) -> Iterator[None]:
        """Runs the block if a scalar condition holds. Spills and jumps go to one that `is_rare`."""
        then, done = self._labels("then", "endif")
        self.line(f"br {condition.typed}, label %{then}, label %{done}{_RARELY * is_rare}")
        with self._block(then):
            yield
        self.line(f"br label %{done}")
        self._start(done)

    def branch(self, condition: Reg, *blocks: Callable[[], None]) -> None:
        """Runs the first of two blocks if a scalar condition holds, and else the second."""
        *starts, done = self._labels("then", "else", "endif")
        self.line(f"br {condition.typed}, label %{starts[0]}, label %{starts[1]}")
        for start, block in zip(starts, blocks, strict=True):
            with self._block(start):
                block()
            self.line(f"br label %{done}")
        self._start(done)

    @contextmanager
    def while_(self, condition: Callable[[], Reg], is_hot: bool = False) -> Iterator[None]:
        """Repeats the block while the scalar that `condition` emits holds.

        `is_hot` aligns the loop to a cache line. Otherwise its speed varies by 10% with its
        address.
        """
        body, done = self._labels("loop", "done")
        # A rotated loop: tested on entry and at the bottom, so an iteration takes one branch.
        self.line(f"br {condition().typed}, label %{body}, label %{done}")
        with self._block(body):
            yield
            hint = ", !llvm.loop !0" * is_hot
            self.line(f"br {condition().typed}, label %{body}, label %{done}{hint}")
        if is_hot and _ALIGNED_LOOP not in self.module.globals:
            self.module.globals.append(_ALIGNED_LOOP)
        self._start(done)

    @contextmanager
    def loop(
        self, start: Reg | int, stop: Reg | int, step: Reg | int = 1, is_hot: bool = False
    ) -> Iterator[Reg]:
        """Counts like `range`, upwards."""
        counter = self.variable(self.index(start))
        with self.while_(lambda: counter.get() < stop, is_hot):
            position = counter.get()
            yield position
            counter.set(position + step)
