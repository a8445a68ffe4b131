"""A step as an object file, a C header and a weights file, which run without Python or LLVM."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from symgrad.compiler.export.dispatch import dispatch_module
from symgrad.compiler.export.header import check_prefix, header_text
from symgrad.compiler.export.interface import Interface, Tensor
from symgrad.compiler.export.linking import linked_object
from symgrad.compiler.export.tables import allocation, runtime_modules
from symgrad.compiler.export.variants import Compiled
from symgrad.compiler.export.weights import padded, weights_of
from symgrad.ir.domains import Interval
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import InputError
from symgrad.ir.sizes import is_symbolic
from symgrad.ir.types import MAX_ELEMENTS
from symgrad.ir.variants import Variant
from symgrad.runtime import pool
from symgrad.runtime.native import Machine


class Export(NamedTuple):
    """The contents of the three files."""

    object: bytes
    header: bytes
    weights: bytes


def export(
    variants: Sequence[Variant[Compiled]],
    ranges: Mapping[str, Interval],
    output_names: Sequence[str],
    values: Sequence[Array],
    graph_hash: str,
    prefix: str,
    machine: Machine,
) -> Export:
    """`values` are those of the parameters, and `prefix` starts every name in C."""
    check_prefix(prefix)
    interface = _interface(variants, ranges, output_names)
    names = (tensor.name for tensor in interface.parameters)
    weights = weights_of(dict(zip(names, values, strict=True)), graph_hash)
    compiled = [variant.result for variant in variants]
    runtime = [
        *runtime_modules(compiled, interface, weights),
        dispatch_module(variants, interface),
        pool.source(machine),
    ]
    code = linked_object(runtime, [variant.sources for variant in compiled], prefix, machine)
    return Export(code, header_text(prefix, interface, machine).encode(), weights.file)


def _interface(
    variants: Sequence[Variant[Compiled]],
    ranges: Mapping[str, Interval],
    output_names: Sequence[str],
) -> Interface:
    def most(sizes: Iterable[int]) -> int:
        """Given a size in each variant."""
        size = max(x.most(size, ranges) for x, size in zip(variants, sizes, strict=True))
        if size > MAX_ELEMENTS:
            raise InputError("the greatest of these sizes need more memory than any machine has")
        return size

    def tensor(position: int, name: str) -> Tensor:
        versions = [variant.result.step.values[position] for variant in variants]
        if len({(x.ndim, x.dtype) for x in versions}) > 1:
            raise InputError(f"how many axes {name!r} has depends on an open length")
        axes = [*zip(*(x.shape for x in versions), strict=True)]
        texts = [str(next(filter(is_symbolic, lengths), most(lengths))) for lengths in axes]
        size = most(math.prod(x.shape) for x in versions)
        return Tensor(str(name), (*map(most, axes),), versions[0].dtype, size, texts)

    step = variants[0].result.step
    names = [*(x.node.name for x in (*step.arguments, *step.parameters)), *output_names]
    tensors = [tensor(*pair) for pair in enumerate(names)]
    inputs, first_output = len(step.arguments), len(names) - len(output_names)
    return Interface(
        inputs=tensors[:inputs],
        outputs=tensors[first_output:],
        parameters=tensors[inputs:first_output],
        ranges=ranges,
        workspace_bytes=allocation(most(variant.result.arena_bytes for variant in variants)),
        thread_bytes=padded(most(variant.result.scratch_bytes for variant in variants)),
    )
