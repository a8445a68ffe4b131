"""`symgrad check`: chooses inputs and tolerances that suit a whole model, and runs the checks."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from symgrad.compiler.bisection import find_mismatch
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import CompilerError, InputError
from symgrad.ir.graph import Value
from symgrad.ir.ops.sources import constant
from symgrad.passes.decompose import decompose
from symgrad.passes.gradient import gradients
from symgrad.symbol import Symbol, named_variables
from symgrad.testing import check_function
from symgrad.testing.inputs import InputSource
from symgrad.testing.numerical import Differences
from symgrad.tools.indices import integer_limits
from symgrad.tools.model import Model
from symgrad.tools.widening import computes_in_float32, widened

LOG = "symgrad.testing"  # the harness's too
_log = logging.getLogger(LOG)

# A mean loss's derivatives are often below the harness's own `atol`, where any claim would pass.
_IN_FLOAT64 = Differences(delta=1e-5, atol=1e-7, rtol=1e-4)
_SPREAD = 0.1  # takes weights off zeros and ones, which hide wrong gradients, but keeps their signs
_PURPOSE = "a check"


@dataclass(frozen=True)
class Check:
    target: str
    order: int
    ranges: Mapping[str, tuple[float, float]]
    wrt: Collection[str]
    """The inputs whose gradients are checked. None at all means every float one."""
    max_elements: int | None

    def run(self, model: Model, chosen_dtypes: Collection[str]) -> None:
        model.check_names("--range", self.ranges)
        model.check_names("--wrt", self.wrt)
        names = [x.node.name for x in model.float_inputs()]
        if strays := [name for name in self.wrt if name not in names]:
            raise InputError(f"--wrt: {strays[0]!r} is not a float input of a float output")
        is_compiled = self.target != "numpy"
        try:
            if is_compiled:
                updates = (f"the next value of {name!r}" for name in model.updates)
                self._compare("results", model, [*map(repr, model.output_names), *updates])
            if is_compiled and not names:
                _log.info("there is no gradient to check")
                return
            model = replace(model, outputs=model.differentiable_part()[0], updates={})
            if is_compiled:
                self._compare_gradients(model, [*dict.fromkeys(self.wrt or names)])
            self._differentiate(widened(model, set(names) - {*chosen_dtypes}, _PURPOSE), names)
        except IndexError as problem:
            advice = "a label or index needs an integer --dtype, and a --range that fits"
            raise InputError(f"{problem}\n{advice}") from None

    def _compare_gradients(self, model: Model, names: Sequence[str]) -> None:
        """Compares gradients under random cotangents. With ones, a softmax's would be zero."""
        typed = model.complete_inference(_PURPOSE)
        cotangents = [
            constant(InputSource().draw_cotangent("", y), y.dtype) for y in typed.typed_outputs()
        ]
        derivatives = gradients(
            model.outputs, [model.variables[name].out for name in names], cotangents
        )
        model = replace(model, outputs=[*model.outputs, *derivatives], memory_limit=None)
        labels = ["an output"] * len(cotangents) + [f"the gradient of {name!r}" for name in names]
        self._compare("gradients", model, labels)

    def _compare(self, subject: str, model: Model, labels: Sequence[str]) -> None:
        """Compares the target's results with the interpreter's, in the model's own dtypes."""
        step = model.step(_PURPOSE)
        inputs = {x.node.name: x for x in (*step.arguments, *step.parameters)}
        source = InputSource(*self._ranges_and_values(model, inputs, integer_limits(step.results)))
        arrays = [source.draw(name, x) for name, x in inputs.items()]
        if mismatch := find_mismatch(step, arrays, self.target):
            (position, description), culprit = mismatch
            what = "the call" if position is None else labels[position]
            raise CompilerError(
                f"{what} differs between {self.target} and numpy: {description}\n{culprit}"
            )
        _log.info("%s on %s match numpy's", subject, self.target)

    def _differentiate(self, model: Model, names: Sequence[str]) -> None:
        typed = model.complete_inference(_PURPOSE).typed_outputs()
        inputs = {name: node.out for name, node in named_variables(typed).items()}
        primitives = decompose(typed)
        is_wide = not computes_in_float32(primitives)
        differences = _IN_FLOAT64 if is_wide else Differences()
        settings = ", ".join(f"{key}={value:g}" for key, value in asdict(differences).items())
        _log.info("finite differences in %s: %s", "float64" if is_wide else "float32", settings)
        in_range, values = self._ranges_and_values(model, inputs, integer_limits(typed))
        check_function(
            Symbol(model.outputs, is_group=True),
            grad_input_vars=self.wrt or names,
            shape={name: x.shape for name, x in inputs.items()},
            dtype={name: x.dtype for name, x in inputs.items()},
            in_range=in_range,
            values=values,
            only_targets=[self.target],
            numerical_grads="if_possible",
            numerical_grads_params={**asdict(differences), "max_elements": self.max_elements},
            quiet=True,
            order=self.order,
        )

    def _ranges_and_values(
        self, model: Model, inputs: Mapping[str, Value], limits: Mapping[str, int]
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        ranges: dict[str, Any] = {n: ends for n, ends in self.ranges.items() if n in inputs}
        values: dict[str, Array] = {}
        for name, x in inputs.items():
            if name in ranges:
                continue
            start = model.first_value(name, x.shape, x.dtype)
            if start is None:
                if not x.dtype.is_float:
                    values[name] = np.random.randint(limits[name], size=x.shape)
            elif x.dtype.is_float and model.variables[name].attrs["trainable"]:
                spread = _SPREAD * np.where(start == 0, 1, abs(start))
                if x.dtype.is_complex:  # whose parts cannot have ranges of their own
                    values[name] = start + spread * InputSource().draw(name, x)
                else:
                    ranges[name] = (start - spread, start + spread)
            else:
                values[name] = start
        return ranges, values
