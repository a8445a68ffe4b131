"""A move that makes complex numbers of real tensors, works on them, and takes them apart again.

The complex tensors stay out of the pool, since most other moves would refuse them.
"""

from tests.fuzz.writer import DEEPEST, require

_FUNCTIONS = "conj exp expm1 log log1p sqrt square sign sin cos tan sinh cosh tanh"
_INVERSES = "arcsin arccos arctan arcsinh arccosh arctanh"
_OF_ANY = (
    *("{z} + {y}", "{y} - {z}", "{z} * {y}", "{z} * {z}", "{z} / {y}", "{x} / {z}", "-{z}"),
    *("{z} * {x}", "{z} * 1j", "{z} - (0.5 + 2j)", "{z} ** 3", "{z} ** -2", "{z} ** {x}"),
    *("sym.where({x} > 0, {z}, {y})", "sym.where({z} == {y}, 1j, {z})", "{z}.T", "sym.sum({z})"),
    *(f"sym.{name}({{z}})" for name in f"{_FUNCTIONS} {_INVERSES}".split()),
)
_ALONG_AN_AXIS = (
    *(f"sym.{name}({{z}}, {{axis}})" for name in ("sum", "mean", "cumsum", "flip")),
    *(f"sym.{name}({{z}} / (1 + abs({{z}})), {{axis}})" for name in ("prod", "cumprod")),
    *("sym.concatenate({z}, {y}, axis={axis})", "sym.take({z}, [0, -1, 0], {axis})"),
    *("sym.set_item({z}, 0, {y}[-1])", "{z} @ sym.conj({y})[..., None]", "{z}[::2]"),
    *(
        "np.fft.fft({z}, axis={axis})",
        "np.fft.ifft({z}, 6, {axis})",
        "np.fft.fftn({z}, norm='ortho')",
    ),
    *("np.fft.rfft({x}, axis={axis})", "np.fft.irfft({z}, 10, {axis}) * 1j"),
)
_ENDS = ("[sym.real({z}), sym.imag({z})]", "abs({z})", "abs({z}) ** 2", "sym.angle({z})")


def excursion(w, x):
    require(x.dtype in ("float32", "float64"))
    z = _made_from(w, x)
    for _ in range(w.one_of(1, 2, 3, 4)):
        z = _step(w, z)
    return list(w.values(w.one_of(*_ENDS, _ENDS[0]).format(z=z)))


def _made_from(w, x):
    y = w.like(x.shape, x.dtype)
    return w.value(
        w.one_of(f"sym.complex({x}, {y})", f"{x} + 1j * {y}", f"{y} * sym.exp(1j * {x})")
    )


def _step(w, z):
    has_rows = z.shape and z.size
    if has_rows and w.depth < DEEPEST and z.shape[0] <= 17 and w.chance(0.15):
        return _in_a_body(w, z)
    x = w.like(z.shape, "float32" if z.dtype == "complex64" else "float64")
    axis = w.random.randrange(len(z.shape)) if has_rows else None
    template = w.one_of(*w.one_of(_OF_ANY, _ALONG_AN_AXIS) if has_rows else _OF_ANY)
    return w.value(template.format(z=z, x=x, y=_made_from(w, x), axis=axis))


def _in_a_body(w, z):
    row = w.stand_in(z.shape[1:], z.dtype)

    def write():
        w.pool.remove(row)
        return _step(w, row)

    body = w.function(name := w.name("body"), [row], write)
    scanned = f"sym.scan(lambda c, row: (c * 0.5j + row, {name}(c)), {z}[0], {z})[1]"
    return w.values(w.one_of(scanned, f"sg.vmap({name})({z})"), body)[0]
