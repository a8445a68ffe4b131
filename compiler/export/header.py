"""Writes an export's C header. Graph names appear only as sanitised identifiers or as strings."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from symgrad.compiler.export.interface import Interface, Status, Tensor, c_bytes, filled
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import InputError
from symgrad.runtime.native import Machine

_LONGEST_STEM = 48
_FLOATS = {DType.float32: "float", DType.float64: "double"}
_PLAIN = frozenset(range(ord(" "), ord("~") + 1)) - frozenset(b'"\\?')  # `?` starts a trigraph


def check_prefix(prefix: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII):
        raise InputError(
            f"the name {prefix!r} cannot start a C identifier: "
            "it must be a letter, and then letters, digits or underscores"
        )


def header_text(prefix: str, interface: Interface, machine: Machine) -> str:
    inputs, outputs, parameters, ranges, *_ = interface
    arrays = [*inputs, *outputs]
    names = [
        *_identifiers("in", (tensor.name for tensor in inputs)),
        *_identifiers("out", (tensor.name for tensor in outputs)),
    ]
    fields = [
        f"{'const ' * (position < len(inputs))}{_c_type(array.dtype)} *{name};"
        f" /* {array.dtype}[{', '.join(map(_commented, array.dims))}] */"
        for position, (name, array) in enumerate(zip(names, arrays, strict=True))
    ]
    sizes = (
        f"#define {prefix.upper()}_{name.upper()}{'_MAX' * bool(ranges)}_SIZE {array.size}"
        for name, array in zip(names, arrays, strict=True)
    )
    statuses = (f"{prefix.upper()}_{status.name} = {status.code}," for status in Status)
    blanks = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "processor": f"{machine.cpu} on {machine.triple}",
        "fields": _indented(fields or ["void *none; /* C has no empty struct */"]),
        "sizes": "\n".join(sizes),
        "statuses": _indented(statuses).removesuffix(","),
        "most_axes": interface.most_axes,
        "workspace_bytes": interface.workspace_bytes,
        "thread_bytes": interface.thread_bytes,
        "at_most": ", at most" if ranges else "",
        "lengths": _lengths(prefix, interface, names) if ranges else "",
        "lengths_parameter": f", const {prefix}_lengths *lengths" if ranges else "",
        "inputs": _listing(inputs),
        "outputs": _listing(outputs),
        "parameters": _listing(parameters),
    }
    return filled("header.h", blanks)


def _lengths(prefix: str, interface: Interface, arrays: Sequence[str]) -> str:
    """The declarations that only an export with open lengths has."""
    lengths = dict(zip(_identifiers("n", interface.ranges), interface.ranges.values(), strict=True))
    limits = (
        f"#define {prefix.upper()}_{name.upper()}_{end} {size}"
        for name, sizes in lengths.items()
        for end, size in zip(("MIN", "MAX"), sizes, strict=True)
    )
    blanks = {
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "lengths": _indented(f"size_t {name};" for name in lengths),
        "limits": "\n".join(limits),
        "most_axes": interface.most_axes,
        "arrays": _indented(f"{prefix}_size {name};" for name in arrays),
    }
    return filled("lengths.h", blanks)


def _commented(text: str) -> str:
    """A length's text, unless a user's name in it could end a comment."""
    return text if re.fullmatch(r"[\w .,()+*-]*", text.replace(" // ", " "), re.ASCII) else "?"


def _identifiers(role: str, names: Iterable[str]) -> Iterator[str]:
    """C identifiers that are unique ignoring case. The `role` prefix avoids keywords and macros."""
    taken = set[str]()
    for given in names:
        words = re.findall("[A-Za-z0-9]+", given)
        stem = "_".join([role, *(words or ["array"])])[:_LONGEST_STEM].rstrip("_")
        candidates = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
        identifier = next(name for name in candidates if name.upper() not in taken)
        taken.add(identifier.upper())
        yield identifier


def _c_type(dtype: DType) -> str:
    """A 16-bit float is given as its bits, and a complex number as its two parts."""
    if dtype.is_float:
        return _FLOATS.get(dtype.real, "uint16_t")
    return "bool" if dtype is DType.bool else f"{dtype}_t"


def _listing(tensors: Sequence[Tensor]) -> str:
    rows = (
        f'{{{_c_string(tensor.name)}, "{tensor.dtype}", {len(tensor.shape)}, '
        f"{{{', '.join(map(str, tensor.shape or [0]))}}}, {tensor.nbytes}}},"
        for tensor in tensors
    )
    return _indented([*rows, "{NULL, NULL, 0, {0}, 0},"])


def _c_string(text: str) -> str:
    """A C string literal. Escapes are octal, as a hexadecimal one would absorb later digits."""
    return '"' + "".join(chr(b) if b in _PLAIN else f"\\{b:03o}" for b in c_bytes(text)) + '"'


def _indented(lines: Iterable[str]) -> str:
    return "\n".join(f"    {line}" for line in lines)
