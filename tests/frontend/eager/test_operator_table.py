"""Every case of the operator table on tensors, against the same call on symbols."""

import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgrad as sg
from symgrad import Tensor, sym
from symgrad.eager.calls import apply
from symgrad.ir.streams import StreamStart
from symgrad.passes.gradient import NoGradientError
from tests.operators import cases as table
from tests.operators.cases import families

# Only `onnx.load` makes ONNX nodes, and it makes them of symbols.
FAMILIES = {name: module.CASES for name, module in families().items() if name != "onnx_nodes"}
QUICK = {"batch_norm", "clip", "dense", "max", "split", "where"}


def cases():
    """The first case of a few operators of different kinds, and the rest when exhaustive."""
    seen = set()
    for case in (case for each in FAMILIES.values() for case in each):
        is_quick = case.name in QUICK - seen
        seen.add(case.name)
        yield pytest.param(case, id=str(case), marks=() if is_quick else pytest.mark.exhaustive)


def on_tensors(case, tensors, symbols):
    """Builds the case again, with tensors for the variables that `symbols` gave it as state."""
    names = sym.Group(symbols).list_input_names()
    shapes = dict(zip(names, sg.graph_util.infer_shape(sym.Group(symbols))[0], strict=True))

    def state(like, role, init=0):
        return Tensor(np.full(shapes[f"x0_{role}"], init, like.dtype))

    def stream(like):
        return Tensor(StreamStart(6)((2,)))

    replacements = {"apply": apply, "parameter_like": state, "stream_for": stream}
    with pytest.MonkeyPatch.context() as patch, sg.auto_forward():
        for module in table, *families().values():
            for name, replacement in replacements.items():
                if hasattr(module, name):
                    patch.setattr(module, name, replacement)
        patch.setattr(sym, "Group", tuple)
        built = case.build(tensors)
    return list(built) if isinstance(built, tuple) else [built]


def interpreted(symbols, inputs, arrays):
    """Every input is a parameter, as those that an operator mutates must be."""
    np.random.seed(0)
    params = {x.name: array for x, array in zip(inputs, arrays, strict=True)}
    return sg.compile(symbols, inputs, params=params, target="numpy")()


def assert_close(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    scale = np.abs(expected[np.isfinite(expected)] * np.float64(1)).max(initial=1)
    assert_allclose(got, expected, 0, scale * (1e-9 if got.dtype == np.float64 else 1e-5))


@pytest.mark.parametrize("case", list(cases()))
def test_b75_values_gradients_need_grad_and_accum(case):
    rng = np.random.default_rng(zlib.crc32(str(case).encode()))
    dtype = "float64" if "float64" in case.dtypes else case.dtypes[0]
    arrays = [each.draw(dtype, rng) for each in case.inputs.values()]
    inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
    symbols = list(sym.Group(case.build(inputs)))
    tensors = [Tensor(x) for x in arrays]
    np.random.seed(0)
    outputs = on_tensors(case, tensors, symbols)
    for y, expected in zip(outputs, interpreted(symbols, inputs, arrays), strict=True):
        assert_close(y.data, expected)

    smooth = [i for i, y in enumerate(outputs) if y.data.dtype.kind in "fc"]
    varied = [i for i, x in enumerate(arrays) if x.dtype.kind in "fc"]
    if not smooth or not varied:
        return
    heads = [rng.uniform(-1, 1, outputs[i].shape).astype(outputs[i].dtype) for i in smooth]
    try:
        slopes = sg.grad([symbols[i] for i in smooth], [inputs[i] for i in varied], heads, True)
    except NoGradientError:
        tensors[varied[0]].need_grad = True
        with pytest.raises(NoGradientError):
            outputs[smooth[0]].backward()
        return
    expected = dict(zip(varied, interpreted(slopes, inputs, arrays), strict=True))

    def backward():
        for i, head in zip(smooth, heads, strict=True):
            outputs[i].backward(head)

    for chosen in varied:  # B62: one input at a time needs a gradient, which is added to
        for i in varied:
            tensors[i].need_grad, tensors[i].grad = i == chosen, 1
        backward()
        assert_close(tensors[chosen].grad, np.asarray(expected[chosen] + 1, arrays[chosen].dtype))
        for i in set(varied) - {chosen}:
            assert_array_equal(tensors[i].grad, 1)

    node = outputs[0].parent
    if node and {id(x) for x in node.inputs} >= {id(tensors[i]) for i in varied}:
        for chosen in varied:  # B61: one input at a time is overwritten
            for i, head in zip(smooth, heads, strict=True):
                outputs[i].grad = head
            for i in varied:
                tensors[i].need_grad, tensors[i].grad = True, np.nan if i == chosen else 1
            node.backward(
                node.inputs, node.outputs, [x is not tensors[chosen] for x in node.inputs]
            )
            for i in varied:
                assert_close(tensors[i].grad, np.asarray(expected[i] + (i != chosen)))


FIRST_CASES = {case.op: case for each in FAMILIES.values() for case in reversed(each)}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "case", [c for c in FIRST_CASES.values() if "float64" in c.dtypes], ids=str
)
def test_b82_second_derivatives(case):
    arrays = [each.draw("float64", np.random.default_rng(0)) for each in case.inputs.values()]
    inputs = [sym.Variable(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)]
    symbols = list(sym.Group(case.build(inputs)))

    def second(ys, xs):
        ys, xs = ([each for each in side if each.dtype == "float64"] for side in (ys, xs))
        if not ys or not xs:
            return []
        first = sg.grad([sym.sin(y) for y in ys], xs, allow_unused=True)
        return sg.grad([sym.sin(g) for g in first], xs, allow_unused=True)

    try:
        expected = interpreted(second(symbols, inputs), inputs, arrays)
    except NoGradientError:
        pytest.skip("it has no gradient, which the test above checks")
    tensors = [Tensor(x) for x in arrays]
    np.random.seed(0)
    for got, wanted in zip(
        second(on_tensors(case, tensors, symbols), tensors), expected, strict=True
    ):
        assert_close(got.data, wanted)
