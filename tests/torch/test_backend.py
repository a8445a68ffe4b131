"""`torch.compile(..., backend="symgrad")` against eager torch."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import symgrad as sg
from symgrad.torch import calls
from symgrad.torch.aten import TABLE, Rule, Unsupported
from symgrad.torch.tensors import as_array, as_tensor

slow = pytest.mark.exhaustive


def compiled(function, **options):
    return torch.compile(function, backend="symgrad", **options)


@pytest.fixture
def segments(monkeypatch):
    """The functions that have been compiled."""
    made = []
    monkeypatch.setattr(
        calls, "compile", lambda *a, **k: made.append(sg.compile(*a, **k)) or made[-1]
    )
    return made


def results_and_gradients(function, arguments):
    is_float = [isinstance(x, torch.Tensor) and x.is_floating_point() for x in arguments]
    given = [
        x.detach().requires_grad_() if f else x for x, f in zip(arguments, is_float, strict=True)
    ]
    results = function(*given)
    results = results if isinstance(results, tuple) else (results,)
    sum(y.double().sin().sum() for y in results if y.requires_grad).backward()
    return results, [x.grad for x, f in zip(given, is_float, strict=True) if f]


def check(function, *calls, strides=False, **options):
    ours = compiled(function, **options)
    for arguments in calls:
        found, expected = (results_and_gradients(f, arguments) for f in (ours, function))
        assert_close(found, expected, check_stride=strides)


def test_importing_symgrad_leaves_torch_alone():
    script = "import sys, symgrad; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_training_loop_works_unchanged(left_to_torch):
    layers = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
    model = nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 5))
    twin, x, y = copy.deepcopy(model), torch.randn(8, 3, 6, 6), torch.randint(5, (8,))
    for module, run in (model, model), (twin, compiled(twin)):
        optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
        for _ in range(3):
            optimizer.zero_grad()
            F.cross_entropy(run(x), y).backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimizer.step()
    assert_close(twin.state_dict(), model.state_dict())
    with torch.no_grad():
        assert_close(run.eval()(x), model.eval()(x))
    assert left_to_torch() == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool, torch.complex64])
def test_memory_is_shared_both_ways(dtype):
    tensor = torch.ones(3, 4, dtype=dtype).T
    array = as_array(tensor)
    assert array.ctypes.data == tensor.data_ptr() and array.T.flags.c_contiguous
    back = as_tensor(own := np.array(array))
    assert back.data_ptr() == own.ctypes.data and not back._is_view()
    assert_close(back, tensor, check_stride=True)
    assert tensor.untyped_storage().resizable()


def test_dense_arguments_of_any_order_are_not_copied(monkeypatch):
    seen = []

    def spying(function):
        return lambda *arrays: seen.extend(arrays) or function(*arrays)

    monkeypatch.setattr(calls, "with_recycled_outputs", spying)
    x = torch.randn(2, 3, 4).permute(2, 0, 1)
    compiled(torch.sin)(x)
    assert [array.ctypes.data for array in seen] == [x.data_ptr()]


def test_strides_are_torch_s():
    images = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    strided = torch.randn(6, 8)[1::2, 2:], torch.randn(5, 1).expand(5, 4)

    def function(x, w, gaps, repeats):
        return F.conv2d(x, w).relu(), x.mT * 2, (gaps * 2).T, repeats.exp(), (x + 1)[:, 1]

    check(function, (images, torch.randn(4, 3, 2, 2), *strided), strides=True)


def test_views_alias_and_writes_reach_the_caller():
    def function(x, counter):
        counter += 1
        x[0].mul_(2)
        y = x.exp()
        return x[1:], y, y.T

    x, counter = torch.ones(2, 3), torch.zeros((), dtype=torch.int64)
    tail, y, transposed = compiled(function)(x, counter)
    tail += 4
    y[0, 1] = -1
    assert (x.tolist(), counter.item(), transposed[1, 0]) == ([[2] * 3, [5] * 3], 1, -1)


def test_a_result_may_be_written_before_backward():
    x = torch.randn(3, 2, requires_grad=True)
    compiled(lambda x: x.T * 3)(x).mul_(2).sum().backward()
    assert_close(x.grad, torch.full_like(x, 6))


def test_dynamic_shapes_share_one_function(segments, left_to_torch):
    def function(x, w):
        batch, length, _ = x.shape
        h = (x.reshape(batch * length, -1) @ w).reshape(batch, length, 2, -1)
        return h[:, 1:].softmax(1) / length, h.mean((0, 1)) * torch.arange(length).sum()

    w, shapes = torch.randn(6, 8).double(), [(3, 5, 6), (4, 9, 6), (7, 20, 6)]
    check(function, *((torch.randn(shape).double(), w) for shape in shapes), dynamic=True)
    assert len(segments) == 2 and left_to_torch() == []


def test_numbers_that_change_between_calls():
    def function(x, shift, start, scale):
        return (x + shift) * scale, x[start : start + 2] * 2

    x = torch.randn(9)
    check(function, *((x, *numbers) for numbers in [(2, 2, 0.5), (3, 4, 1.5), (-4, 5, -2.0)]))


def test_random_numbers_follow_torch_s_seed(left_to_torch):
    drop, x = compiled(lambda x: (F.dropout(x, 0.25), F.dropout(x, 0.25))), torch.ones(4000)
    x.requires_grad_()
    state = np.random.get_state()[1].copy()
    torch.manual_seed(1)
    (first, sibling), (second, _) = drop(x), drop(x)
    torch.manual_seed(1)
    assert_close(drop(x)[0], first)
    assert not torch.equal(first, second) and not torch.equal(first, sibling)
    assert abs((first == 0).float().mean() - 0.25) < 0.03
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)
    assert (np.random.get_state()[1] == state).all() and left_to_torch() == []


def test_torch_may_draw_the_random_numbers():
    def noisy(x):
        return F.dropout(x.sin(), 0.5) + torch.randn_like(x)

    x, ours = torch.randn(50), compiled(noisy, options={"fallback_random": True})
    assert_close(*(torch.manual_seed(3) and f(x) for f in (ours, noisy)))
    with pytest.raises(Exception, match="no option 'fast'"):
        compiled(torch.cos, options={"fast": True})(x)


@torch.library.custom_op("tests::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_fake(torch.empty_like)
cube.register_autograd(
    lambda ctx, g: 3 * g * ctx.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=slow)])
def test_what_we_lack_runs_in_torch_and_is_logged(dynamic, left_to_torch):
    def function(x):
        y = x.tanh().T
        return cube(y[1:]).sum(0) + y.sum(0), torch.special.bessel_j0(y.detach()) + y

    check(function, (torch.randn(4, 5),), (torch.randn(6, 7),), dynamic=dynamic)
    assert {*left_to_torch()} == {"tests.cube.default", "aten.special_bessel_j0.default"}


def test_other_devices_are_left_to_torch(left_to_torch):
    assert compiled(lambda x: x.sin() + 1)(torch.ones(3, device="meta")).is_meta
    assert "aten.sin.default on meta" in left_to_torch()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, g):
        return -2 * g


def test_autograd_keeps_its_meaning():
    def function(x):
        with torch.no_grad():
            scale = x.abs().max()
        return Reversed.apply(x.exp()) / scale + x * x.detach()

    check(function, (torch.randn(5),))


@slow
def test_checkpointed_dropout_is_drawn_again_alike():
    def function(x):
        return torch.utils.checkpoint.checkpoint(
            lambda x: F.dropout(x, 0.5) * x, x, use_reentrant=False
        )

    x = torch.ones(100, requires_grad=True)
    (y := compiled(function)(x)).sum().backward()
    assert_close(x.grad, 2 * y.detach())


@slow
def test_lengths_that_depend_on_data():
    def function(x):
        kept = x[x > 0]
        return kept.exp() / kept.shape[0] * x.argmax().item()

    check(function, (torch.randn(9),), (torch.randn(9),), fullgraph=True)
    torch.compiler.reset()
    check(function, (torch.randn(9),), (torch.randn(9),))


def test_an_index_out_of_range_raises():
    lookup = compiled(nn.Embedding(4, 2))
    for index in 4, -1:
        with pytest.raises(IndexError, match="out of range"):
            lookup(torch.tensor([0, index]))


@slow
def test_autocast():
    model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))
    x = torch.randn(5, 8)
    with torch.autocast("cpu"):
        found, expected = (results_and_gradients(f, [x]) for f in (compiled(model), model))
    assert_close(found, expected, rtol=0.03, atol=0.01)  # of bfloat16


def test_two_forward_calls_before_their_backward():
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    a, b = torch.randn(2, 5, 3)
    gradients = (
        torch.autograd.grad((f(a) * f(b)).sum(), [*model.parameters()])
        for f in (compiled(model), model)
    )
    assert_close(*gradients)


def test_the_graph_can_be_retained_at_any_time():
    function, x = compiled(lambda x: (x @ x).tanh() @ x), torch.randn(3, 3, requires_grad=True)
    (expected,) = torch.autograd.grad(function(x).sum(), x)
    (y := function(x).sum()).backward(retain_graph=True)
    y.backward()
    assert_close(x.grad, 2 * expected)


@slow
def test_a_write_in_backward_comes_after_the_reads():
    class Remembering(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale):
            ctx.save_for_backward(scale)
            return x.sin()

        @staticmethod
        def backward(ctx, g):
            (scale,) = ctx.saved_tensors
            scaled = g * scale
            scale.copy_(torch.special.bessel_j0(g.detach()).detach())
            return scaled, None

    x, scale = torch.ones(3, requires_grad=True), torch.full((3,), 5.0)
    compiled(lambda x, scale: Remembering.apply(x, scale))(x, scale).sum().backward()
    assert x.grad.tolist() == [5] * 3
    assert_close(scale, torch.special.bessel_j0(torch.ones(3)))


@slow
def test_a_backward_operator_that_falls_back_keeps_its_arguments(monkeypatch, left_to_torch):
    op = torch.ops.aten.max_pool2d_with_indices_backward.default

    def refusing(g, x, size, stride, padding, dilation, ceil_mode, _indices):
        raise Unsupported

    monkeypatch.setitem(TABLE, op, Rule(refusing))
    images, filters = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3)
    check(lambda x, w: F.max_pool2d(F.conv2d(x, w).tanh(), 2), (images, filters))
    assert left_to_torch() == [str(op)]
