"""The moves that are one expression. Each field is drawn by the method of `Fields` of its name."""

import functools

from tests.fuzz.writer import DTYPES, FLOATS, INTEGERS, require


class Fields(dict):
    """`x` is the tensor that the move starts from. A field keeps its value within a template."""

    def __init__(self, writer, x):
        super().__init__(x=x, shape=x.shape, dtype=repr(x.dtype))
        self.w, self.x = writer, x

    def __missing__(self, name):
        self[name] = getattr(self, name.rstrip("23"))()
        return self[name]

    def y(self):
        return self.w.partner(self.x)

    def operand(self):
        return self.y() if self.w.chance(0.75) else f"({self.number()})"

    def same(self):
        return self.w.like(self.x.shape, self.x.dtype)

    def mask(self):
        y = self.y()
        return f"({y} > 0)" if y.dtype != "bool" else y

    def number(self):
        if not self.x.is_float:
            return self.w.one_of(0, 1, 2, 3, 7, 8, 100, -1 if self.x.dtype[0] == "i" else 1)
        special = () if self.w.is_smooth else (0.0, -0.0, "inf", "-inf", "nan", 2.0**-20, 1e4)
        return self.w.one_of(1, 1, -1, 2, 0.5, 0.25, 3, 0.1, -1.5, *special)

    def constant(self):
        require(self.x.shape and 0 < self.x.shape[-1] < 20)
        elements = ", ".join(str(self.number()) for _ in range(self.x.shape[-1]))
        return f"sym.constant([{elements}], {self.x.dtype!r})"

    def exponent(self):
        return self.w.one_of(0, 1, 2, 3, 4, *((-1, 0.5, -0.5, 1.5) if self.x.is_float else ()))

    def other_dtype(self):
        return repr(self.w.one_of(*("int32", "float64") if self.w.is_smooth else DTYPES))

    def flag(self):
        return self.w.chance(0.5)

    def small(self):
        return self.w.one_of(1, 2, 3)

    def offset(self):
        return self.w.one_of(-2, -1, 0, 1, 5)

    def seed(self):
        return self.w.random.randrange(100)

    def length(self):
        return self.w.length()

    def axis(self):
        require(self.x.shape)
        return self.w.random.randrange(-len(self.x.shape), len(self.x.shape))

    def extent(self):
        return self.x.shape[self["axis"]]

    def last(self):
        require(self.x.shape)
        return self.x.shape[-1]

    def within(self):
        return self.w.random.randint(0, self["extent"])

    def axes(self):
        return tuple(a for a in range(len(self.x.shape)) if self.w.chance(0.5)) or None

    def order(self):
        return self.w.random.sample(range(len(self.x.shape)), len(self.x.shape))

    def regrouped(self):
        dims = list(self.x.shape)
        if self.w.chance(0.3):
            self.w.random.shuffle(dims)
        require(dims)
        at = self.w.random.randrange(len(dims))
        if at and self.w.chance(0.6):
            return (*dims[: at - 1], dims[at - 1] * dims[at], *dims[at + 1 :])
        factor = self.w.one_of(*(n for n in (1, 2, 3, 4, 5, 8) if dims[at] % n == 0))
        return (*dims[:at], factor, dims[at] // factor, *dims[at + 1 :])

    def repeated(self):
        return (self.w.length(), *(self.w.length() if n == 1 else n for n in self.x.shape))

    def key(self):
        def cut(n):
            at = self.w.random.randrange(max(n, 1))
            index = str(at) if n else ":"
            return self.w.one_of(
                ":", ":", f"{at}:", f":{at + 1}", f"{at}::2", "::-1", "::-3", index
            )

        require(self.x.shape)
        return ", ".join(map(cut, self.x.shape))

    def margins(self):
        return [self.w.one_of((0, 0), (0, 0), (1, 2), (0, 3)) for _ in self.x.shape]

    def positions(self):
        return self.w.indices(self.w.shape(self.w.one_of(0, 1, 1, 2)), self["extent"])

    def _resized(self):
        shape = list(self.x.shape)
        shape[self["axis"]] = self["length"]
        return shape

    def aligned_positions(self):
        return self.w.indices(self._resized(), self["extent"])

    def resized(self):
        return self.w.like(self._resized(), self.x.dtype)

    def labels(self):
        require(len(self.x.shape) > 1)
        return self.w.indices((self.x.shape[0], *self.x.shape[2:]), self.x.shape[1])

    def _ending(self, *shape):
        require(self.x.shape)
        return self.w.like([self.x.shape[-1] if n is ... else n for n in shape], self.x.dtype)

    def row(self):
        return self._ending(...)

    def matrix(self):
        return self._ending(..., self["length"])

    def weight(self):
        return self._ending(self["length"], ...)

    def bias(self):
        return self._ending(self["length"])

    def stack(self):
        return self._ending(*self.x.shape[:-2], ..., self["length"])

    def keys(self):
        return self._ending(*self.x.shape[:-2], self["length"], ...)

    def positive(self):
        """Usually `x` itself, where no finite differences need the result."""
        return f"(abs({self.x}) + 0.5)" if self.w.is_smooth or self.w.chance(0.6) else self.x

    def fraction(self):
        return f"(sym.sin({self.x}) * 0.9)" if self.w.is_smooth or self.w.chance(0.6) else self.x

    def regular(self):
        """Square matrices that are far from singular, whatever `x` holds."""
        require(len(self.x.shape) > 1 and self.x.dtype in FLOATS[:2])
        size = min(*self.x.shape[-2:], 70)
        corner = self.w.value(f"{self.x}[..., :{size}, :{size}]")
        tame = f"sym.clip(sym.where(sym.isnan({corner}), 0, {corner}), -1, 1) / {2 * size + 1}"
        return self.w.value(f"{tame} + sym.eye({size}, dtype={self.x.dtype!r})")

    def spaced(self):
        """Square matrices whose eigenvalues and singular values are well apart."""
        corner = self.w.value(f"{self['regular']}[..., :9, :9]")
        return self.w.value(
            f"{corner} * (sym.arange({corner.shape[-1]}, dtype={self.x.dtype!r}) + 1)"
        )

    def sides(self):
        return self.w.like((*self["regular"].shape[:-1], self["length"]), self.x.dtype)

    def images(self):
        if len(self.x.shape) == 4 and self.w.chance(0.7):
            return self.x
        sides = [self.w.one_of(3, 4, 7, 8, 13, 18) for _ in "hw"]
        sides = [min(side, 2 * max(self.w.lengths) + 1) for side in sides]
        shape = self.w.one_of(1, 2, 3), min(self.w.length(), 32), *sides
        return self.w.fitted(self.x, shape, self.x.dtype)

    def groups(self):
        channels = self["images"].shape[1]
        return self.w.one_of(1, 1, 1, channels or 1, 2 - channels % 2)

    def window(self):
        return self.small(), self.small()

    def padding(self):
        return self.w.one_of(0, 1), self.w.one_of(0, 1)

    def filters(self):
        each = self.w.one_of(1, 2, 3, min(self.w.length(), 32)) if self["groups"] < 3 else 1
        shape = self["groups"] * each, self["images"].shape[1] // self["groups"], *self.window()
        return self.w.leaf(shape, self.x.dtype)

    def transposed_filters(self):
        return self.w.leaf((self["images"].shape[1], self.small(), *self.window()), self.x.dtype)

    def state(self):
        return self.w.leaf(self.x.shape, self.x.dtype, "plain", "parameter")

    def statistic(self):
        return self.w.leaf((self["extent"],), self.x.dtype, (0.5, 2), "parameter")


def _each(template, names):
    return [template.replace("@", name) for name in names.split()]


def _move(templates, dtypes, is_smooth, writer, x):
    require(is_smooth or not writer.is_smooth)
    if x.dtype not in dtypes:
        require(writer.chance(0.3))
        x = writer.cast(x, "float64" if writer.is_smooth else writer.one_of(*dtypes[:4]))
    return writer.values(writer.one_of(*templates).format_map(Fields(writer, x)))


def _family(dtypes, *templates, is_smooth=True):
    """Unless it `is_smooth`, its gradient is by design not that of its values."""
    return functools.partial(_move, templates, dtypes, is_smooth)


_NUMBERS = (*FLOATS, *INTEGERS)

arithmetic = _family(
    _NUMBERS,
    *_each("{x} @ {operand}", "+ + - * *"),
    *_each("{operand} @ {x}", "+ - *"),
    *_each("sym.@({x}, {operand})", "maximum minimum"),
    *_each("sym.@({x})", "abs negative square relu"),
    *("{x} * {y} + {y2}", "{x} + {constant}", "{x} * {constant}", "{x} ** {exponent}", "-(-{x})"),
    *("sym.where({mask}, {x}, {operand})", "sym.where({x} < {y}, {operand}, {x})"),
    "sym.clip({x}, 0, 2)",
    *("{x} + sym.full({shape}, {number}, {dtype})", "{x} * sym.arange({last}, dtype={dtype})"),
)
steps = _family(
    _NUMBERS,
    *_each("{x} @ {operand}", "// % < <= > >="),
    *_each("sym.@({x}, {operand})", "equal not_equal logical_and logical_or"),
    *_each("sym.@({x})", "floor ceil trunc round sign isnan isinf isfinite logical_not"),
    "{number} % {x}",
)
casts = _family(
    DTYPES, "sym.cast({x}, {other_dtype})", "sym.cast(sym.cast({x}, {other_dtype}), {dtype})"
)
bits = _family(
    ("int32", "uint8", "int64", "bool", *INTEGERS),
    *_each("{x} @ {operand}", "& | ^ << >> ** + *"),
    "~{x}",
    is_smooth=False,
)
functions = _family(
    FLOATS,
    *_each("sym.@({x})", "exp expm1 tanh sigmoid erf erfc sin cos tan arctan sinh cosh arcsinh"),
    *_each("sym.@({x})", "gelu silu elu softplus softsign log_sigmoid leaky_relu hard_sigmoid"),
    *_each("sym.@({positive})", "sqrt sqrt rsqrt log log log1p log2"),
    *_each("sym.@({fraction})", "arcsin arccos arctanh"),
    *_each("sym.@({x}, {y})", "arctan2 logaddexp"),
    *("{y} / {positive}", "{x} / {operand}", "{number} / {x}", "{positive} ** {y}"),
)
reductions = _family(
    DTYPES,
    *_each("sym.@({x}, {axes}, {flag})", "sum sum sum sum max max min prod any all"),
    *_each("sym.@({x}, {axis}, {flag})", "sum argmax argmin"),
    *_each("sym.@({x}, {axis})", "cumsum cumsum cumprod"),
    *("sym.max({x}, {axis}, with_index=True)", "{x} - sym.max({x}, {axes}, True)"),
)
statistics = _family(
    FLOATS,
    *_each("sym.@({x}, {axes}, {flag})", "mean mean var std logsumexp"),
    *_each("sym.@({x}, {axis})", "softmax softmax log_softmax"),
    *("sym.layer_norm({x}, {row}, {row2})", "sym.rms_norm({x}, {row})"),
    *("sym.softmax_cross_entropy({x}, {labels})", "sym.mse_loss({x}, {same})"),
    *("{x} - sym.mean({x}, {axes}, True)", "sym.norm({x}, axis={axis})"),
)
views = _family(
    DTYPES,
    *["sym.transpose({x}, {order})", "{x}.reshape({regrouped})", "{x}[{key}]"] * 3,
    *("sym.broadcast_to({x}, {repeated})", "sym.expand_dims({x}, {axis})", "sym.flip({x}, {axis})"),
    *("sym.concatenate({x}, {resized}, axis={axis})", "sym.stack({x}, {same}, {x}, axis={axis})"),
    *("sym.split({x}, [{within}], {axis})", "sym.pad({x}, {margins}, {number})"),
    *("sym.roll({x}, {offset}, {axis})", "sym.repeat({x}, {small}, {axis})"),
    *("sym.tile({x}, {window})", "sym.set_item({x}, np.s_[{key}], {same}[{key}])"),
    *_each("sym.@({x}, {offset})", "tril triu diagonal"),
)
indexing = _family(
    DTYPES,
    *["sym.take({x}, {positions}, {axis})"] * 2,
    "sym.take_along_axis({x}, {aligned_positions}, {axis})",
    "sym.scatter_add({x}, {aligned_positions}, {resized}, {axis})",
)
sorting = _family(
    _NUMBERS, *_each("sym.@({x}, {axis})", "sort argsort"), "sym.top_k({x}, {within}, {axis})"
)
products = _family(
    _NUMBERS,
    *("{x} @ {matrix}", "{x} @ {matrix}", "{x} @ {stack}", "{x} @ {row}"),
    *("sym.dense({x}, {weight}, {bias})", "sym.relu(sym.dense({x}, {weight}, {bias}))"),
    *("sym.matmul({x}, {same}, transpose_a=True)", "sym.matmul({x}, {keys}, transpose_b=True)"),
    "sym.einsum('...ij,...kj->...ki', {x}, {keys})",
)
attention = _family(
    FLOATS,
    "sym.attention({x}, {keys}, {keys2}, causal={flag})",
    "sym.attention({x}, {keys}, {keys2}, key_length={window})",
    "sym.attention({x}, {keys}, {keys2}, causal=True, offset={window})",
)
images = _family(
    FLOATS,
    *[
        "sym.conv2d({images}, {filters}, strides={window}, padding={padding}, groups={groups},"
        " use_bias=False)",
        "sym.conv2d({images}, {filters}, dilation={window}, padding={padding}, groups={groups},"
        " use_bias=False)",
    ]
    * 2,
    "sym.conv2d_transpose({images}, {transposed_filters}, strides={window}, use_bias=False)",
    *_each(
        "sym.@({images}, {window}, {window2}, {padding}, ceil_mode={flag})", "max_pool2d avg_pool2d"
    ),
    "sym.resize({images}, ({length}, 5), align_corners={flag})",
)
algebra = _family(
    FLOATS[:2],
    *_each("sym.@({regular})", "inv det slogdet"),
    *(
        "sym.solve(sym.flip({regular}, -2), {sides})",
        "sym.cholesky(sym.matmul({regular}, {regular}, False, True))",
    ),
    "sym.solve_triangular({regular}, {sides}, {flag}, {flag2}, {flag3})",
    *_each("sym.@({spaced})", "svd svdvals pinv"),
    *_each("sym.@({spaced} + sym.swapaxes({spaced}, -1, -2))", "eigh eigvalsh"),
    *("sym.qr({regular})", "sym.expm({regular} * 5)", "sym.real(sym.eigvals({spaced}))"),
    *("sym.lstsq({regular}, {sides})", "sym.cho_solve({regular}, {sides}, {flag})"),
    *_each("sym.@({x}, {same})", "fft ifft"),
)
draws = _family(
    FLOATS,
    "sym.dropout({x}, 0.3, training=True, seed={seed})",
    *_each("{x} * sym.@(shape={shape}, seed={seed}, dtype={dtype})", "rand_uniform randn"),
    "sym.randint(-3, 9, {shape}, seed={seed})",
    *_each("{x} + sym.@(shape={shape}, seed={seed}, dtype={dtype})", "rand_gamma rand_binomial"),
    "sym.random_flip({x}, seed={seed})",
)
state = _family(
    FLOATS,
    "sym.assign({state}, {x})",
    "sym.batch_norm({x}, {statistic}, {statistic2}, axis={axis}, training={flag})",
    "sym.fused_batch_norm({x}, residual={same}, axis={axis}, training=True)",
    "sym.mean_subtraction({x}, training=True)",
    "sym.block_grad({x})",
    is_smooth=False,
)
