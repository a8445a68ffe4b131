"""Every graph comes back as it was."""

import linecache
import struct

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir.attributes import exact_key
from symgrad.ir.body import bodies_in
from symgrad.ir.dtypes import DType
from symgrad.ir.graph import toposort
from symgrad.ir.primitives import Primitive
from symgrad.ir.structure import fingerprint
from symgrad.passes.decompose import decompose
from symgrad.passes.inference import infer
from symgrad.symbol import Symbol, values_of
from tests.operators.cases import families

# The table also has the primitives that only the compiler uses, which no file may hold.
FAMILIES = {
    name: [case for case in module.CASES if case.op.public or not isinstance(case.op, Primitive)]
    for name, module in families().items()
    if name != "callbacks"  # nor may it hold a Python function
}


@pytest.fixture
def again(tmp_path):
    def again(model):
        sg.save(tmp_path / "graph.sg", model)
        return sg.load(tmp_path / "graph.sg")

    return again


def described(values):
    """All that there is to know of each node, at every depth."""
    nodes = [fingerprint(values)]
    for node in toposort(values):
        attrs = exact_key(node.attrs), [type(value) for value in node.attrs.values()]
        nodes.append((node.op, node.name, type(node.name), node.origin.record(), attrs))
        nodes.append(node.origin.phase)
        nodes += [described([*b.parameters, *b.results]) for b in bodies_in(node.attrs)]
    return nodes


def assert_same(loaded, original):
    for got, expected in zip(*(described(values_of(x)) for x in (loaded, original)), strict=True):
        assert got == expected


def with_derivatives(case, declared, order):
    dtype = "float32" if "float32" in case.dtypes else case.dtypes[0]
    types = [(x.shape, x.dtype_in(dtype)) if declared else () for x in case.inputs.values()]
    inputs = [sym.Variable(f"x{index}", *known) for index, known in enumerate(types)]
    latest = symbols = list(sym.Group(case.build(inputs)))
    for _ in range(order if case.op.differentiable and inputs else 0):
        try:
            latest = sg.grad(latest, inputs, allow_unused=True)
        except sg.GraphError as problem:
            assert "has no gradient" in str(problem)
            break
        symbols = symbols + latest
    return symbols


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.sampled(3)
def test_every_operator_and_its_derivatives(family, declared, again):
    cases = [case for case in FAMILIES[family] if declared or not case.static]
    symbols = sym.Group([y for case in cases for y in with_derivatives(case, declared, order=2)])
    assert_same(again(symbols), symbols)


def test_what_cannot_be_loaded_is_not_saved(again):
    taken = sym.take(sym.Variable("x", (3,), "float32"), sym.Variable("i", (1,), "int64"), axis=0)
    with pytest.raises(ValueError, match="only the compiler may use the operator"):
        again(Symbol(decompose(infer(values_of(taken)).typed_outputs())))


@pytest.mark.parametrize("dtype", DType, ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (20, 30)])
def test_constants_keep_their_bits(dtype, shape, again):
    size = np.prod(shape, dtype=int) * dtype.itemsize
    noise = np.random.randint(0, 2 if dtype is DType.bool else 256, size, "uint8")
    symbol = sym.constant(noise.view(dtype.numpy).reshape(shape))
    (value,) = values_of(again(symbol))
    assert value.node.attrs["array"].tobytes() == noise.tobytes()
    assert_same(Symbol([value]), symbol)


NAN_WITH_PAYLOAD = struct.unpack("<d", bytes.fromhex("efbeadde0000f8ff"))[0]


@pytest.mark.parametrize(
    "number", [-0.0, 0.1, 5e-324, 1e308, np.inf, -np.inf, NAN_WITH_PAYLOAD, 2**63 - 1, 1, 1.0, True]
)
def test_numbers_keep_their_bits_and_their_kind(number, again):
    x = sym.Variable("x", (2,), init=number)
    symbol = sym.Group([sym.pad(x, [(1, 1)], number), x + number])
    assert_same(again(symbol), symbol)


def test_bodies_inside_bodies_and_their_gradients(again):
    xs, w = sym.Variable("xs", ("steps", 3), "float64"), sym.Variable("w", init=np.ones(3) / 2)

    def step(h, x):
        grown = sym.while_loop(lambda v: sym.sum(v * v) < 4, lambda v: v * 2 + w, h + x, 5)
        steep = sym.custom_gradient(sym.tanh(grown), grown, lambda g: g * w)
        mapped = sg.vmap(lambda e: sym.cond(e > 0.8, lambda: e * e, lambda: -e))(steep)
        return sg.checkpoint(sym.sin)(mapped), sym.dropout(mapped, 0.5, training=True, seed=1)

    loss = sym.sum(sym.scan(step, w, xs)[1])
    symbols = sym.Group([loss, sg.grad(loss, w)])
    loaded = again(symbols)
    assert_same(loaded, symbols)
    data = np.random.rand(4, 3)
    got, expected = (sg.compile(each, target="numpy")(xs=data) for each in (loaded, symbols))
    np.testing.assert_equal(got, expected)
    assert np.abs(expected[1]).sum() > 0


def test_a_long_chain_needs_no_recursion(again):
    y = x = sym.Variable("x", (2,), "float32")
    for _ in range(2000):
        y = sym.tanh(y)
    symbols = sym.Group([y, sg.grad(y, x)])
    assert fingerprint(values_of(again(symbols))) == fingerprint(values_of(symbols))


@pytest.mark.parametrize("name", ["", "a/b c", 'é\n"', "\ud800", "__metadata__", "symgrad:graph"])
def test_any_name_is_only_a_name(name, again):
    symbol = sym.exp(sym.Variable(name, (name,), init=np.arange(50.0)), name=name)
    assert_same(again(symbol), symbol)


def test_an_error_quotes_the_users_line_for_as_long_as_it_is_the_same(again, tmp_path):
    script = tmp_path / "model.py"
    script.write_text("\ny = sym.take(sym.Variable('x'), sym.Variable('i'), name='pick')\n")
    scope = {"sym": sym}
    exec(compile(script.read_text(), script, "exec"), scope)
    loaded = again(again(scope["y"]))

    def complaint():
        linecache.clearcache()
        with pytest.raises(IndexError) as raised:
            sg.compile(loaded, target="numpy")(x=[1.0], i=[5])
        return str(raised.value)

    assert f"take 'pick' at {script}:2: y = sym.take(" in complaint()
    assert b"sym.take" not in (tmp_path / "graph.sg").read_bytes()
    script.write_text("\nsomething = 'else'\n")
    assert complaint().endswith("at model.py:2")
    script.unlink()
    assert complaint().endswith("at model.py:2")
