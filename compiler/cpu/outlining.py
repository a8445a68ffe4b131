"""A loop nest as a function of its own, which every stage that computes alike can share.

Layers repeat, and LLVM's time grows faster than a function does.
"""

from __future__ import annotations

from symgrad.compiler.cpu.nests import emit_nest
from symgrad.compiler.cpu.scope import Scope
from symgrad.compiler.kernel.loops import START, TASK, Element, Nest
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.runtime.cache import digest


def named_by_content(module: Module, name: str) -> str:
    """Gives one of a module's functions a symbol that follows from the code."""
    symbol = f"{name}_{digest(str(module))[:20]}"
    module.rename(name, symbol)
    return symbol


def call_nest(nest: Nest, caller: Scope) -> dict[str, Module]:
    """Emits a call of a function that runs the nest, and returns that function by its symbol."""
    callee = _Callee(nest, caller)
    emit_nest(nest, callee)
    symbol = named_by_content(callee.builder.module, "nest")
    caller.builder.call(symbol, *callee.arguments)
    return {symbol: callee.builder.module}


class _Callee(Scope):
    """Makes a parameter of whatever the nest asks for. Addresses come with the tile's start in."""

    def __init__(self, nest: Nest, caller: Scope) -> None:
        builder = Module(caller.machine.converts_float16).function("nest")
        super().__init__(builder, caller.machine, {}, caller.status, caller.first_fault)
        self.arguments: list[Reg | Pointer] = []
        self._caller, self._counters = caller, {axis.name for axis in nest.axes}
        self._bases: dict[Element, Pointer] = {}
        if any(getattr(value, "fault", None) is not None for value in nest.body):
            self.status, self.first_fault = (
                self._pointer(caller.status),
                self._number(caller.first_fault),
            )
        if any(reduction.across_tiles for reduction in nest.reductions):
            assert caller.follows_a_tile is not None
            self.follows_a_tile = self._number(caller.follows_a_tile.to(DType.int64)).ne(0)

    def _number(self, argument: Reg) -> Reg:
        self.arguments.append(argument)
        return self.builder.parameter(f"a{len(self.arguments)}", argument.dtype)

    def _pointer(self, argument: Pointer) -> Pointer:
        self.arguments.append(argument)
        return self.builder.pointer_parameter(f"a{len(self.arguments)}", argument.dtype)

    def value(self, index: Index | int) -> Reg | int:
        for name in Index.of(index).variables:
            if name not in self.variables and name not in self._counters:
                self.variables[name] = self._number(self._caller.variables[name])
        return super().value(index)

    def address(self, element: Element) -> Pointer:
        within = element.at.at_zero(START, TASK)
        base = Element(element.buffer, element.at + within * -1)
        if base not in self._bases:
            self._bases[base] = self._pointer(self._caller.address(base))
        return self._bases[base] + self.value(within)
