"""`symgrad export`: gathers a model's values, and writes what the compiler makes of it."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from symgrad.compiler.export import export
from symgrad.compiler.export.interface import Status
from symgrad.compiler.export.variants import compile_variants
from symgrad.ir.atomic import replacing
from symgrad.ir.domains import Interval
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.ir.structure import fingerprint
from symgrad.passes.inference import infer
from symgrad.runtime.native import Machine
from symgrad.tools import console
from symgrad.tools.model import Model

_PURPOSE = "an export"


def export_model(
    model: Model,
    ranges: Mapping[str, Interval],
    name: str,
    folder: str,
    machine: Machine,
    weights_file: str | None,
) -> None:
    """`ranges` has the sizes of each length that is to stay open."""
    model.check_open(ranges)
    if missing := [length for length in model.open_lengths if length not in ranges]:
        _ask_for(model, ranges, missing[0])
    served, refused = compile_variants(
        lambda lengths: model.at(lengths).step(_PURPOSE), ranges, model.open_lengths, machine
    )
    step = served[0].result.step
    values = [_value(model, parameter) for parameter in step.parameters]
    # With names for its open lengths, the graph is the same whatever their ranges.
    graph = (
        infer(model.results, model.shapes, model.dtypes).typed_outputs() if ranges else step.values
    )
    made = export(served, ranges, model.output_names, values, fingerprint(graph), name, machine)
    files = {
        Path(folder, f"{name}.o"): made.object,
        Path(folder, f"{name}.h"): made.header,
        Path(folder, f"{name}.weights"): made.weights,
    }
    if weights_file is not None:
        _check_kept(weights_file, files)
    _write_together(files)
    for problem in refused[:1]:
        status = f"{name.upper()}_{Status.BAD_LENGTH.name}"
        console.complain("warning", f"some sizes in range will give {status}: {problem}")
    count = f", in {len(served)} variant{'s' * (len(served) > 1)}" if ranges else ""
    console.write(f"for {machine.cpu} on {machine.triple}{count}:")
    console.write("\n".join(f"  {path}: {len(data):,} bytes" for path, data in files.items()))


def _ask_for(model: Model, ranges: Mapping[str, Interval], length: str) -> None:
    """Raises the error that lists the missing options, unless inference needs none."""
    try:
        model.at({name: high for name, (_, high) in ranges.items()}).step(_PURPOSE)
    except InputError as problem:
        hint = f"--open {shlex.quote(length)}=1..64"
        if ranges:
            raise InputError(
                f"the length {length!r} needs a size, or a range as in {hint}"
            ) from None
        raise InputError(f"{problem}\nor leave a length open, as in {hint}") from None


def _value(model: Model, parameter: Value) -> Array:
    name = parameter.node.name
    value = model.first_value(name, parameter.shape, parameter.dtype)
    if value is None:
        raise InputError(f"the value of the parameter {name!r} does not fit {parameter.type}")
    return value


def _check_kept(weights_file: str, files: Mapping[Path, bytes]) -> None:
    """Refuses to overwrite the `--weights` file, which may hold more, such as optimiser state."""
    for path, data in files.items():
        if os.path.exists(path) and path.samefile(weights_file) and path.read_bytes() != data:
            raise InputError(
                f"the export would replace {weights_file!r}, which --weights reads: "
                "give another --name or --output"
            )


def _write_together(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all have been written."""
    with ExitStack() as drafts:
        for path, data in files.items():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                drafts.enter_context(replacing(str(path))).write_bytes(data)
            except OSError as problem:
                raise InputError(f"cannot write {str(path)!r}: {problem.strerror}") from None
