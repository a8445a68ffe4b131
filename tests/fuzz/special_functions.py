"""The moves that use `symgrad.special` and `sg.callback`."""

from tests.fuzz.templates import _each, _family
from tests.fuzz.writer import FLOATS

special = _family(
    FLOATS,
    *_each("sg.special.@({x})", "erfcx ndtr log_ndtr i0 i1 i0e i1e"),
    *_each("sg.special.@(0.5 + 0.45 * sym.softsign({x}))", "ndtri erfinv erfcinv logit entr"),
    *_each("sg.special.@({positive})", "gamma gammaln"),
    *_each("sg.special.@({positive}, 0.5 + {y} * {y})", "beta betaln gammainc gammaincc"),
    *_each("sg.special.@({positive}, 0.5 + {y} * {y})", "xlogy xlog1py rel_entr kl_div"),
    "sg.special.betainc({positive}, 2.5, 0.5 + 0.45 * sym.softsign({y}))",
)
# Their arithmetic is exact, and their gradients have derivatives of their own.
callback = _family(
    ("float32", "float64"),
    "sg.callback(np.square, {x}, {x}, symbolic_gradient=lambda g, out, x: 2 * g * x)",
    "sg.callback(np.negative, {x}, {x}, symbolic_gradient=lambda g, *_: -g, vectorized=True)",
    "sg.callback(lambda a, b: (a * b, a - b), [{x}, {x}], {x}, {same},"
    " symbolic_gradient=lambda g, out, a, b: (g[0] * b + g[1], g[0] * a - g[1]))",
    "sym.where(sg.callback(np.less, {x} < 1, {x}, 1), {x}, {operand})",
)
