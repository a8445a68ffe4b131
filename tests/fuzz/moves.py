"""The ways in which a program grows. A move takes a writer and a tensor, and gives new tensors."""

import functools
import math
import random
import re

import numpy as np

import symgrad as sg
from symgrad.ir.dtypes import DType
from tests.fuzz import banded, complex_numbers, special_functions, templates, writes
from tests.fuzz.programs import Program
from tests.fuzz.writer import DEEPEST, Unfit, Writer, require
from tests.operators.cases import COMPLEX, Case, Input, families

LONGEST = 2000
_WRITING = 0.42  # the share of programs that are mostly writes
_NEEDING_MORE = {"collectives", "stateful", "quantised"}  # an MPI job, or state for their inputs


def is_for_writes(seed):
    return random.Random(f"{seed} kind").random() < _WRITING


def write_program(seed, longest=LONGEST):
    w = Writer(seed, longest)
    if is_for_writes(seed):
        w.moves, count = _WRITING_MOVES, w.one_of(1, 1, 2, 2, 3, 4)
        w.pool.append(w.leaf(*writes.array(w)))
    else:
        w.moves, count = _MOVES, w.one_of(2, 2, 3, 3, 4, 4, 5, 6, 7, 9)
        w.pool.append(w.leaf(w.shape(w.one_of(0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4)), w.dtype()))
    for step in range(count):
        w.random.seed(f"{seed} {step}")  # so that shorter lengths change as few moves as possible
        _advance(w)
    w.random.seed(f"{seed} end")
    outputs, updates = [w.pool[-1], *(x for x in w.pool if w.chance(0.15)), *w.outputs], w.updates
    if w.is_smooth:
        outputs.insert(0, _loss(w, w.cast(w.pool[-1], "float64")))
    if w.chance(0.5 if w.is_smooth else 0.25) and (found := _attempt(_gradients, w, outputs[0])):
        for x, gradient in found.items():
            if x in w.parameters and w.chance(0.7):
                updates[x] = w.value(f"{x} - 0.125 * {gradient}")
            else:
                outputs.append(gradient)
    for parameter in w.parameters:
        if parameter not in updates and w.chance(0.3):
            alike = [x for x in (*w.pool, *w.parameters) if x.shape == parameter.shape]
            updates[parameter] = w.cast(w.one_of(*alike), parameter.dtype)
    results = (*outputs,), (*updates.items(),)
    return Program((*w.statements,), *results, w.is_smooth, (*w.optimizers,)).reduced()


def _attempt(move, w, x):
    try:
        return move(w, x)
    except (Unfit, sg.GraphError):
        return None


def _advance(w):
    """Makes one move that fits, and gives the last tensor of the pool."""
    while not (made := _attempt(w.one_of(*w.moves), w, w.pick())):
        pass
    w.pool += w.random.sample(made, len(made))
    return w.pool[-1]


def _loss(w, x):
    return w.value(f"sym.sum({x} * {w.leaf(x.shape, x.dtype, 'plain', 'argument')})")


def _some_float_inputs(w, y):
    require(y.is_float)
    used = set(w.symbol(y).list_input_names())
    declared = [x for each in w.statements if each.is_declaration for x in each.targets]
    xs = [x for x in declared if x.name in used and x.is_float]
    require(xs)
    return w.random.sample(xs, min(len(xs), w.one_of(1, 1, 2, 3)))


def _gradients(w, y):
    xs = _some_float_inputs(w, y)
    loss = _loss(w, y) if y.shape else y
    return dict(zip(xs, w.values(f"sg.grad({loss}, {xs}, allow_unused=True)"), strict=True))


def _gradient(w, y):
    """Later moves may use it, and so take second derivatives."""
    return list(_gradients(w, y).values())


def _tangent(w, y):
    x = _some_float_inputs(w, y)[0]
    return w.values(f"sg.jvp({y}, {x}, {w.like(x.shape, x.dtype)})")


def _jacobian(w, y):
    require(not any("sg.jacobian" in str(each) for each in w.statements) and not w.depth)
    x = _some_float_inputs(w, y)[0]
    require(math.prod(x.shape) * math.prod(y.shape) <= 400 and len(x.shape + y.shape) <= 4)
    return w.values(f"sg.jacobian({y}, {x})")


def _loop_derivatives(w, x):
    """One to three derivatives of a loop, each in either mode. More would be slow to compile."""
    is_first = not any(re.search(r"sg\.(grad|jvp|jacobian)", str(each)) for each in w.statements)
    require(x.is_float and is_first and not w.depth)
    made = w.one_of(_scan, _tangled_scan, _while_loop, _counted_loop)(w, x)
    for _ in range(w.one_of(1, 1, 2, 2, 2, 3)):
        made = w.one_of(_gradient, _gradient, _tangent, _tangent, _jacobian)(w, made[0])
    return made


def _body_result(w, like):
    for _ in range(w.one_of(1, 1, 2, 3)):
        _advance(w)
    alike = [x for x in w.pool[-3:] if x.shape == like.shape]
    return w.fitted(alike[-1] if alike else w.pool[-1], like.shape, like.dtype)


def _scan(w, x):
    require(w.depth < DEEPEST and x.shape and x.shape[0] <= 17)
    first = w.like(x.shape[1:], x.dtype)
    carry, row = (w.stand_in(x.shape[1:], x.dtype) for _ in range(2))

    def write():
        if row.shape and w.chance(0.4):  # as in a recurrent layer, from which products are hoisted
            a, b = (w.leaf(row.shape[-1:] * 2, x.dtype) for _ in range(2))
            mixed = w.one_of(f"{carry} @ {a} + {row} @ {b}", f"{carry} + {row} @ {a}")
            w.pool.append(w.value(f"sym.clip({mixed}, -3, 3)"))
        elif w.chance(0.7):
            w.pool.append(w.value(f"{carry} {w.one_of('+', '*')} {row}"))
        following = _body_result(w, carry)
        return f"{following}, {w.pick()}"

    body = w.function(name := w.name("body"), [carry, row], write)
    return w.values(f"sym.scan({name}, {first}, {x}, reverse={w.chance(0.3)})", body)


def _tangled_scan(w, x):
    """Its carried values trade places, stay as they are, or are also rows: all test its buffers."""
    require(w.depth < DEEPEST)
    first, other = (w.like(x.shape, x.dtype) for _ in range(2))
    carried = [w.stand_in(x.shape, x.dtype) for _ in range(2)]

    def write():
        w.pool.append(w.value(f"{carried[0]} + {w.one_of(carried[1], other)}"))
        fresh = _body_result(w, x)
        choices = fresh, fresh, *carried, other
        return tuple((w.one_of(*choices), w.one_of(*choices)) for _ in range(2))

    body = w.function(name := w.name("body"), carried, write)
    call = f"sym.scan(lambda s, _: {name}(*s), ({x}, {first}), length={w.one_of(0, 1, 2, 3, 4)})"
    return w.values(f"sum({call}, ())", body)


def _while_loop(w, x):
    require(w.depth < DEEPEST)
    carry = w.stand_in(x.shape, x.dtype)
    body = w.function(name := w.name("body"), [carry], lambda: _body_result(w, carry))
    test = f"lambda value: sym.sum(value) {w.one_of('<', '>')} {w.one_of(0, 5)}"
    return w.values(f"sym.while_loop({test}, {name}, {x}, {w.one_of(0, 1, 3, 4)})", body)


def _counted_loop(w, x):
    require(w.depth < DEEPEST)
    carry, trips = w.stand_in(x.shape, x.dtype), w.leaf((), "int32", (0, 4))
    body = w.function(name := w.name("body"), [carry], lambda: _body_result(w, carry))
    functions = f"lambda s: s[0] > 0, lambda s: (s[0] - 1, {name}(s[1]))"
    return w.values(f"sym.while_loop({functions}, ({trips}, {x}))[1]", body)


def _cond(w, x):
    require(w.depth < DEEPEST)
    name, other = w.name("body"), w.like(x.shape, x.dtype)
    body = w.function(name, [], lambda: _body_result(w, x))
    branches = w.one_of(f"{name}, lambda: {other}", f"lambda: {other}, {name}")
    return w.values(f"sym.cond(sym.sum({w.pick()}) > 0, {branches})", body)


def _vmap(w, x):
    require(w.depth < DEEPEST and x.shape)
    row = w.stand_in(x.shape[1:], x.dtype)
    body = w.function(name := w.name("body"), [row], lambda: _advance(w))
    return w.values(f"sg.vmap({name})({x})", body)


def _checkpoint(w, x):
    require(w.depth < DEEPEST)
    inner = w.stand_in(x.shape, x.dtype)
    body = w.function(name := w.name("body"), [inner], lambda: _body_result(w, inner))
    return w.values(f"sg.checkpoint({name})({x})", body)


@functools.cache
def table_cases():
    """The operator table's rows for each public operator."""
    cases = {}
    for family, module in families().items():
        for case in module.CASES if family not in _NEEDING_MORE else ():
            is_real = family != "with_complex" and case.dtypes[0] not in COMPLEX
            if type(case) is Case and case.op.public and case.inputs and is_real:
                cases.setdefault(case.name, []).append(case)
    return cases


def _table_case(w, x):
    return write_case(w.one_of(*w.one_of(*table_cases().values())), w, x)


def write_case(case, w, x):
    """A row of the operator table, with `x` bent into the shape and range of its first input."""
    require(not w.is_smooth or (case.slope_of is case.reference and "float64" in case.dtypes))
    dtypes = [each for each in case.dtypes if each not in COMPLEX]
    dtype = x.dtype if x.dtype in dtypes else w.one_of(*dtypes)
    require(not w.is_smooth or dtype == "float64")
    tensors = []
    for spec in case.inputs.values():
        own = spec.dtype_in(dtype)
        low, high = spec.within or ((-2, 2) if DType[own].is_float else (-9, 9))
        if spec.whole:
            tensors.append(w.cast(w.leaf(spec.shape, "int64", (low, high)), own))
        elif tensors or not DType[own].is_float:
            tensors.append(w.leaf(spec.shape, own, (low, high)))
        else:
            fitted = w.fitted(x, spec.shape, own)
            bent = f"{(low + high) / 2} + {(high - low) / 2} * sym.softsign({fitted})"
            tensors.append(w.value(bent) if spec.within else fitted)
    given = case.arguments | dict(zip(case.inputs, tensors, strict=True))
    listed = [_text(v) if isinstance(k, int) else f"{k}={_text(v)}" for k, v in given.items()]
    if case.name == "pad_sequence":  # its function in `sym` takes a list
        listed[: len(tensors)] = [str(tensors)]
    return w.values(f"sym.{case.name}({', '.join(listed)})")


def _text(argument):
    assert not isinstance(argument, Input)
    if isinstance(argument, np.ndarray):
        return f"np.array({argument.tolist()}, {argument.dtype.name!r}).reshape({argument.shape})"
    return repr(argument)


_WEIGHTS = {
    templates.arithmetic: 20,
    templates.steps: 6,
    templates.casts: 5,
    templates.bits: 5,
    templates.functions: 9,
    templates.reductions: 12,
    templates.statistics: 5,
    templates.views: 20,
    templates.indexing: 6,
    templates.sorting: 1,
    templates.products: 10,
    templates.attention: 1,
    templates.images: 3,
    templates.algebra: 1,
    templates.draws: 2,
    templates.state: 2,
    banded.sparse_product: 1,
    banded.convolution: 1,
    complex_numbers.excursion: 4,
    special_functions.special: 2,
    special_functions.callback: 2,
    _table_case: 8,
    _gradient: 2,
    _tangent: 1,
    _jacobian: 1,
    _loop_derivatives: 1,
    _checkpoint: 1,
    _scan: 3,
    _tangled_scan: 1,
    _while_loop: 1,
    _counted_loop: 1,
    _cond: 1,
    _vmap: 1,
    writes.pattern: 2,
}
_WRITING_WEIGHTS = {
    writes.pattern: 20,
    writes.self_indexed: 1,
    writes.stored: 5,
    writes.exchanged: 2,
    writes.trained: 4,
    writes.failing: 4,
    templates.arithmetic: 2,
    templates.functions: 1,
    templates.reductions: 1,
    templates.views: 1,
    templates.products: 1,
    _gradient: 3,
    _tangent: 1,
}
_MOVES, _WRITING_MOVES = (
    [move for move, weight in weights.items() for _ in range(weight)]
    for weights in (_WEIGHTS, _WRITING_WEIGHTS)
)
