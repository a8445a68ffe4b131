"""Finds a function's variants in the disk cache, from its untyped graph and a call's signature."""

from __future__ import annotations

import functools

import numpy as np

from symgrad._functions.definition import Definition
from symgrad._functions.recompiles import Signature
from symgrad.compiler.programs import CachedRunner, failures_of
from symgrad.compiler.targets import cached_program, linked
from symgrad.compiler.variant_index import Listing, VariantIndex
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import Node
from symgrad.ir.sizes import ShapeEnv
from symgrad.ir.step import Step
from symgrad.params import bound_parameter
from symgrad.runtime.workspace import Workspace


class CachedVariants:
    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    def find(
        self, signature: Signature, single_output: bool, workspace: Workspace
    ) -> tuple[CachedRunner, list[DType], str] | None:
        """A variant that serves this call, with its arguments' dtypes and its scope."""
        definition, names = self._definition, [argument.name for argument in signature]
        stored = {name: x.storage for name, x in definition.parameters.items() if name not in names}
        if len(storage := [*filter(None, stored.values())]) < len(stored):
            return None  # only inference can shape the others
        if any(
            at >= len(x.shape) for x in signature for at in definition.open_axes.get(x.name, ())
        ):
            return None  # and it names an argument that has too few axes
        updated = [at for at, name in enumerate(stored) if name in definition.updates]
        link = functools.partial(linked, names, storage, updated, single_output, workspace)
        lengths = [length for argument in signature for length in argument.shape]
        for listing in self._index.listings(self._call(signature)):
            program, executable, _ = cached_program(listing.key, lengths, link)
            if program and executable:
                origins = self._index.origins_of(listing)
                failures = failures_of(program.faults, origins, executable.sizes)
                dtypes = [argument.dtype for argument in program.arguments]
                return CachedRunner(executable.call, failures), dtypes, listing.scope
        return None

    def listing_of(self, step: Step) -> Listing | None:
        return self._index.listing_of(step)

    def add(self, signature: Signature, listing: Listing) -> None:
        self._index.add(self._call(signature), listing)

    @functools.cached_property
    def _index(self) -> VariantIndex:
        definition, variables = self._definition, self._definition.variables
        order = {name: position for position, name in enumerate(variables)}
        roles = [[order[name] for name in x] for x in (definition.parameters, definition.updates)]
        declarations = [*map(_declaration, variables.values())]
        values = [*(node.out for node in variables.values()), *definition.results]
        return VariantIndex(values, repr((roles, declarations)))

    def _call(self, signature: Signature) -> str:
        """The types of arguments and parameters, with a range in place of each open length."""
        definition, env = self._definition, ShapeEnv()
        order = [*definition.variables]
        arguments = [
            (order.index(x.name), [*map(repr, x.shape)], *x[2:])
            for x in definition.opened(signature, env)
        ]
        return repr((arguments, env, [x.type for x in definition.parameters.values()]))


def _declaration(variable: Node) -> tuple[object, ...]:
    """What inference reads of a variable, which a graph's fingerprint leaves out."""
    init, bound = variable.attrs["init"], bound_parameter(variable)
    kind = (init.shape, init.dtype) if isinstance(init, np.ndarray) else type(init).__name__
    return variable.attrs["shape"], variable.attrs["dtype"], kind, bound and bound.is_setting
