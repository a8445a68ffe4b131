"""Reads off a function's bytecode which names it mentions, and how it uses each."""

from __future__ import annotations

import dis
import enum
import functools
from collections import defaultdict
from collections.abc import Sequence
from types import CodeType
from typing import NamedTuple, TypeAlias

_VARIABLE_OPCODES = ("_GLOBAL", "_GLOBALS", "_NAME", "_DEREF", "_CLASSDEREF")
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_REFLECTIVE = {"getattr", "hasattr", "setattr", "vars", "dir", "attrgetter", "methodcaller"}
_REFLECTIVE_ATTRIBUTES = {"__dict__", "__getattribute__", "attrgetter", "methodcaller"}


class Access(enum.Enum):
    READ = enum.auto()
    MEASURE = enum.auto()
    """Only its shape or dtype is read."""
    STORE = enum.auto()
    COUNT = enum.auto()
    """As in `n += 1`, where the old value goes nowhere but into the new."""
    APPEND = enum.auto()


class Use(NamedTuple):
    """One mention. `keys` are the constant subscripts that follow it, as in `config["rate"]`."""

    access: Access = Access.READ
    keys: tuple[str | int, ...] = ()


Uses: TypeAlias = dict[str, set[Use]]


class Mentions(NamedTuple):
    variables: Uses
    """Globals and closure cells."""
    attributes: Uses
    imports: list[tuple[str, int]]
    """Each module's name, and its number of leading dots."""
    is_reflective: bool
    """Whether it may reach attributes by names that it computes."""


@functools.lru_cache(4096)
def mentions_of(code: CodeType) -> Mentions:
    program = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    variables: Uses = defaultdict(set)
    attributes: Uses = defaultdict(set, {code.co_name: {Use()}})  # it may be running as a method
    imports = []
    for at, instruction in enumerate(program):
        opcode, name = instruction.opname, instruction.argval
        if opcode == "IMPORT_NAME":
            imports.append((name, program[at - 2].argval))
        elif opcode in ("STORE_ATTR", "DELETE_ATTR"):
            attributes[name].add(Use(Access.STORE))
        elif opcode in _ATTRIBUTE_LOADS:
            attributes[name].add(_use_of(name, program, at + 1))
        elif opcode == "MATCH_CLASS":
            attributes["__dict__"].add(Use())
        elif opcode.endswith(_VARIABLE_OPCODES):
            is_load = opcode.startswith("LOAD")
            variables[name].add(_use_of(name, program, at + 1) if is_load else Use(Access.STORE))
    is_reflective = bool(
        _REFLECTIVE & variables.keys() or _REFLECTIVE_ATTRIBUTES & attributes.keys()
    )
    return Mentions(dict(variables), dict(attributes), imports, is_reflective)


def _use_of(name: str, program: Sequence[dis.Instruction], at: int) -> Use:
    """What the instructions from `at` on do with a loaded name. Any other pattern is a read."""
    keys: tuple[str | int, ...] = ()
    while program[at].opname == "LOAD_CONST" and type(key := program[at].argval) in (str, int):
        following = [x.opname for x in program[at + 1 : at + 4]]
        if following[0] == "STORE_SUBSCR":
            return Use(Access.STORE, (*keys, key))
        if following == ["COPY", "COPY", "BINARY_SUBSCR"] and _store_of_count(program, at + 4):
            return Use(Access.COUNT, (*keys, key))
        if following[0] != "BINARY_SUBSCR":
            break
        keys, at = (*keys, key), at + 2
    if program[at].opname in _ATTRIBUTE_LOADS:
        if program[at].argval in ("append", "extend", "add"):
            return Use(Access.APPEND, keys)
        if program[at].argval in ("shape", "dtype", "ndim", "size"):
            return Use(Access.MEASURE, keys)
    store = _store_of_count(program, at)
    return Use(Access.COUNT if store and store.argval == name and not keys else Access.READ, keys)


def _store_of_count(program: Sequence[dis.Instruction], at: int) -> dis.Instruction | None:
    """If `+= constant` starts at `at`, the instruction that stores the sum."""
    if program[at].opname != "LOAD_CONST" or program[at + 1].argrepr != "+=":
        return None
    return next(x for x in program[at + 2 :] if x.opname != "SWAP")
