"""NumPy's functions beyond the array API standard, each against NumPy's own.

A row is an expression that NumPy evaluates on arrays, and `symgrad.numpy` on symbols or tensors.
Values, shapes and dtypes must agree, and the gradient must match NumPy's finite differences.
"""

import re
import warnings

import numpy as np
import pytest

import symgrad as sg
import symgrad.numpy as snp
from symgrad import sym

_RNG = np.random.default_rng(0)
_draw, nan, inf = _RNG.standard_normal, np.nan, np.inf
OPERANDS = {
    "v": _draw(6),
    "u": _draw(6),
    "w": _draw(3),
    "up": np.cumsum(_RNG.random(6) + 0.1) - 2,
    "pos": _RNG.random(6) + 0.5,
    "m": _draw((4, 3)),
    "sq": _draw((3, 3)),
    "t": _draw((2, 4, 3)),
    "s": np.array(0.3),
    "f": _draw(6).astype("float32"),
    "z": _draw(6) + 1j * _draw(6),
    "holes": np.where([[0, 1, 0], [1, 1, 1], [0, 0, 0], [1, 0, 1]], nan, _draw((4, 3))),
    "odd": np.array([nan, inf, -inf, 0.0, -0.0, 1e300, -5e-324, -27]),
    "none": np.zeros((0, 3)),
    "i": np.array([2, 0, 5, 2, 1, 2]),
    "j": np.array([-4, 6, 0, 9, -3, 2], "int32"),
    "b": np.array([True, False, True, True, False, False]),
}
_NOT_SMOOTH = {"odd", "f"}  # too extreme or too narrow for finite differences

# A row that starts with ! needs fixed lengths.
TABLE = """
array([s, 2 * s, 1]); array([[s, 1], [2, s]], ndmin=3); array(i, float); array([v, u])
asanyarray(f); ascontiguousarray(s); atleast_1d(s, v); atleast_2d(v); atleast_3d(s, v, m, t)
hstack([v, s, i]); hstack([m, m]); vstack([w, m]); dstack([v, u]); column_stack([v, f, i])
block([[m, m], [w, w]]); block([v, 1]); split(v, 3); split(m, [1, -1]); array_split(v, 4)
hsplit(m, 3); vsplit(m, 2); dsplit(t, [1]); append(m, 1); append(m, sq, 0); resize(v, (4, 2))
insert(v, 2, s); insert(v, -1, w); insert(v, [4, 0, 4], w); insert(m, 1, s, 1); insert(v, i, u)
insert(m, 4, w, 0); insert(i, [-1], [1.5, 2]); delete(v, -2); delete(m, [0, 2], 0); delete(v, i)
delete(v, s_[::2]); delete(v, b); delete(v, i[0]); trim_zeros(j * b); trim_zeros(j * ~b, 'f')
fliplr(m); flipud(m); rot90(m); rot90(t, -1, (2, 0)); rot90(m, 2); rot90(m, 4); rollaxis(t, 2, 1)
r_[v, 0, 1:3]; r_[f, 2.0]; c_[v, u]; r_[0:1:3j, s]; mgrid[:2, 0:1:3j]; ogrid[:2, 1:4]
pad(m, 1); pad(m, ((1, 0), (0, 2)), constant_values=((s, 1), (2, 3))); pad(b, (1, 2))
pad(m, (1, 2), 'edge'); pad(m, 1, 'wrap'); pad(w, (7, 4), 'wrap'); pad(m, (2, 1), 'reflect')
pad(w, (7, 9), 'reflect'); pad(w[:1], 2, 'reflect'); pad(m, (3, 1), 'symmetric')
pad(w, 8, 'symmetric'); pad(m, 2, 'reflect', reflect_type='odd'); pad(i, 2, 'mean')
pad(w, 8, 'symmetric', reflect_type='odd'); pad(m, 2, 'linear_ramp', end_values=(s, 1))
pad(i, (3, 0), 'linear_ramp'); pad(m, 1, 'maximum'); pad(v, 1, 'median', stat_length=(3, 2))
logspace(s, 2, 4); logspace(0, 1, 3, False, s); logspace(0, 2, 3); geomspace(-s, -8, 4)
geomspace(1, 8, v.shape[0]); indices(m.shape); indices((2, 3), sparse=True); m[ix_([0, 2], w > 0)]
fromfunction(lambda x, y: x - y, m.shape); triu_indices(m.shape[0], 1); tril_indices(3, -1, 4)
m[tril_indices_from(m)]; triu_indices_from(m, 1); sq[diag_indices_from(sq)]; diag_indices(2, 3)
unravel_index(i, (2, 3)); unravel_index(i, m.shape, 'F'); ravel_multi_index((i, i), (6, 7))
ravel_multi_index((i, j), (3, 4), 'clip', 'F'); identity(v.shape[0]); tri(v.shape[0], 3, 1)
diag(v); diag(w, -2); diag(b, 1); diag(m, -1); diag(odd); diagflat(m[:2]); diagonal(t, 1, 2, 1)
trace(m); trace(t, 0, 1, 2); trace(diag(b)); vander(v); vander(i, 3, True); vander(f * 0, 2)
dot(m, w); dot(t, sq); dot(s, i); dot(b, b); dot(f, v); vdot(z, z * u); inner(t, m); inner(s, v)
outer(m, i); matvec(t, w); vecmat(w, sq); kron(m, sq); kron(w, m); cross(m, w); !cross(w[:2], w[1:])
cross(m.T, w, axisa=0, axisc=0); cross(m[:, :2], w); einsum('ij,j', m, w); einsum('ii->i', sq)
einsum('...j,jk->k...', t, sq, optimize=True); einsum(m, [0, 1], w, [1], [0]); einsum('i,i', f, i)
ptp(m, 1); median(v); median(i); median(t, (0, -1), keepdims=True); median(holes, 1); median(f)
median(none, 0); median(odd[1:]); quantile(v, s); quantile(t, [[0, 0.4, 1]], 1); quantile(f, 0.3)
quantile(f, [0.3]); percentile(i, 30); percentile(holes, [10, 60], -1, keepdims=True)
[quantile(i, [0, 0.3, 0.5, 1], method=x) for x in ('lower', 'higher', 'nearest', 'inverted_cdf')]
[quantile(v, [0, 0.3, 1], method=x) for x in ('midpoint', 'hazen', 'weibull', 'median_unbiased')]
average(i); average(m, 0, returned=True); average(v, weights=pos); average(m, -1, pos[:3], True)
average(t, (2, 1), m.T ** 2, keepdims=True); average(f, weights=i); cov(m); cov(v); cov(f, u)
cov(m, rowvar=False, bias=True); cov(v, u, fweights=i, aweights=pos); cov(z, v); corrcoef(m.T)
corrcoef(v, u); nansum(holes, 1); nansum(i); nanprod(holes, 0); nancumsum(holes); nanmean(f)
nancumprod(holes, 1); nanmean(holes, 1); nanmean(i); nanvar(holes, 1, ddof=1); nanvar(z)
nanstd(holes, -1, keepdims=True); nanstd(holes); nanmax(holes, 1); nanmin(holes); nanmax(i)
nanargmax(holes, 0); nanargmin(holes); nanmedian(holes, 1); nanmedian(holes); nanmean(none, 0)
nanquantile(holes, [0.3, 1], 1); nanpercentile(holes, 40, 0, keepdims=True)
bincount(i); bincount(i, v, 8); bincount([1, 1, 0], w); bincount(i[:0]); digitize(v, up)
digitize(i, [5, 2, 1], True); digitize(odd, up); histogram(v, 4); histogram(i, 5, weights=v)
histogram(holes, 3, (-1, 1), True); histogram(m, up); histogram(f, 3); histogram(s * 0, 2)
histogram2d(v, u, (2, 3), weights=pos); histogramdd(m, 2, density=True); histogram_bin_edges(v, 2)
ediff1d(m, s, [1, 2]); gradient(m); gradient(i, s); gradient(v, up, edge_order=2); gradient(f, 0.5)
gradient(t, pos[:3].cumsum(), 2.0, axis=(-1, 1), edge_order=2); trapezoid(v, up); trapezoid(i)
trapezoid(m, dx=s, axis=0); trapezoid(t, v[:4], axis=1); trapezoid(f); trapezoid(m, m * m)
interp(m, up, v); interp(3 * v, up, u, s, -1); interp(odd, up, i); interp(i, [0, 2, 2, 5], j[:4])
interp(3 * v, u, up, period=2); interp(s, w[:1], w[1:2]); interp(f, up, z); unwrap(9 * v)
interp([0, 0.5, 1, 1.5], [0, 1, 2], odd[[3, 1, 1]]); unwrap(9 * m, 5, 0); unwrap(j, period=4)
convolve(v, w); convolve(u[:4], v, 'same'); convolve(i, j[:2], 'valid'); convolve(z, f)
correlate(v, u[:4], 'same'); correlate(u[:4], v, 'same'); correlate(w, z, 'full'); convolve(b, b)
hanning(v.shape[0]); hamming(5); blackman(4); bartlett(1); hanning(0); polyval(w, m); polyval(i, s)
polyval([1, 2], f); polyadd(w, v); polysub(v, i[:2]); polymul(v, w); polyder(v, 2); polyder(i)
polyint(w); polyint(i, 2, [1, 2])
polyfit(up, v, 2); polyfit(v[:4], m, 1, w=pos[:4], cov=True); polyfit(i, v, 0, cov='unscaled')
!poly(v); deg2rad(v); degrees(i); radians(f); rad2deg(v)
angle(z); angle(odd, True); exp2(v); exp2(odd); logaddexp2(v, u); logaddexp2(odd, odd[:, None])
cbrt(v); cbrt(odd); float_power(i, 2); sinc(v); sinc(v * 1e-9); sinc(i); heaviside(odd, s)
fmax(holes, w); fmin(i, j); fmod(v, s); fmod(odd, odd[:, None]); fmod(j, -4); divmod(v, s)
modf(9 * v); modf(odd); ldexp(v, j); ldexp(odd, 1100); frexp(odd); frexp(f); frexp(i)
gcd(j, i); lcm(j, 6); convolve(s, v); fix(9 * v)
i0(v); i0(i); kaiser(v.shape[0], s); kaiser(1, 8)
nan_to_num(odd); nan_to_num(holes, nan=s); nan_to_num(f / 0, posinf=1); nan_to_num(i); isposinf(odd)
isneginf(odd); isreal(z); iscomplex(v); isclose(odd, odd[:, None]); isclose(i, v, atol=2)
allclose(holes, holes, equal_nan=True); allclose(v, u); array_equal(v, v); array_equal(v, v[:3])
array_equal(m, w); array_equal(holes, holes, True); select([v > 0, b], [u, 2], s); select([b], [i])
piecewise(v, [v < 0, v > 1], [lambda x: -x, log, 3]); choose(i, [v, s, 1], mode='wrap')
flatnonzero(m > 0); argwhere(m > 0); compress(w > 0, m, 1); compress([0, 1], v); extract(m > 0, m)
partition(v, 2)[2]; v[argpartition(v, -2)[-2]]; lexsort((v, i)); unique(i, True, True, True)
unique(v); unique(odd); unique(stack([b, ~b]), axis=1); unique(z[i], return_counts=True)
intersect1d(i, j, return_indices=True); setdiff1d(i, j); setxor1d(i, j); union1d(i, j)
after(fill_diagonal, copy(m), s); after(fill_diagonal, diag(v), w); after(put, copy(m), [-1, 1], s)
after(put_along_axis, copy(m), argmax(m, 1, keepdims=True), s, 1); after(put, kron(w, w), i[:2], v)
apply_along_axis(lambda x: outer(x, x) / s, 1, t); apply_along_axis(median, 0, m)
vectorize(lambda x, y: (x * y, x / 2))(m, i[:3]); vectorize(dot, signature='(m,n),(n)->(m)')(t, w)
"""
LINES = [line.split("; ") for line in TABLE.strip().splitlines()]


def evaluate(row, namespace, operands):
    known = {name: getattr(namespace, name) for name in dir(snp) if hasattr(namespace, name)}
    return leaves(eval(row, known | operands | {"after": after}))


def after(change, array, *arguments):
    change(array, *arguments)
    return array


def leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    return [result]


def in_numpy(row, operands):
    with warnings.catch_warnings(action="ignore"):
        return [*map(np.asarray, evaluate(row, np, operands))]


def total(results, expected, namespace):
    """A number that depends on every finite float among the results."""
    terms = [
        namespace.where(np.isfinite(like), y, 0) * np.cos(np.arange(like.size)).reshape(like.shape)
        for y, like in zip(results, expected, strict=True)
        if like.dtype.kind in "fc"
    ]
    return sum(namespace.sum(namespace.real(y) + 2 * namespace.imag(y)) for y in terms)


def on_symbols(row, operands, moving, expected, is_open=False, target="numpy"):
    def shape(x):
        return (f"n{len(x)}", *x.shape[1:]) if is_open and x.ndim and len(x) else x.shape

    xs = {name: sym.Variable(name, shape(x), x.dtype) for name, x in operands.items()}
    given = {name: snp.asarray(x) for name, x in xs.items()}
    ys = evaluate(row, snp, given)
    is_live = moving and isinstance(loss := total(ys, expected, snp), sg.Symbol)
    slopes = sg.grad(loss, [xs[name] for name in moving], allow_unused=True) if is_live else []
    graphs = [y for y in ys if isinstance(y, sg.Symbol)] + slopes
    found = iter(
        sg.compile(graphs, [*xs.values()], target=target)(*operands.values()) if graphs else []
    )
    return [next(found) if isinstance(y, sg.Symbol) else np.asarray(y) for y in ys], [*found]


def on_tensors(row, operands, moving, expected):
    xs = {name: sg.Tensor(x, need_grad=name in moving) for name, x in operands.items()}
    ys = evaluate(row, snp, {name: snp.asarray(x) for name, x in xs.items()})
    if moving and getattr(loss := total(ys, expected, snp), "need_grad", False):
        loss.backward()
    return [*map(np.asarray, ys)], [xs[name].grad for name in moving]


def check(row, run, **options):
    names = set(re.findall(r"(?<![.'])\b\w+\b", row))
    operands = {name: x for name, x in OPERANDS.items() if name in names}
    moving = [name for name, x in operands.items() if x.dtype.kind in "fc"]
    moving = [] if _NOT_SMOOTH & names else moving
    expected = in_numpy(row, operands)
    found, slopes = run(row, operands, moving, expected, **options)
    for got, wanted in zip(found, expected, strict=True):
        close = 1e-6 if "f" in names else 1e-13
        np.testing.assert_allclose(got, wanted, close, close * ("odd" not in names), strict=True)
    for name, slope in zip(moving, slopes, strict=False):
        x = operands[name]
        step = 1e-6 * np.sin(np.arange(x.size) + 1).reshape(x.shape) * (1 + 1j * (name == "z"))
        step = step if name == "z" else step.real
        ends = (in_numpy(row, operands | {name: x + sign * step}) for sign in (1, -1))
        above, below = (total(ys, expected, np) for ys in ends)
        assert np.isfinite(slope).all()
        assert np.vdot(slope, step).real == pytest.approx((above - below) / 2, 1e-5, 1e-12), name


def check_line(line, run, **options):
    failures = []
    for row in line:
        if not (row.startswith("!") and options.get("is_open")):
            try:
                check(row.lstrip("!"), run, **options)
            except Exception as problem:
                problem.add_note(row)
                failures.append(problem)
    if failures:
        raise ExceptionGroup("some rows differ from NumPy", failures)


def first_name(line):
    return re.search(r"\w+", line[0])[0]


def sampled(every):
    """All lines, of which one in `every` is in `make test`."""
    for at, line in enumerate(LINES):
        yield pytest.param(
            line, id=first_name(line), marks=[pytest.mark.exhaustive] * (at % every > 0)
        )


@pytest.mark.parametrize("line", [*sampled(2)])
def test_on_symbols(line):
    check_line(line, on_symbols)


@pytest.mark.parametrize("line", [*sampled(20)])
def test_with_named_lengths(line):
    check_line(line, on_symbols, is_open=True)


@pytest.mark.parametrize("line", [*sampled(15)])
def test_on_tensors(line, monkeypatch):
    """Interpreted, since each of a thousand small operations would take a run of LLVM."""
    monkeypatch.setattr("symgrad.eager.operations.target_for", lambda place: "numpy")
    check_line(line, on_tensors)


@pytest.mark.parametrize(
    "row",
    """
    split(v, 4); block([[v], v]); insert(v, 7, s); insert(v, 2 * i, u); delete(v, i[2] + 1)
    pad(v, -1); pad(none, 1, 'edge'); pad(v, 1, 'wrap', constant_values=1); pad(m, (1, 2, 3))
    quantile(v, 1.5); quantile(v, 9 * s); median(m, 2); nanargmax(holes, 1); bincount(j)
    bincount(v); digitize(s, v); histogram(odd); histogram(v, u); gradient(w[:2], edge_order=2)
    gradient(v, w); interp(s, up, w); convolve(m, w); convolve(v, w, 'some'); cross(v, u)
    diag(t); unravel_index(i, (2, 2)); ravel_multi_index((j,), (10,)); choose(i, [v, u])
    average(m, weights=w); cov(v, fweights=j); geomspace(0 * s, 1); partition(v, 6)
    """.strip()
    .replace("\n    ", "; ")
    .split("; "),
)
def test_what_numpy_refuses_is_refused(row):
    operands = {name: x for name, x in OPERANDS.items() if re.search(rf"\b{name}\b", row)}
    with pytest.raises((ValueError, TypeError, IndexError)) as theirs:
        in_numpy(row, operands)
    with pytest.raises(theirs.type):
        on_symbols(row, operands, [], None)


def test_bincount_of_a_given_length_serves_under_vmap():
    x = sym.Variable("x", (2, 3), "int64")
    counts = sg.compile(sg.vmap(lambda row: snp.bincount(row, length=2))(x), [x], target="numpy")
    np.testing.assert_array_equal(counts([[0, 1, 1], [0, 0, 5]]), [[1, 2], [2, 0]])


def test_second_derivatives_where_a_formula_would_divide_by_zero():
    x = sym.Variable("x", (3,), "float64")
    losses = snp.sinc(x[0]), snp.nanvar(x)
    sinc, nanvar = sg.compile([sg.hessian(y, x) for y in losses], [x], target="numpy")([0, 1, nan])
    np.testing.assert_allclose(sinc[0, 0], -(np.pi**2) / 3)
    np.testing.assert_allclose(nanvar, [[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 0]])
