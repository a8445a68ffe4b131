"""Random model code gives the same on tensors, compiled and jitted, or its graph is refused."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgrad as sg
from symgrad import sym

ROWS, WIDTH = 3, 2

# In a template, `{a}` and `{b}` are earlier values of shape (ROWS, WIDTH), `w` is a weight of shape
# (WIDTH,), `u` was computed from it, and `ids` holds integers.
TEMPLATES = [
    "sym.tanh({a} * w + {b})",
    "{a} * u - {b}",
    "np.sin({a}) * np.mean({b})",
    # comparisons
    "sym.where(ids == {n}, {a}, {b})",
    "{a} * (ids != ids[0])",
    "sym.where(x == 0, -1.0, {a})",
    "{a} + sym.sum(ids <= {n})",
    "{a} if sym.sum(ids) == {n} else {b}",
    "{a} if sym.sum(ids) != sym.max(ids) else {b}",
    # len and iteration
    "{a} / len({b}) + len(w) * {a}.ndim",
    "{a} * sum({b})",
    "sym.stack([row * (at + 1) for at, row in enumerate({a})])",
    "sym.stack([p * q for p, q in zip({a}, reversed({b}))])",
    # mixed dtypes
    "ids / 7 * {a}",
    "{a} + sym.sqrt(ids * 0.3 + 1)",
    "{a} * sym.mean(ids) * 0.1",
    "{a} + (big / 3 - 566666667) * sym.cast(sym.cast(wide, 'float32'), wide.dtype) * is_wide",
    "sym.cast(sym.cast({a}, 'float64') * 0.1, x.dtype)",
    "{a} * sym.cast(ids, 'float16')",
    # loops
    "sym.scan(lambda c, row: (sym.tanh(c * u + row),) * 2, w, {a})[1]",
    "sym.while_loop(lambda c: c[0] != {n}, lambda c: (c[0] + 1, sym.sin(c[1]*u)), (0, {a}), 5)[1]",
    "{a} * sym.scan(lambda c, row: ((c[0] + 0.1, c[1] + row), None), (0.0, w), {b})[0][0]",
    "sym.cond(sym.sum(ids) == {n}, lambda: {a} * w, lambda: {b} + u)",
    "sg.vmap(lambda row: row * sum(row) / len(row))({a})",
    # gradients of captured values
    "sg.vmap(lambda row: sg.grad(sym.sum(sym.sin(row * u) * w), w))({a})",
    "sym.scan(lambda c, row: (c, sg.grad(sym.sum(row * {b} * u), w)), w, {a})[1]",
    "sg.vmap(lambda row: sg.jvp(row * u, w, row))({a})",
    # checkpoints
    "sg.checkpoint(lambda h: sym.sin(h * u) + {b})({a})",
    "slope_for_second(*sg.checkpoint(chained)({a}, w))",
]


def chained(h, w):
    h = sym.sin(h * w)
    return h * h, h


def slope_for_second(y, h):
    return sg.grad(y + h, h)


def random_model(rng):
    names, lines = ["x"], ["u = sym.exp(w * 0.5)"]
    for number in range(rng.randint(2, 5)):
        fields = {"a": names[-1], "b": rng.choice(names), "n": rng.randrange(4)}
        lines.append(f"v{number} = {rng.choice(TEMPLATES).format(**fields)}")
        names.append(f"v{number}")
    lines.append(f"return sym.sum(sym.sin({names[-1]})) + sym.sum(w)")
    return "def model(x, w, ids, big, wide, is_wide):\n    " + "\n    ".join(lines)


def value_and_gradients(model, x, w, *rest):
    loss = model(x, w, *rest)
    return [loss, *sg.grad(loss, [x, w], allow_unused=True)]


def under_jit(jitted, options, arrays, is_wide, as_one_node):
    """The value and the gradients, by `backward` through a jitted call or inside one."""
    x, w, *rest = (sg.Tensor(each, need_grad=at < 2) for at, each in enumerate(arrays))

    def step(x):
        loss = jitted(x, w, *rest, is_wide)
        loss.backward()
        return loss

    loss = (step if as_one_node else sg.jit(step, **options))(x)
    return [loss.data, x.grad, w.grad]


def agrees(seed, target):
    """False if the graph was refused."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    source, dtype = random_model(rng), rng.choice(["float64", "float64", "float32"])
    scope = dict(globals())
    exec(source, scope)
    x = numbers.normal(size=(ROWS, WIDTH)) * numbers.integers(2, size=(ROWS, WIDTH))
    arrays = [x.astype(dtype), numbers.normal(size=WIDTH).astype(dtype)]
    arrays += [numbers.integers(3, size=(ROWS, WIDTH)), np.array(1_700_000_001), np.ones((), dtype)]
    is_wide = dtype == "float64"  # or the quotient's rounding would drown all else

    variables = [sym.Variable(f"in{at}", each.shape, each.dtype) for at, each in enumerate(arrays)]
    if rng.random() < 0.15:
        variables[0] = sym.Variable("in0", ("batch", WIDTH), dtype)
    tensors = [sg.Tensor(each, need_grad=at < 2) for at, each in enumerate(arrays)]
    named = {0: "batch"} if variables[0].shape[0] == "batch" else None
    jitted = sg.jit(scope["model"], **(options := {"named_axes": named, "target": target}))
    try:
        outputs = value_and_gradients(scope["model"], *variables, is_wide)
    except (TypeError, sg.GraphError) as refusal:
        assert any(why in str(refusal) for why in ("no truth", "no fixed length", "do not mix"))
        if "no truth" in str(refusal):
            with pytest.raises(TypeError, match=r"no truth|no fixed length"):
                jitted(*tensors, is_wide)
        return False
    compiled = sg.compile(outputs, variables, target=target)(*arrays)
    eager = value_and_gradients(scope["model"], *tensors, is_wide)
    eager[0].backward()
    tolerance = 1e-9 if is_wide else 2e-3
    found = [*(each.data for each in eager), tensors[0].grad, tensors[1].grad]
    found += under_jit(jitted, options, arrays, is_wide, as_one_node=seed % 5 == 0)
    for got, expected in zip(found, [*compiled, *compiled[1:], *compiled], strict=True):
        assert got.dtype == expected.dtype, source
        assert_allclose(got, expected, tolerance, tolerance, err_msg=f"seed {seed}:\n{source}")
    return True


@pytest.mark.parametrize(
    ("seeds", "target"),
    [
        (range(30), "numpy"),
        pytest.param(range(30, 330), "numpy", marks=pytest.mark.exhaustive),
        pytest.param(range(330, 380), "llvm", marks=pytest.mark.exhaustive),
    ],
)
def test_tensors_and_compiled_graphs_agree(seeds, target):
    assert sum(agrees(seed, target) for seed in seeds) > len(seeds) / 2
