"""Inference from partial knowledge: it never claims too much, and runs backwards where it can."""

import pytest

from symgrad import graph_util, sym
from symgrad.ir.dtypes import DType
from symgrad.ir.shape_rules import same_shape, same_shape_with_axis
from symgrad.ir.types import TensorType
from symgrad.passes.inference import Inference
from symgrad.symbol import values_of
from tests.operators.cases import families

CASES = [
    case
    for module in families().values()
    for case in module.CASES
    if case.inputs and not case.static and "float64" in case.dtypes
]


class Typed:
    """A case's graph over undeclared variables, and the types that its values have in float64."""

    def __init__(self, case):
        symbols = [sym.Variable(f"x{i}") for i in range(len(case.inputs))]
        self.inputs, self.outputs = values_of(symbols), values_of(case.build(symbols))
        declared = [
            sym.Variable(f"x{i}", each.shape, each.dtype_in("float64"))
            for i, each in enumerate(case.inputs.values())
        ]
        inference = Inference(values_of([*declared, case.build(declared)]))
        inference.settle_dtypes()
        known = [inference.type_of(each) for each in inference.typed_outputs()]
        self.truth = dict(zip(self.inputs + self.outputs, known, strict=True))

    def infer(self, facts):
        """The types that follow from `facts`, none of which may contradict the truth."""
        inference = Inference(self.outputs)
        inference.assume(facts.items())
        found = {value: inference.type_of(value) for value in self.truth}
        for value, (shape, dtype) in found.items():
            assert dtype in (None, self.truth[value].dtype)
            if shape is not None:
                for dim, length in zip(shape, self.truth[value].shape, strict=True):
                    assert dim in (None, length, f"n{length}")
        return found


@pytest.mark.parametrize("case", CASES, ids=str)
def test_partial_knowledge(case):
    typed = Typed(case)
    named = {
        x: TensorType(tuple(f"n{n}" for n in typed.truth[x].shape), typed.truth[x].dtype)
        for x in typed.inputs
    }
    typed.infer(named)
    for x in typed.inputs:
        typed.infer({y: typed.truth[y] for y in typed.inputs} | {x: named[x]})

    # From the results alone. An unknown dtype beside a float is taken to be that float, so any
    # other has to be declared.
    specs = zip(typed.inputs, case.inputs.values(), strict=True)
    declared = {x: TensorType(dtype=typed.truth[x].dtype) for x, spec in specs if spec.dtype}
    found = typed.infer(declared | {y: typed.truth[y] for y in typed.outputs})
    data, result = typed.inputs[0], typed.outputs[0]
    if typed.truth[result].dtype is DType.float64 and "dtype" not in case.arguments:
        assert found[data].dtype is typed.truth[data].dtype
    if case.op.shape in (same_shape, same_shape_with_axis) or (
        case.op.broadcasts and len(case.arguments) == 1
    ):
        assert all(found[x].shape == typed.truth[x].shape for x in typed.inputs)


def _v(name, shape=None):
    return sym.Variable(name, shape)


@pytest.mark.parametrize(
    ("build", "result", "expected"),
    [
        (lambda: 2 * _v("x") + 1, (2, 3), [[2, 3]]),
        (lambda: _v("x") + _v("y", (3,)), (2, 3), [None, [3]]),
        (lambda: sym.transpose(_v("x"), (1, 2, 0)), (2, 3, 4), [[4, 2, 3]]),
        (lambda: sym.elemwise_sub(_v("x"), sym.full(fill_value=3)), (2, 3), [[2, 3]]),
        (lambda: sym.prelu(_v("x")), (2, 3, 4), [[2, 3, 4], [3]]),
        (lambda: sym.bias_add(_v("x"), _v("b", (3,))), (2, 3, 4), [[2, 3, 4], [3]]),
        (lambda: sym.layer_norm(_v("x"), base_axis=1), (2, 3, 4), [[2, 3, 4], [3, 4], [3, 4]]),
        (lambda: sym.reshape_like(_v("x", (6,)), _v("y")), (2, 3), [[6], [2, 3]]),
        (lambda: sym.collapse_sum(_v("x", (2, 3)), _v("y")), (3,), [[2, 3], [3]]),
        (lambda: sym.dense(_v("x", ("n", 5)), units=3), None, [["n", 5], [3, 5], [3]]),
        (lambda: sym.dense(_v("x", (2, None)), _v("w", (3, 5))), None, [[2, 5], [3, 5], [3]]),
        (
            lambda: sym.dense(_v("x", ("n", 2, 5)).reshape(0, -1), units=3, use_bias=False),
            None,
            [["n", 2, 5], [3, 10]],
        ),
        (
            lambda: sym.softmax_cross_entropy(_v("x", (2, 3)), _v("t", (None,)), 1, _v("w")),
            (),
            [[2, 3], [2], [3]],
        ),
    ],
)
def test_shapes_of_inputs(build, result, expected):
    tied = sym.elemwise_add(build(), _v("result", result))
    assert graph_util.infer_shape(tied)[0][:-1] == expected


@pytest.mark.parametrize(
    ("codes", "expected"),
    [((0, -1), ("n", 12)), ((-1, 12), ("n", 12)), ((-1, 6), (None, 6)), ((-1, 24), (None, 24))],
)
def test_reshape_solves_round_a_named_length(codes, expected):
    assert _v("x", ("n", 3, 4)).reshape(codes).shape == expected
