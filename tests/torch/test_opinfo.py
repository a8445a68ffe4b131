"""torch's own OpInfo samples in float32, in value and gradient, through both routes.

`OPINFO_SAMPLES=2000` runs every sample. By default a random share stands for the largest sets.
"""

import os
import random
import re
import warnings
from pathlib import Path

import pytest
import torch
from torch.testing._internal import common_methods_invocations as opinfo
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.opinfo.core import DecorateInfo

from symgrad.torch.aten import TABLE
from tests.torch.routes import ROUTES, Call, check, dispatched, eager

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # torch's, about odd samples
on_both_routes = pytest.mark.parametrize("route", ROUTES)
aten = torch.ops.aten

LIMIT = int(os.environ.get("OPINFO_SAMPLES", 40))
OPINFOS = {op.full_name.removeprefix("nn.functional."): op for op in opinfo.op_db}
OPINFOS |= {op.full_name: op for op in opinfo.op_db}  # the method `unfold` keeps its name
PAGE = Path(__file__).parents[2] / "docs" / "pytorch-operators.md"

NAMESAKES = """
    abs acos acosh addmm amax amin argmax argmin as_strided asin asinh atan atan2 atanh avg_pool3d
    bitwise_not bmm cat ceil clone constant_pad_nd cos cosh cumsum diagonal elu empty_strided erf
    exp expand expm1 flip floor full full_like gather gelu grid_sampler_2d hardtanh index_put
    index_select isinf isnan leaky_relu log log10 log1p log2 logical_and logical_not logical_or
    logical_xor masked_scatter maximum minimum mm neg nonzero permute reciprocal relu repeat resize_
    round rsqrt scalar_tensor scatter_add select_scatter sigmoid sign sin sinh slice_scatter
    split_with_sizes sqrt tan tanh topk trunc unsqueeze view adaptive_avg_pool1d
"""
ON_TWO_TENSORS = "add sub mul eq ge gt le lt ne fmod remainder bitwise_and bitwise_or bitwise_xor"
CORE = {
    **{name: name for name in NAMESAKES.split()},
    **{name: f"{name}.Tensor" for name in ON_TWO_TENSORS.split()},
    **{
        f"scatter_reduce.{x}": "scatter_reduce.two" for x in ("sum", "prod", "mean", "amax", "amin")
    },
    **{
        f"conv{kind}{rank}d": "convolution convolution_backward"
        for kind in ("", "_transpose")
        for rank in (1, 2, 3)
    },
    "__getitem__": "index.Tensor",
    "__rpow__": "pow.Tensor_Tensor",
    "_native_batch_norm_legit": "_native_batch_norm_legit _native_batch_norm_legit.no_stats",
    "adaptive_avg_pool2d": "_adaptive_avg_pool2d _adaptive_avg_pool2d_backward",
    "adaptive_avg_pool3d": "_adaptive_avg_pool3d",
    "any": "any any.dim any.dims",
    "arange": "arange.start_step",
    "avg_pool1d": "avg_pool1d",
    "avg_pool2d": "avg_pool2d avg_pool2d_backward",
    "batch_norm": "_native_batch_norm_legit_no_training",
    "cdist": "_cdist_forward",
    "clamp": "clamp.Tensor",
    "div.floor_rounding": "div.Tensor_mode",
    "div.no_rounding_mode": "div.Tensor",
    "div.trunc_rounding": "div.Tensor_mode",
    "embedding": "embedding embedding_dense_backward",
    "embedding_bag": "_embedding_bag",
    "empty": "empty.memory_format",
    "fft.irfftn": "_fft_c2r",
    "fft.rfftn": "_fft_r2c",
    "fill": "fill.Scalar",
    "group_norm": "native_group_norm_backward",
    "alias_copy": "alias",
    "interpolate.bilinear": "upsample_bilinear2d.vec",
    "interpolate.nearest": "upsample_nearest2d.vec",
    "log_softmax": "_log_softmax",
    "max.reduction_with_dim": "max.dim",
    "max_pool2d": "max_pool2d_with_indices max_pool2d_with_indices_backward",
    "max_pool3d": "max_pool3d_with_indices",
    "mean": "mean mean.dim",
    "min.reduction_with_dim": "min.dim",
    "native_group_norm": "native_group_norm",
    "native_layer_norm": "native_layer_norm native_layer_norm_backward",
    "nn.functional.unfold": "col2im",
    "pad.reflect": "reflection_pad1d reflection_pad2d reflection_pad3d",
    "pad.replicate": "replication_pad2d replication_pad3d",
    "pdist": "_pdist_forward",
    "pow": "pow.Tensor_Tensor",
    "prod": "prod prod.dim_int",
    "scatter": "scatter.src scatter.value",
    "select": "select.int",
    "slice": "slice.Tensor",
    "softmax": "_softmax",
    "sort": "sort",
    "squeeze": "squeeze.dim",
    "squeeze.multiple": "squeeze.dims",
    "sum": "sum.dim_IntList",
    "to": "_to_copy",
    "var": "var.correction",
    "where": "where.self",
}
"""For each OpInfo, the Core overloads that its samples must reach."""

ADAPTED = {
    **{f"{name}.Scalar": name for name in ON_TWO_TENSORS.split()},
    "div.Scalar": "div.no_rounding_mode",
    "div.Scalar_mode": "div.floor_rounding",
    "pow.Scalar": "pow",
    "pow.Tensor_Scalar": "pow",
    "clamp": "clamp",
    "copy": "mul",
    "atan2.out": "atan2",
    "var.dim": "var",
}
"""Overloads that no OpInfo calls, and the OpInfo whose tensors they are called on."""
RANDOM = "native_dropout rand randn randperm"
SIZES = "sym_is_contiguous sym_numel sym_size.int sym_storage_offset sym_stride.int"

BEYOND_CORE = """
    _upsample_bilinear2d_aa adaptive_max_pool2d addmv bilinear binary_cross_entropy
    binary_cross_entropy_with_logits bitwise_left_shift bucketize copysign cosine_similarity
    cross_entropy cummax cumprod diagonal_scatter dist einsum exp2 fft.fft2 fmax glu grid_sampler_3d
    hardswish histc hypot i0 index_add index_copy index_reduce.amax instance_norm interpolate.area
    interpolate.bicubic interpolate.linear interpolate.nearest-exact interpolate.trilinear kl_div
    kthvalue linalg.solve_triangular linalg.vector_norm logcumsumexp logsumexp masked_select
    matrix_exp max_unpool2d.grad median pad.circular pad.replicate_negative pixel_shuffle polar
    polygamma.polygamma_n_1 prelu repeat_interleave rms_norm roll round.decimals_3
    scaled_dot_product_attention searchsorted sgn special.erfcx special.i1e special.ndtri std stft
    take tril_indices unfold xlogy
"""
CONVERT_ONLY = """
    index_fill linalg.cholesky linalg.det linalg.eigvalsh linalg.inv linalg.slogdet linalg.solve
    linalg.svdvals put
"""
DYNAMIC = """
    add amax as_strided avg_pool2d batch_norm cat cdist constant_pad_nd conv1d conv_transpose1d
    cross_entropy cummax diagonal embedding_bag expand gather index_put index_select
    linalg.vector_norm masked_scatter max_pool2d native_layer_norm repeat scatter_reduce.amax select
    slice slice_scatter split_with_sizes squeeze topk
"""
FIXING_A_LENGTH = "as_strided conv1d expand native_layer_norm split_with_sizes"
"""Their samples' arguments hold for one size, so `convert` refuses a name for it."""

KEPT = {
    "_upsample_bilinear2d_aa": lambda s: not s.kwargs["align_corners"],  # see the page
    "embedding_bag": lambda s: not (s.kwargs.get("sparse") or s.kwargs.get("scale_grad_by_freq")),
    "masked_select": lambda s: s.args[0].numel() <= s.input.numel(),  # or torch's trace is wrong
    "scaled_dot_product_attention": lambda s: not s.kwargs.get("dropout_p"),  # random
}
"""Which samples are run, where not all can be."""


def overloads(names):
    parts = (name.partition(".") for name in names.split())
    return {getattr(getattr(aten, packet), kind or "default") for packet, _, kind in parts}


def samples(name, limit):
    """In int64 for an operator that takes no floats."""
    op = OPINFOS[name]
    is_float = torch.float32 in op.supported_dtypes("cpu")
    dtype, needs_gradient = (
        torch.float32 if is_float else torch.int64,
        is_float and op.supports_autograd,
    )
    found = [*filter(KEPT.get(name), op.sample_inputs_func(op, "cpu", dtype, needs_gradient))]
    return random.Random(0).sample(found, min(limit, len(found)))


def cases(name, limit):
    function = OPINFOS[name].get_op()
    if name.startswith("empty"):  # only the shape and the dtype are defined
        function = lambda *args, empty=function, **kwargs: empty(*args, **kwargs).isnan() & False  # noqa: E731
    return [Call(function, s.input, *s.args, **s.kwargs) for s in samples(name, limit)]


def tolerances(name):
    """Those that torch allows itself for this operator on a CPU, if they exceed its defaults."""
    rtol, atol = 1.3e-6, 1e-5
    for entry in OPINFOS[name].decorators:
        is_listed = isinstance(entry, DecorateInfo)
        if is_listed and entry.device_type not in (None, "cpu"):
            continue
        for decorator in entry.decorators if is_listed else [entry]:
            if isinstance(decorator, toleranceOverride) and (own := decorator.d.get(torch.float32)):
                rtol, atol = max(rtol, own.rtol), max(atol, own.atol)
            elif isinstance(decorator, precisionOverride):
                atol = max(atol, decorator.d.get(torch.float32, 0))
    return {} if (rtol, atol) == (1.3e-6, 1e-5) else {"rtol": rtol, "atol": atol}


@pytest.fixture(autouse=True)
def _no_reseeding(monkeypatch):
    """OpInfos of operators that may be random set torch's seed, which cannot be traced."""
    monkeypatch.setattr(opinfo, "wrapper_set_seed", lambda f, *args, **kwargs: f(*args, **kwargs))


def assert_reached(wanted, calls, translated):
    """The table must have translated what it has. torch rewrites the rest before we see it."""
    assert not (missed := (wanted & TABLE.keys()) - translated), missed
    if rest := wanted - TABLE.keys():
        assert not (missed := rest - dispatched(calls)), missed


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CORE)
def test_core(name, record_property):
    calls = cases(name, LIMIT)
    graphs = [calls[at : at + 40] for at in range(0, len(calls), 40)]
    runs = [check(each, route, **tolerances(name)) for each in graphs for route in ROUTES]
    assert_reached(overloads(CORE[name]), calls, {x for run in runs for x in run.operators})
    record_property("samples", len(calls))


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", [*CORE][::2])
def test_core_in_native_code(name, record_property):
    calls = cases(name, 2)
    check(calls, [*ROUTES][len(name) % 2], "llvm", **tolerances(name))
    record_property("samples", len(calls))


def adapted(overload):
    (op,), calls = overloads(overload), []
    for sample in samples(ADAPTED[overload], 4):
        x, number = sample.input, 2.5 if sample.input.is_floating_point() else 6
        if overload == "copy":
            calls.append(Call(lambda y, x: y.clone().copy_(x), torch.zeros(2, *x.shape), x))
        elif overload == "atan2.out":
            x = x.detach()
            calls.append(Call(lambda x: op(x, 1 - x, out=torch.empty_like(x)), x))
        elif overload == "var.dim":
            calls += [Call(op, x, [-1], unbiased) for unbiased in (True, False)]
        else:
            operands = (number, x) if overload == "pow.Scalar" else (x, number)
            calls.append(Call(op, *operands, **sample.kwargs if "div" in overload else {}))
    return calls


@pytest.mark.exhaustive
def test_other_overloads(record_property):
    calls = [call for overload in ADAPTED for call in adapted(overload)]
    runs = [check(calls, route) for route in ROUTES]
    assert_reached(overloads(" ".join(ADAPTED)), calls, {x for run in runs for x in run.operators})
    record_property("samples", len(calls))


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", (BEYOND_CORE + CONVERT_ONLY).split())
def test_beyond_core(name, record_property):
    calls = cases(name, LIMIT // 10)
    for route in ["convert"] if name in CONVERT_ONLY.split() else ROUTES:
        check(calls, route, **tolerances(name))
    record_property("samples", len(calls))


@pytest.mark.sampled(15)
@pytest.mark.parametrize("name", DYNAMIC.split())
def test_dynamic_shapes(name, record_property):
    calls = cases(name, 2)
    for route in ["back end"] if name in FIXING_A_LENGTH.split() else ROUTES:
        check(calls, route, dynamic=True, **tolerances(name))
    record_property("samples", len(calls))


@on_both_routes
def test_sizes_and_strides(route):
    def measured(x):
        y = (x * 2).t()[1:]
        numbers = [aten.sym_size.int(y, 0), aten.sym_numel(y), aten.sym_stride.int(y, 1)]
        numbers += [aten.sym_storage_offset(y), 2 if aten.sym_is_contiguous(y) else 3]
        return [x * n for n in numbers]

    check([Call(measured, torch.randn(4, 5))], route, dynamic=True)


@on_both_routes
def test_random_operators(route):
    """Each draws 4096 numbers, whose mean and spread must be torch's to within five errors."""

    def draws(x):
        n = len(x)
        return [
            *(torch.randperm(n), *torch.native_dropout(x, 0.3, True)),
            *(torch.rand(n), torch.randn(n), torch.rand_like(x), torch.randn_like(x.double())),
            *(torch.randint(7, (n,)), torch.randint(-3, 9, (n,)), torch.randint_like(x, 2, 5)),
            *(torch.bernoulli(x / 4), x.clone().bernoulli_(0.2), x.clone().bernoulli_(x / 3)),
            *(x.clone().uniform_(2, 5), x.clone().normal_(1, 2), torch.normal(x, x * 3)),
            *(x.clone().exponential_(2), torch.multinomial(x[:4].cumsum(0), n, True)),
        ]

    call = Call(draws, torch.ones(4096))
    expected = eager([call])
    run = ROUTES[route]([call], expected.cotangents, "llvm")
    assert not run.left_to_torch, run.left_to_torch
    assert overloads(RANDOM) <= run.operators
    order, dropped, mask = run.results[0][:3]
    assert torch.equal(order.sort().values, torch.arange(4096)) and order.diff().min() < 0
    torch.testing.assert_close(dropped, mask / 0.7)
    for at, (ours, theirs) in enumerate(zip(run.results[0], expected.results[0], strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), at
        ours, theirs = ours.double(), theirs.double()
        for power in 1, 2:
            own, wanted = ((y - theirs.mean()) ** power for y in (ours, theirs))
            assert abs(own.mean() - wanted.mean()) <= 5 * wanted.std() * (2 / 4096) ** 0.5, at
        if theirs.unique().numel() < 20:
            torch.testing.assert_close(ours.unique(), theirs.unique(), rtol=1e-6, atol=0)
        elif theirs.min() >= 0:
            assert ours.min() >= theirs.min().floor(), at


@pytest.mark.exhaustive
@pytest.mark.parametrize("option", ["sparse", "scale_grad_by_freq"])
def test_arguments_that_are_left_to_torch(option):
    indices, weight = torch.tensor([[0, 2], [2, 3]]), torch.randn(4, 3, requires_grad=True)
    call = Call(torch.nn.functional.embedding_bag, indices, weight, **{option: True})
    expected = eager([call])
    run = ROUTES["back end"]([call], expected.cotangents, "numpy")
    torch.testing.assert_close(run.results, expected.results)
    assert run.left_to_torch


@pytest.mark.exhaustive
def test_item_is_left_to_torch_by_the_back_end_alone():
    call = Call(lambda x: x * x.max().item(), torch.arange(3))
    check([call], "convert")
    run = ROUTES["back end"]([call], [[None]], "numpy")
    torch.testing.assert_close(run.results, eager([call]).results)
    assert run.left_to_torch == ["aten._local_scalar_dense.default"]


def test_every_core_operator_is_checked_or_listed():
    names = (x[6:] for x in torch._C._dispatch_get_all_op_names() if x.startswith("aten::"))
    with warnings.catch_warnings(action="ignore"):
        known = (name for name in names if hasattr(aten, name.partition(".")[0]))
        core = {op for op in overloads(" ".join(known)) if torch.Tag.core in op.tags}
    section = PAGE.read_text().split("## Core operators that are left to torch")[1].split("##")[0]
    listed = overloads(" ".join(re.findall(r"^\| `(\S+)`", section, re.MULTILINE)))
    checked = overloads(" ".join([*CORE.values(), *ADAPTED, RANDOM, SIZES]))
    assert core == checked | listed, core ^ (checked | listed)
    assert len(listed) <= 0.05 * len(core)
