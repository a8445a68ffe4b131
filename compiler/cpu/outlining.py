"""A loop nest as a function of its own, which every stage that computes alike can share.

Layers repeat, and LLVM's time grows faster than a function does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from symgrad.compiler.cpu.nests import emit_nest
from symgrad.compiler.cpu.scope import Scope
from symgrad.compiler.kernel.loops import START, TASK, Element, Nest
from symgrad.compiler.kernel.structure import structure_of
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.values import Pointer, Reg
from symgrad.compiler.schedule.statements import Buffer
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType
from symgrad.runtime.cache import digest
from symgrad.runtime.native import Machine


def named_by_content(module: Module, name: str) -> str:
    """Gives one of a module's functions a symbol that follows from the code."""
    symbol = f"{name}_{digest(str(module))[:20]}"
    module.rename(name, symbol)
    return symbol


_Argument = Callable[[Scope, Sequence[Buffer]], Reg | Pointer]
"""Computes an argument in the caller, given the nest's buffers in order of first use."""


class _Function(NamedTuple):
    symbol: str
    module: Module
    arguments: list[_Argument]


class Outliner:
    """Emits each nest of a program once, however many stages have its structure."""

    def __init__(self) -> None:
        self._functions: dict[Hashable, _Function] = {}

    def call(self, nest: Nest, caller: Scope) -> dict[str, Module]:
        """Emits a call of a function that runs the nest, and returns that function by symbol."""
        key, buffers = structure_of(nest)
        if key not in self._functions:
            callee = _Callee(nest, buffers, caller.machine)
            emit_nest(nest, callee)
            module = callee.builder.module
            symbol = named_by_content(module, "nest")
            self._functions[key] = _Function(symbol, module, callee.arguments)
        symbol, module, arguments = self._functions[key]
        caller.builder.call(symbol, *(argument(caller, buffers) for argument in arguments))
        return {symbol: module}


class _Callee(Scope):
    """Makes a parameter of whatever the nest asks for. Addresses come with the tile's start in."""

    def __init__(self, nest: Nest, buffers: Sequence[Buffer], machine: Machine) -> None:
        builder = Module(machine.converts_float16).function("nest")
        null, zero = Pointer(builder, DType.int32, "null"), builder.constant(0, DType.int32)
        super().__init__(builder, machine, {}, null, zero)
        self.arguments: list[_Argument] = []
        self._buffers, self._counters = buffers, {axis.name for axis in nest.axes}
        self._bases: dict[Element, Pointer] = {}
        if any(getattr(value, "fault", None) is not None for value in nest.body):
            self.status = self._pointer(lambda caller, _: caller.status, DType.int32)
            self.first_fault = self._number(lambda caller, _: caller.first_fault, DType.int32)
        if any(reduction.across_tiles for reduction in nest.reductions):
            self.follows_a_tile = self._number(_follows_a_tile).ne(0)

    def _number(self, argument: _Argument, dtype: DType = DType.int64) -> Reg:
        self.arguments.append(argument)
        return self.builder.parameter(f"a{len(self.arguments)}", dtype)

    def _pointer(self, argument: _Argument, dtype: DType) -> Pointer:
        self.arguments.append(argument)
        return self.builder.pointer_parameter(f"a{len(self.arguments)}", dtype)

    def value(self, index: Index | int) -> Reg | int:
        for name in Index.of(index).variables:
            if name not in self.variables and name not in self._counters:
                self.variables[name] = self._number(functools.partial(_variable, name))
        return super().value(index)

    def address(self, element: Element) -> Pointer:
        buffer, at = element
        within = at.at_zero(START, TASK)
        if (base := Element(buffer, at - within)) not in self._bases:
            argument = functools.partial(_address, self._buffers.index(buffer), base.at)
            self._bases[base] = self._pointer(argument, buffer.dtype)
        return self._bases[base] + self.value(within)


def _follows_a_tile(caller: Scope, _: Sequence[Buffer]) -> Reg:
    assert caller.follows_a_tile is not None
    return caller.follows_a_tile.to(DType.int64)


def _variable(name: str, caller: Scope, _: Sequence[Buffer]) -> Reg:
    return caller.variables[name]


def _address(position: int, at: Index, caller: Scope, buffers: Sequence[Buffer]) -> Pointer:
    return caller.address(Element(buffers[position], at))
