"""Where torch and symgrad differ by convention, both routes give torch's answer."""

import itertools
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F

import symgrad as sg
from symgrad import sym
from symgrad.torch import convert
from tests.torch.routes import ROUTES, Call, Run, assert_match, check, eager

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, about odd arguments
on_both_routes = pytest.mark.parametrize("route", ROUTES)
exhaustive = pytest.mark.exhaustive


def leaf(values):
    return torch.as_tensor(values, dtype=torch.float32).clone().requires_grad_()


def randn(*shape):
    return leaf(torch.randn(shape))


def coarse(*shape):
    """Whole numbers from -1 to 1, so that ties and zeros abound."""
    return leaf(torch.randint(-1, 2, shape))


def ties():
    x, y, image = coarse(4, 6), coarse(4, 6), coarse(1, 2, 5, 5)
    return [
        *(Call(f, x, 1) for f in (torch.max, torch.min, torch.amax, torch.amin, torch.argmax)),
        *(Call(f, x, 1) for f in (torch.cummax, torch.cummin, torch.median, torch.sort)),
        *(Call(f, x) for f in (torch.max, torch.min, torch.median)),
        *(Call(f, x, y) for f in (torch.maximum, torch.minimum, torch.fmax, torch.logaddexp)),
        Call(torch.aminmax, x.detach(), dim=0),
        Call(torch.sort, x, descending=True, stable=True),
        Call(lambda x: x.topk(3).values, x.detach()),  # torch leaves the order of ties open
        Call(F.max_pool2d, image, 3, 2, 1, return_indices=True),
        Call(F.max_pool2d, image, 2),
        Call(F.adaptive_max_pool2d, image, 3, return_indices=True),
        Call(F.embedding_bag, torch.randint(4, (3, 4)), x, mode="max"),
    ]


def repeated_indices():
    x, source, index = coarse(3, 4), coarse(6, 4), torch.randint(2, (6, 4))
    reductions = itertools.product(["amax", "amin", "prod", "mean"], [True, False])
    return [
        *(
            Call(torch.scatter_reduce, x, 0, index, source, how, include_self=s)
            for how, s in reductions
        ),
        Call(torch.scatter, x, 0, index, source),
        Call(torch.index_put, x, [index[:, 0]], source),
        Call(torch.index_reduce, x, 0, index[:, 0], source, "amax", include_self=False),
        Call(F.embedding, index, x, padding_idx=0, scale_grad_by_freq=True),
    ]


def activations_at_kinks():
    x = leaf([-6, -3, -1, -0.5, -0.0, 0, 0.5, 1, 3, 6, 20])
    functions = "relu relu6 leaky_relu elu selu celu hardtanh hardsigmoid hardswish hardshrink"
    functions += " softshrink softplus softsign logsigmoid"
    return [
        *(Call(getattr(F, name), x) for name in functions.split()),
        *(Call(f, x) for f in (torch.abs, torch.sign, torch.sinc, torch.frac)),
        Call(F.threshold, x, 0.5, 2.0),
        Call(F.prelu, x, leaf([0.3])),
        Call(torch.clamp, x, -1, 1),
        Call(torch.clamp, x, 1, -1),
        Call(torch.clamp_min, x, 0),
        Call(torch.clamp, coarse(40), coarse(40), coarse(40)),
        Call(torch.clamp, coarse(9), coarse(9)),
        Call(torch.copysign, x, coarse(11)),
    ]


def losses_at_kinks():
    x, y, labels = coarse(4, 3), coarse(4, 3), torch.tensor([0, -100, 2, 1])
    probabilities = torch.tensor([0, 0, 1, 1, 0.3]), torch.tensor([0, 1, 0, 1, 0.5])
    return [
        *(Call(f, x, y) for f in (F.l1_loss, F.smooth_l1_loss, F.huber_loss)),
        Call(F.binary_cross_entropy, *probabilities, reduction="none"),
        Call(lambda x, y: F.binary_cross_entropy((x * 200).sigmoid(), y), x, y.detach().abs()),
        Call(F.binary_cross_entropy_with_logits, x, y.detach().abs()),
        Call(F.cross_entropy, x, labels, torch.rand(3), label_smoothing=0.1),
        Call(F.cross_entropy, x.detach(), torch.full([4], -100)),
        Call(F.kl_div, x, y.detach().abs(), reduction="sum"),
        Call(F.margin_ranking_loss, x, y, torch.ones(4, 3), margin=1),
        Call(torch.xlogy, coarse(9), leaf(torch.rand(9) + 1)),
    ]


def norms_and_powers_at_zero():
    x, bases, exponents = leaf([[0, 0, 0], [1, -1, 0], [2, 2, 2]]), leaf([0, 0, 0, 2]), [0, 1, 2, 0]
    many = leaf(torch.eye(26)[:, :3])  # for which torch takes a matmul
    return [
        *(Call(torch.linalg.vector_norm, x, p, 1) for p in (0, 1, 2, 3, inf, -inf)),
        *(Call(torch.cdist, x, coarse(4, 3), p) for p in (0, 0.5, 1, 2, 3, inf)),
        *(Call(F.pdist, coarse(5, 2), p) for p in (1, 2, inf)),
        Call(torch.cdist, many, many),
        *(Call(f, x, 1) for f in (torch.std, torch.var, torch.prod, torch.cumprod)),
        Call(F.normalize, x),
        Call(F.cosine_similarity, x, coarse(3, 3)),
        Call(torch.pow, bases, leaf(exponents)),
        *(Call(torch.pow, bases, exponent) for exponent in (0, 0.5, 1, 2, -1)),
        Call(torch.pow, 0, leaf(exponents)),
        Call(torch.sqrt, bases),
        Call(torch.atan2, bases, leaf(exponents)),
    ]


def special_values():
    x = torch.tensor([nan, -inf, -2.5, -1, -0.0, 0, 1, 2.5, inf])
    rows = torch.tensor([[1, nan, 3], [-inf, -inf, -inf], [inf, 0, inf], [-inf, 2, 1]])
    unary = "abs sign relu sigmoid tanh exp log log1p sqrt rsqrt reciprocal round floor erf atanh"
    unary += " nan_to_num isfinite logical_not signbit"
    binary = (
        "maximum minimum fmax pow fmod remainder floor_divide atan2 eq le logical_and logaddexp"
    )
    along = "max min amax argmax argmin sort median cummax sum any softmax logsumexp var"
    return [
        *(Call(getattr(torch, name), x) for name in unary.split()),
        *(Call(f, x) for f in (F.hardtanh, F.elu, F.leaky_relu, F.softplus)),
        *(Call(getattr(torch, name), x[:, None], x) for name in binary.split()),
        *(Call(getattr(torch, name), rows, 1) for name in along.split()),
        *(Call(torch.pow, x, exponent) for exponent in (0.5, -0.5, 2, 0)),
        Call(torch.log_softmax, rows[[0, 1, 3]], 1),
        Call(torch.clamp, x, -1, 1),
        Call(torch.sort, rows, descending=True, stable=True),
        Call(torch.bucketize, x, x[1:]),
        Call(F.max_pool1d, rows[None], 2, 1, 1, return_indices=True),
        Call(torch.addmm, x[:3], rows[3:].exp(), torch.eye(3), beta=0),
    ]


def masked_attention():
    q, k, v = randn(1, 2, 3, 4), randn(1, 2, 5, 4), randn(1, 2, 5, 4)
    mask = torch.arange(5) < torch.tensor([[0], [2], [5]])  # the first query sees no key
    attention = F.scaled_dot_product_attention
    return [
        Call(attention, q, k, v, mask),
        Call(attention, q, k, v, mask.float().log()),
        Call(attention, q, k, v, leaf(mask.float().log())),
        Call(attention, q, k, v, is_causal=True),
        Call(attention, k, q, q, is_causal=True),
        Call(attention, randn(1, 4, 3, 4), k, v, enable_gqa=True),
    ]


def without_an_opinfo():
    v = randn(3, 4, 2)
    return [
        Call(torch._weight_norm, v, randn(3, 1, 1), 0),
        Call(torch._weight_norm, v, randn(1, 1, 2), 2),
        Call(torch._weight_norm, v, randn(1, 4, 1), 1),
        Call(lambda x: torch.ops.aten.resize(x, (4, 3))[:2], torch.randn(2, 3)),
        Call(torch.repeat_interleave, v, torch.tensor([2, 0, 3]), 0, output_size=5),
        Call(torch.searchsorted, v.detach().sort(-1).values, torch.randn(3, 4, 5), right=True),
        Call(torch.histc, torch.tensor([0.0, 3, 3, 7, 9]), 8, 0, 7),
        Call(
            F.embedding_bag,
            torch.tensor([1, 0, 0, 2]),
            v[..., 0].detach().requires_grad_(),
            torch.tensor([0, 0, 1, 3]),
            mode="mean",
            padding_idx=0,
        ),
    ]


def last_windows():
    windows = [(2, 2, 1), (3, 2, 0), (3, 3, 1), (1, 2, 0)]
    x = randn(1, 1, 5, 6)
    return [
        *(Call(F.max_pool2d, x, *each, ceil_mode=True, return_indices=True) for each in windows),
        *(Call(F.avg_pool2d, x, *each, True, pads) for each in windows for pads in (True, False)),
        Call(F.avg_pool2d, x, 3, 2, 1, True, divisor_override=2),
        Call(F.conv_transpose2d, x, randn(1, 2, 2, 2), None, 2, 1, 3, dilation=4),
    ]


def rounding():
    x, y = leaf([[-7.5], [-2.5], [-0.5], [0], [1], [1.5], [6]]), leaf([-2, -0.1, 0.1, 3])
    whole = torch.tensor([[-7], [-6], [0], [7]]), torch.tensor([-3, -1, 2])
    pairs = [(x, y), whole, (x, -2), (whole[0], -2), (whole[0], 2.5)]
    return [
        *(Call(f, *pair) for pair in pairs for f in (torch.remainder, torch.fmod)),
        *(Call(torch.div, *pair, rounding_mode=m) for pair in pairs for m in ("floor", "trunc")),
        *(Call(f, z) for z in (x, whole[0]) for f in (torch.round, torch.trunc, torch.ceil)),
        Call(torch.round, x * 0.1, decimals=1),
        Call(torch.pow, whole[1], whole[0]),
        *(
            Call(f, whole[0], torch.tensor([0, 3, 70]))
            for f in (torch.Tensor.__lshift__, torch.Tensor.__rshift__)
        ),
    ]


def resizing():
    line, image = randn(1, 1, 14), randn(1, 2, 5, 7)
    modes = ["nearest", "nearest-exact", "bilinear", "bicubic"]
    return [
        *(Call(F.interpolate, line, 46, mode=mode) for mode in modes[:2]),  # float32 falls short
        *(Call(F.interpolate, image, None, (1.7, 0.6), mode) for mode in modes),
        *(Call(F.interpolate, image, (3, 9), mode=mode) for mode in modes),
        Call(F.interpolate, image, None, 1.7, "bilinear", align_corners=True),
        Call(F.interpolate, image, None, 1.7, "bilinear", recompute_scale_factor=True),
        *(Call(F.interpolate, image, None, (0.7, 1.3), m, antialias=True) for m in modes[2:]),
    ]


def casts():
    x = torch.tensor([-300.7, -1.5, -0.5, 0, 0.9, 2.5, 200.2, 300.7])
    dtypes = torch.bool, torch.uint8, torch.int8, torch.int16, torch.int64, torch.bfloat16
    bytes_ = torch.tensor([0, 44, 100, 255], dtype=torch.uint8)
    return [
        *(Call(torch.Tensor.to, each, dtype) for each in (x, x.long()) for dtype in dtypes),
        *(Call(f, bytes_, n) for f in (torch.add, torch.eq, torch.lt) for n in (-1, 300)),
        Call(torch.full_like, bytes_, 2.7),
        Call(torch.full_like, bytes_ > 0, 2),
        Call(torch.masked_fill, x.long(), x > 0, -2.7),
        Call(torch.sum, x, dtype=torch.int32),
        Call(torch.Tensor.view, x, torch.int32),
        Call(torch.Tensor.half, leaf(x * 300)),
    ]


DTYPES = [torch.bool, torch.uint8, torch.int32, torch.float16, torch.bfloat16, torch.float64]


def typed(dtype, values=(1, 2, 100)):
    return torch.tensor(values).to(dtype).requires_grad_(dtype.is_floating_point)


def accepted(cases):
    """Without those that torch itself refuses."""

    def runs(call):
        try:
            eager([call])
        except (RuntimeError, TypeError):
            return False
        return True

    return [*filter(runs, cases)]


def promotion():
    """Each pair of operands meets one operator, in turn."""
    tensors = [typed(dtype) for dtype in (*DTYPES, torch.int8, torch.float32)]
    others = [*tensors, typed(torch.int64, 3), typed(torch.float64, 1.7), True, 3, 1.7]
    functions = itertools.cycle(
        [
            *(torch.add, torch.mul, torch.div, torch.lt, torch.eq, torch.remainder, torch.maximum),
            *(torch.floor_divide, torch.rsub, torch.bitwise_and, torch.atan2, torch.clamp_max),
            lambda x, y: torch.where(x > 1, x, y),
            lambda x, y: torch.cat([x, y]),
            lambda x, y: x[:2] ** y[:2] if torch.is_tensor(y) and y.ndim else x[:2] ** y,
            lambda x, y: torch.logical_or(x, y),
            lambda x, y: x.clone().mul_(y),
        ]
    )
    pairs = itertools.product(tensors, others)
    return accepted(Call(next(functions), *pair) for pair in pairs)


def other_dtypes():
    unary = [torch.sum, torch.prod, torch.sqrt, torch.abs, torch.neg, torch.sign, torch.relu]
    along = [torch.cumsum, torch.max, torch.sort, torch.any, torch.softmax, torch.mean]
    xs = [*map(typed, DTYPES)]
    return accepted(
        [
            *(Call(f, x) for x in xs for f in unary),
            *(Call(f, x, 0) for x in xs for f in along),
            *(Call(lambda x: x[:, None] @ x[None], x) for x in xs),
            *(Call(F.pad, x, (1, -1), value=1) for x in xs),
            *(Call(F.layer_norm, x, (3,), x) for x in xs),
            *(Call(torch.index_add, x, 0, torch.tensor([0, 0, 2]), x) for x in xs),
        ]
    )


QUICK = [ties, activations_at_kinks, casts]
OTHERS = [
    *(repeated_indices, losses_at_kinks, norms_and_powers_at_zero, special_values),
    *(masked_attention, last_windows, rounding, resizing, promotion, other_dtypes),
    without_an_opinfo,
]


@on_both_routes
@pytest.mark.parametrize("cases", [*QUICK, *(pytest.param(x, marks=exhaustive) for x in OTHERS)])
def test_convention(cases, route):
    check(cases(), route, "llvm")


@exhaustive
@on_both_routes
def test_a_write_through_a_strided_view(route):
    """The back end leaves a copy in its gradient to torch."""

    def written(x):
        y = x * 2
        y.as_strided((2, 2), (3, 1), 1).mul_(x[:2, :2])
        return y

    expected = eager(cases := [Call(written, randn(3, 3))])
    assert_match(cases, ROUTES[route](cases, expected.cotangents, "llvm"), expected)


@exhaustive
def test_convert_ignores_a_scale_factor_where_eager_torch_does():
    """torch.compile decomposes resizing before a back end sees it, and then applies the factor."""
    line, image = torch.randn(1, 1, 6), torch.randn(1, 2, 6, 5)
    modes = "nearest", "nearest-exact", "bilinear", "bicubic"
    cases = [
        *(Call(F.interpolate, image, None, (1.15, 2.15), mode) for mode in modes),
        *(Call(F.interpolate, line, None, 1.15, mode) for mode in (*modes[:2], "linear")),
        *(Call(F.interpolate, image, None, (1.15, 2.15), m, antialias=True) for m in modes[2:]),
    ]
    check(cases, "convert")


@on_both_routes
@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x // (x - 1), ValueError),
        pytest.param(lambda x: x.index_select(0, -x), IndexError, marks=exhaustive),
        pytest.param(lambda x: x[x + 1], IndexError, marks=exhaustive),
    ],
)
def test_what_torch_refuses_is_an_error(function, error, route):
    call = Call(function, torch.arange(3))
    with pytest.raises((RuntimeError, IndexError)):
        eager([call])
    with pytest.raises(error):
        ROUTES[route]([call], [[None]], "llvm")


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LSTM(3, 4, batch_first=True, bidirectional=True),
        pytest.param(lambda: torch.nn.LSTM(3, 4, 2, proj_size=2), marks=exhaustive),
        pytest.param(lambda: torch.nn.LSTM(3, 4, bias=False, proj_size=2), marks=exhaustive),
        pytest.param(lambda: torch.nn.GRU(3, 4, 2, bidirectional=True), marks=exhaustive),
        pytest.param(lambda: torch.nn.GRU(3, 4, 2, False, dropout=0.5).eval(), marks=exhaustive),
        pytest.param(lambda: torch.nn.RNN(3, 4, 2, "relu", bidirectional=True), marks=exhaustive),
        pytest.param(lambda: torch.nn.RNN(3, 4, bias=False, batch_first=True), marks=exhaustive),
    ],
)
def test_recurrent_layers(make):
    model = make()
    shapes = {n: (n, 4, 3) if model.batch_first else (4, n, 3) for n in (2, 5, "batch")}
    converted, x = (
        convert(model, torch.randn(shapes[2])),
        sym.Variable("x", shapes["batch"], "float32"),
    )
    outputs = torch.utils._pytree.tree_leaves(converted(x))
    weights = [*converted.named_parameters().values()]
    gradients = sg.grad(sum(sym.sum(y * y) for y in outputs), weights)
    function = sg.compile([*outputs, *gradients], target="numpy")
    for x in torch.randn(shapes[2]), torch.randn(shapes[5]):
        theirs = torch.utils._pytree.tree_leaves(model(x))
        theirs += torch.autograd.grad(sum(y.square().sum() for y in theirs), [*model.parameters()])
        torch.testing.assert_close([*map(torch.tensor, function(x=x.numpy()))], theirs)


class Shaping(torch.nn.Module):
    """Operators whose arguments or results follow from the lengths of some images."""

    def forward(self, x):
        batch, _, height, width = x.shape
        resized = F.interpolate(x, scale_factor=1.5, mode="bilinear")
        return [
            resized.flatten(2),
            F.interpolate(x, (height + 3, 5)),
            F.pad(x, (0, -width % 4, 1, -1)),
            F.pad(x, (width - height - 3, 0), value=2),
            F.pad(x, (2, 1, 0, 1), "reflect"),
            F.max_pool2d(x, 3, 2, ceil_mode=True).flatten(1),
            F.adaptive_avg_pool2d(x, (2, 3)),
            F.group_norm(x, 1),
            x[..., : width // 2].flip(-1) * width**-0.5,
            x[..., :5, -6:].reshape(batch, -1) / height,
            x.roll(width // 2, -1).tril(1),
            x.unfold(-1, 3, 2),
            x.sort(descending=True).values.cumsum(2)[:, :, height - 2],
            x.median(2).values + torch.arange(1, width + 1),
            x.var((0, 2)) * torch.full((width,), batch),
            F.pdist(x[0, 0]),
        ]


@exhaustive
@on_both_routes
def test_open_lengths(route, left_to_torch):
    model, shapes = Shaping(), [(3, 2, 7, 9), (4, 2, 10, 15)]
    if route == "convert":
        x = sym.Variable("x", ("batch", 2, "height", "width"), "float32")
        ys = convert(model, torch.randn(shapes[0]))(x)
        gs = [sym.Variable(f"g{at}", dtype="float32") for at in range(len(ys))]
        gradient = sg.grad(sum(sym.sum(y * g) for y, g in zip(ys, gs, strict=True)), x)
        function = sg.compile([*ys, gradient], [x, *gs], target="numpy")
    else:
        compiled = torch.compile(model, backend="symgrad", fullgraph=True)
    for shape in shapes:
        call = Call(model, randn(*shape))
        expected = eager([call])
        if route == "convert":
            arrays = (x.detach().numpy() for x in (*call.tensors, *expected.cotangents[0]))
            run = Run([[*map(torch.tensor, function(*arrays))]])
        else:
            torch._dynamo.maybe_mark_dynamic(x := call.tensors[0], [0, 2, 3])
            run = Run([[*(ys := compiled(x)), *torch.autograd.grad(ys, x, expected.cotangents[0])]])
        assert_match([call], run, expected)
    assert not left_to_torch(), left_to_torch()
