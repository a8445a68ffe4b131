"""Runs functions of torch's tensors eagerly, through the back end and through `convert`.

Tracing costs far more than running, so many calls share one graph.
"""

import contextlib
import copy
import functools
import logging
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
import torch
from torch._dynamo.utils import same
from torch._export import utils as export_utils
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._comparison import default_tolerances
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

import symgrad as sg
from symgrad import sym
from symgrad.torch import backend, calls, convert
from symgrad.torch.tensors import DTYPES, as_array, as_tensor
from symgrad.torch.translation import Translation

# Each export would list all of torch's operators again, which takes longer than a small trace.
export_utils._collect_all_valid_cia_ops_for_namespace = functools.cache(
    export_utils._collect_all_valid_cia_ops_for_namespace
)


class Call:
    """`function(*args, **kwargs)`, as a function from its tensors to a list of real ones."""

    def __init__(self, function, /, *args, **kwargs):
        self._function = function
        self._leaves, self._structure = _pytree.tree_flatten((args, kwargs))
        self.tensors = [x for x in self._leaves if isinstance(x, torch.Tensor)]

    def __call__(self, *tensors):
        # `convert` traces as if every float required a gradient, which some operators refuse.
        pairs = zip(tensors, self.tensors, strict=True)
        given = (
            x.detach().clone() if x.requires_grad > own.requires_grad else x for x, own in pairs
        )
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self._leaves]
        args, kwargs = self._structure.unflatten(leaves)
        results = _pytree.tree_leaves(self._function(*args, **kwargs))
        results = [y for y in results if isinstance(y, torch.Tensor)]
        return [torch.view_as_real(y.resolve_conj()) if y.is_complex() else y for y in results]

    def __repr__(self):
        shown = (
            f"{DTYPES[x.dtype]}{[*x.shape]}" if isinstance(x, torch.Tensor) else x
            for x in self._leaves
        )
        name = getattr(self._function, "__name__", "")
        return f"{name}{self._structure.unflatten([*shown])}"

    def fresh_tensors(self, dtype=None):
        """Copies with the same strides, since a call may write to its arguments."""
        copies = [copy.deepcopy(x.detach()) for x in self.tensors]
        if dtype:
            copies = [x.to(dtype) if x.is_floating_point() else x for x in copies]
        return [
            x.requires_grad_(y.requires_grad) for x, y in zip(copies, self.tensors, strict=True)
        ]


@dataclass
class Run:
    """What a route gave for some calls."""

    results: list = field(default_factory=list)
    """For each call, its outputs and then the gradients of the tensors that require one."""
    operators: set = field(default_factory=set)
    """Those that torch dispatched, or that the table translated."""
    left_to_torch: list = field(default_factory=list)
    cotangents: list = field(default_factory=list)
    """For each call and output, one or `None`. An eager run chooses them for the others."""


def _cotangent(y):
    """Small whole numbers, which every dtype holds. A zero would hide a NaN from one side."""
    numbers = torch.randint(1, 8, y.shape, generator=torch.Generator().manual_seed(0))
    return ((numbers - 3.5) / 2).to(y.dtype) if y.requires_grad else None


def _gradients(outputs, cotangents, tensors):
    wanted = [x for x in tensors if x.requires_grad]
    pairs = [(y, g) for y, g in zip(outputs, cotangents, strict=True) if g is not None]
    if not pairs:
        return [torch.zeros_like(x) for x in wanted]
    ys, gs = zip(*pairs, strict=True)
    return [*torch.autograd.grad(ys, wanted, gs, materialize_grads=True)]


class _Dispatched(TorchDispatchMode):
    def __init__(self, operators):
        super().__init__()
        self._operators = operators

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self._operators.add(operator)
        return operator(*args, **kwargs or {})


def eager(cases, dtype=None):
    run = Run()
    for call in cases:
        tensors = call.fresh_tensors(dtype)
        outputs = call(*tensors)
        run.cotangents.append([*map(_cotangent, outputs)])
        run.results.append([*outputs, *_gradients(outputs, run.cotangents[-1], tensors)])
    return run


def dispatched(cases):
    """The operators that eager torch runs, forwards and backwards."""
    with _Dispatched(operators := set()):
        eager(cases)
    return operators


class _Together(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, *tensors):
        given = iter(tensors)
        return [y for call in self.cases for y in call(*(next(given) for _ in call.tensors))]


@contextlib.contextmanager
def _watched(run):
    def translate(self, node, original=Translation.translate):
        original(self, node)
        run.operators.add(node.target)

    def note(record):
        run.left_to_torch.append(record.args[0])

    log = logging.getLogger("symgrad.torch")
    level = log.level
    log.setLevel(logging.INFO)
    try:
        with (
            mock.patch.object(Translation, "translate", translate),
            mock.patch.object(log, "handle", note),
        ):
            yield
    finally:
        log.setLevel(level)


def _by_call(cases, cotangents, outputs, gradients):
    outputs, gradients = iter(outputs), iter(gradients)
    return [
        [next(outputs) for _ in own] + [next(gradients) for x in call.tensors if x.requires_grad]
        for call, own in zip(cases, cotangents, strict=True)
    ]


def through_back_end(cases, cotangents, target, dynamic=False):
    """Without Dynamo, which would only add its time: the graph is one node that AOT traces into."""
    run, tensors = Run(), [x for call in cases for x in call.fresh_tensors()]
    graph, together = torch.fx.Graph(), _Together(cases)
    inputs = [graph.placeholder(f"x{at}") for at in range(len(tensors))]
    graph.output(graph.call_function(lambda *xs: together.forward(*xs), (*inputs,)))
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    fakes = [mode.from_tensor(x, static_shapes=not dynamic) for x in tensors]
    on_target = functools.partial(sg.compile, target=target)
    with _watched(run), mock.patch.object(calls, "compile", on_target):
        with tracing(TracingContext(mode)):
            compiled = backend(torch.fx.GraphModule({}, graph), fakes)
        outputs = compiled(*tensors)
        gradients = _gradients(outputs, [g for own in cotangents for g in own], tensors)
    run.results = _by_call(cases, cotangents, outputs, gradients)
    return run


def through_convert(cases, cotangents, target, dynamic=False):
    run, tensors = Run(), [x for call in cases for x in call.fresh_tensors()]
    tensors = tensors or [torch.zeros(())]  # without a symbol, the model would be computed at once
    variables = [
        sym.Variable(f"x{at}", _dims(x, dynamic), DTYPES[x.dtype]) for at, x in enumerate(tensors)
    ]
    with _watched(run):
        outputs = convert(_Together(cases), *tensors)(*variables)
    pairs = zip(outputs, (g for own in cotangents for g in own), strict=True)
    terms = [
        sym.sum(sym.cast(y, "float64") * g.double().numpy()) for y, g in pairs if g is not None
    ]
    wanted = [v for v, x in zip(variables, tensors, strict=True) if x.requires_grad]
    terms += [sym.sum(sym.cast(sym.block_grad(x), "float64")) for x in wanted]
    gradients = sg.grad(sym.elemwise_sum(*terms), wanted) if wanted else []
    function = sg.compile([*outputs, *gradients], variables, target=target)
    results = [as_tensor(np.array(y)) for y in function(*map(as_array, tensors))]
    run.results = _by_call(cases, cotangents, results, results[len(outputs) :])
    return run


def _dims(x, dynamic):
    """Equal lengths share a name, as they do in torch's dynamic shapes."""
    return (*(f"n{n}" if dynamic and n > 1 else n for n in x.shape),)


ROUTES = {"back end": through_back_end, "convert": through_convert}


def _mismatch(ours, theirs, exact, tolerances):
    """`exact()` gives the result in float64. An ill-conditioned one is judged as Dynamo would."""
    try:
        torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerances)
    except AssertionError as error:
        is_rounded = ours.is_floating_point() and theirs.isfinite().all()
        if not is_rounded or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return error
        rtol, _ = default_tolerances(theirs)
        if not same(theirs, ours, exact(), tol=rtol, log_error=lambda *_: None):
            return error
    return None


def assert_match(cases, run, expected, **tolerances):
    """By torch's default tolerances, unless `rtol` and `atol` are given."""
    problems = []
    for call, ours, theirs in zip(cases, run.results, expected.results, strict=True):
        in_float64 = functools.cache(lambda call=call: eager([call], torch.float64).results[0])
        for at, pair in enumerate(zip(ours, theirs, strict=True)):
            if error := _mismatch(*pair, lambda at=at, f=in_float64: f()[at], tolerances):
                values = f"\nours {pair[0]}\ntorch {pair[1]}" if pair[1].numel() <= 100 else ""
                problems.append(f"result {at} of {call}: {error}{values}")
    assert not problems, f"{len(problems)} results differ\n" + "\n".join(problems[:20])


def check(cases, route, target="numpy", dynamic=False, **tolerances):
    """Holds a route to eager torch's values and gradients, and gives its `Run`."""
    expected = eager(cases)
    run = ROUTES[route](cases, expected.cotangents, target, dynamic)
    assert_match(cases, run, expected, **tolerances)
    assert not run.left_to_torch, run.left_to_torch
    return run
