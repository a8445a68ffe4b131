"""`symgrad export`: gathers a model's values, and writes what the compiler makes of it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from symgrad.compiler.export import export
from symgrad.ir.atomic import replacing
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.runtime.native import Machine
from symgrad.tools import console
from symgrad.tools.model import Model


def export_model(
    model: Model, name: str, folder: str, machine: Machine, weights_file: str | None
) -> None:
    step = model.step("an export")
    values = [_value(model, parameter) for parameter in step.parameters]
    made = export(step, model.output_names, values, name, machine)
    files = {
        Path(folder, f"{name}.o"): made.object,
        Path(folder, f"{name}.h"): made.header,
        Path(folder, f"{name}.weights"): made.weights,
    }
    if weights_file is not None:
        _check_kept(weights_file, files)
    _write_together(files)
    console.write(f"for {machine.cpu} on {machine.triple}:")
    console.write("\n".join(f"  {path}: {len(data):,} bytes" for path, data in files.items()))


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
