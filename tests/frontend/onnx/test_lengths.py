"""A model with open lengths compiles one variant for a range of sizes."""

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from tests.frontend.onnx.models import assert_matches_onnxruntime, normal, parsed
from tests.lengths import watching_compiles

SIZES = [(4, 7), (6, 12), (5, 5), (9, 4)]
TABLE = normal(40, 3)
NUMBERS = {"zero": 0, "one": 1, "two": 2, "three": 3, "half": np.float32(0.5)}
NUMBERS |= {"seven": np.float32(7), "unit": np.float32(1), "tenth": np.float32(0.7)}
LISTS = {"zeros": [0], "ones": [1], "twos": [2], "rest": [-1], "pair": [0, 0], "table": TABLE}

SYMBOLIC = {
    "reshape": "nm = Mul(n, m)  flat = Unsqueeze(nm, zeros)  y = Reshape(x, flat)",
    "reshape with a gap": "to = Concat <axis = 0> (ms, ones, rest)  y = Reshape(x, to)",
    "reshape to a product": "count = ReduceProd(shape)  y = Reshape(x, count)",
    "expand as torch writes it": """
        to = Concat <axis = 0> (ms, rest, ms)  rank = Shape(to)
        units = ConstantOfShape <value = int64[1] {1}> (rank)  gaps = Mul(units, rest)
        is_gap = Equal(to, gaps)  filled = Where(is_gap, units, to)  y = Expand(x, filled)""",
    "positions": "at = Range(one, m, one)  y = Gather(table, at)",
    "positions after a cache": "end = Add(n, m)  y = Range(n, end, one)",
    "float positions": "end = Cast <to = 1> (m)  y = Range(unit, end, unit)",
    "a slice of a table": "y = Slice(table, zeros, ms)",
    "a slice from a length": "end = Add(ms, ns)  y = Slice(table, ns, end)",
    "half of an axis": "h = Div(ms, twos)  y = Slice(x, zeros, h, ones)",
    "a split": """
        h = Div(ms, twos)  k = Sub(ms, h)  parts = Concat <axis = 0> (h, k)
        first, y = Split <axis = 1> (x, parts)""",
    "the lesser length": "k = Min(ms, ns)  y = Slice(table, zeros, k)",
    "through int32": "small = Cast <to = 6> (ms)  k = Cast <to = 7> (small)  y = Tile(ones, k)",
    "scaled in floats": """
        real = Cast <to = 1> (shape)  scaled = Mul(real, half)  whole = Floor(scaled)
        to = Cast <to = 7> (whole)  y = ConstantOfShape(to)""",
    "rounded up in floats": """
        real = Cast <to = 1> (shape)  share = Div(real, seven)  whole = Ceil(share)
        multiple = Mul(whole, seven)  to = Cast <to = 7> (multiple)  y = ConstantOfShape(to)""",
    "padded to a multiple": """
        over = Mod(shape, three)  short = Sub(three, over)
        pads = Concat <axis = 0> (pair, short)  y = Pad(x, pads)""",
    **{
        f"padded by {mode}": f"""
            pads = Concat <axis = 0> (twos, ones, ones, twos)
            y = Pad <mode = "{mode}"> (x, pads)"""
        for mode in ("reflect", "edge", "wrap")
    },
    "lengths as data": """
        count = Size(x)  real = Cast <to = 1> (count)  mean = Div(x, real)
        both = Cast <to = 1> (shape)  total = ReduceSum(both)  y = Add(mean, total)""",
    "a shape as an output": "y = Identity(shape)",
    "one hot": "at = Range(zero, n, one)  y = OneHot(at, m, shape)",
    "a branch on a length": """
        is_long = Greater(m, three)
        y = If(is_long) <
            then_branch = a () => (u) { u = Tile(x, shape) },
            else_branch = b () => (v) { v = Neg(x) }
        >""",
    "a branch on data": """
        total = ReduceSum(x)  is_large = Greater(total, unit)  to = Concat <axis = 0> (ms, ns)
        y = If(is_large) <
            then_branch = a () => (u) { u = Reshape(x, to) },
            else_branch = b () => (v) { v = Transpose(x) }
        >""",
    "a loop over a length": """
        last, y = Loop(m, "", x) <body = b (int64 i, bool c, carry) => (go, next, row) {
            go = Identity(c)  next = Mul(carry, half)  row = Gather <axis = 1> (carry, i)
        }>""",
}
PINNED = {
    "a scale that rounds": """
        real = Cast <to = 1> (shape)  scaled = Mul(real, tenth)  to = Cast <to = 7> (scaled)
        y = ConstantOfShape(to)""",
    "a root": """
        real = Cast <to = 1> (shape)  root = Sqrt(real)  to = Cast <to = 7> (root)
        y = ConstantOfShape(to)""",
    "a product that wraps": """
        large = Pow(shape, three)  bytes = Cast <to = 2> (large)  to = Cast <to = 7> (bytes)
        y = ConstantOfShape(to)""",
    "a running sum": "to = CumSum(shape, zero)  y = ConstantOfShape(to)",
}


def model_of(nodes):
    text = f"""g (float[rows, columns] x) => (y) {{
        shape = Shape(x)  n = Gather(shape, zero)  m = Gather(shape, one)
        ns = Slice(shape, zeros, ones)  ms = Unsqueeze(m, zeros)
        {nodes}
    }}"""
    return parsed(text, **NUMBERS, **LISTS)


def variants(model, sizes):
    with watching_compiles() as seen:
        assert_matches_onnxruntime(model, *({"x": normal(*size)} for size in sizes), target="llvm")
    return len(seen)


@pytest.mark.parametrize("name", SYMBOLIC)
def test_shape_arithmetic_stays_symbolic(name):
    assert variants(model_of(SYMBOLIC[name]), SIZES) == 1


@pytest.mark.parametrize("name", PINNED)
def test_other_arithmetic_is_done_for_each_size(name):
    assert variants(model_of(PINNED[name]), [(10, 7), (9, 4)]) == 2


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", SYMBOLIC)
def test_short_and_long_axes(name):
    assert variants(model_of(SYMBOLIC[name]), [(3, 3), (3, 17), (20, 19), (17, 16)]) <= 3


@pytest.mark.parametrize("size", [(0, 5), (1, 5), (5, 1)])
def test_lengths_of_zero_and_one(size):
    assert variants(model_of(SYMBOLIC["a slice from a length"]), [size]) == 1


def test_a_table_that_is_too_short_is_cut_where_it_ends():
    assert variants(model_of(SYMBOLIC["a slice of a table"]), [(2, 30), (2, 50), (2, 45)]) == 2


def test_a_sliced_table_trains_at_every_length():
    model = sg.onnx.load(model_of(SYMBOLIC["a slice from a length"]))
    with watching_compiles() as seen:
        gradient = sg.compile(sg.grad(sym.sum(model["y"] ** 2), model["table"]))
        for n, m in SIZES:
            expected = np.zeros_like(TABLE)
            expected[n : n + m] = 2 * TABLE[n : n + m]
            np.testing.assert_allclose(gradient(x=normal(n, m)), expected, 1e-6)
    assert len(seen) == 1


IMAGES = {
    "a small network": """
        c = Conv <pads = [1, 1, 1, 1]> (x, w)  r = Relu(c)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
        a = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (p)
        g = GlobalAveragePool(a)  y = Flatten(g)""",
    "ceil mode": "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1> (x)",
    "same padding": 'y = Conv <auto_pad = "SAME_UPPER"> (x, w)',
    "resized by scales": 'y = Resize <mode = "linear"> (x, "", doubled)',
    "resized to a shape": """
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)  shape = Shape(x)
        y = Resize <mode = "linear"> (p, "", "", shape)""",
}


@pytest.mark.parametrize("name", IMAGES)
def test_images_of_any_size(name):
    text = f"g (float[n, 2, height, width] x) => (y) {{ {IMAGES[name]} }}"
    model = parsed(text, w=normal(3, 2, 3, 3), doubled=np.float32([1, 1, 2, 2]))
    assert variants(model, [(2, 2, 17, 24), (3, 2, 22, 19), (3, 2, 20, 20)]) == 1
