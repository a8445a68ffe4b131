"""`symgrad run`: one call of a model, on arrays from files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

import numpy as np

from symgrad.function import compile
from symgrad.ir.dtypes import Array, as_dtype, widened_array
from symgrad.ir.errors import InputError
from symgrad.ir.types import TensorType
from symgrad.params import Params
from symgrad.symbol import Symbol, named_variables
from symgrad.tools import arrays, console
from symgrad.tools.model import Model, listing

_ELEMENTS_SHOWN = 8


def run_model(model: Model, inputs: Iterable[str], output: str | None, target: str) -> None:
    given = _inputs(model, inputs)
    model.check_names("--input", given)
    results = dict(zip(model.output_names, _outputs(model, given, target), strict=True))
    if output is None:
        console.write("\n".join(f"{_shown(name)}: {_summary(y)}" for name, y in results.items()))
    else:
        arrays.write(output, results)


def _inputs(model: Model, items: Iterable[str]) -> dict[str, Array]:
    given: dict[str, Array] = {}
    for item in items:
        name, file = _split(item)
        match arrays.read(file):
            case dict() if name:
                raise InputError(f"--input: {file!r} names its own arrays, so leave out {name}=")
            case dict(found):
                pass
            case array if name or len(model.inputs) == 1:
                found = {name or model.inputs[0]: array}
            case _:
                raise InputError(
                    f"--input: say which input {file!r} is, as NAME={file}; "
                    f"there are: {listing(model.inputs)}"
                )
        if twice := [entry for entry in found if entry in given]:
            raise InputError(f"--input: {twice[0]!r} is given twice")
        given |= found
    return given


def _split(item: str) -> tuple[str, str]:
    """Splits `NAME=FILE`. The name may be empty, and either part may contain an equals sign."""
    starts = [0, *(at + 1 for at, letter in enumerate(item) if letter == "=")]
    start = next((at for at in starts if os.path.exists(item[at:])), starts[:2][-1])
    return item[:start].removesuffix("="), item[start:]


def _outputs(model: Model, given: Mapping[str, Array], target: str) -> list[Array]:
    """Runs the model, and returns its outputs. Updates are dropped, as nothing would keep them."""
    used = named_variables(model.outputs)
    if missing := [name for name in model.inputs if name in used and name not in given]:
        raise InputError(f"no --input gives {listing(missing)}")
    function = compile(
        Symbol(model.outputs, is_group=True),
        params=Params(model.stored),
        target=target,
        memory_limit=model.memory_limit,
    )
    try:
        results = function(**{name: array for name, array in given.items() if name in used})
    except IndexError as problem:
        raise InputError(str(problem)) from None
    return [np.asarray(result) for result in results]


def _shown(name: str) -> str:
    return name if name.isprintable() else repr(name)


@np.errstate(all="ignore")
def _summary(array: Array) -> str:
    kind, values = TensorType(array.shape, as_dtype(array.dtype)), widened_array(array)
    if values.size <= _ELEMENTS_SHOWN:
        return f"{kind} = {', '.join(map(str, values.flat))}" if values.size else str(kind)
    label = "magnitudes: " if values.dtype.kind == "c" else ""
    values = abs(values) if label else values
    known = values[values == values]
    facts = [f"{values.size - known.size} NaN"] if known.size < values.size else []
    if known.size:
        mean = known.mean(dtype=float)
        facts.insert(0, f"min {known.min()!s}, mean {mean:.6g}, max {known.max()!s}")
    return f"{kind} {label}{', '.join(facts)}"
