"""The moves that tempt a compiler to write in place, both where it may and where it may not.

A pattern takes a writer and a tensor. It gives the tensor's next value, and then other tensors
that are to stay alive.
"""

from tests.fuzz.keys import blended, index, read, write
from tests.fuzz.writer import DEEPEST, require

_LARGE = ((64,), (300,), (1031,), (40, 3), (129, 8), (300, 17), (64, 64), (24, 5, 4), (2000, 33))


def array(w):
    """The shape and the dtype of an array to write to: small, or far larger than a write."""
    shape = w.one_of(*_LARGE) if w.chance(0.6) else w.shape(w.one_of(1, 1, 2, 2, 3))
    return tuple(min(max(n, 1), w.longest) for n in shape), w.dtype()


def _evolved(w, x):
    require(x.shape and x.size)
    is_nested = w.depth < DEEPEST and w.chance(0.2 if w.depth else 0.45)
    return w.one_of(*_NESTED if is_nested else _STRAIGHT)(w, x)


def _folded(w, x):
    """The next value alone, with something of each other tensor added to it."""
    new, *others = _evolved(w, x)
    for other in others:
        row = w.fitted(other, (1, *x.shape[1:]), x.dtype)
        new = w.keyed(f"sym.scatter_add({new}, {index(w, (1,), x.shape[0])}, {row}, 0)")
    return new


def _test(w):
    """A scalar that is true or false. In a loop, it may be either in turn."""
    return w.value(f"{index(w, (), 3)} % 2 > 0")


def _chain(w, x):
    for _ in range(w.one_of(1, 1, 2, 3)):
        x = write(w, x)
    return [x]


def _stale_read(w, x):
    """If its positions come from the new value, no order of the two lets the write be in place."""
    new = write(w, x)
    return [new, read(w, x, w.one_of(None, new, read(w, new)))]


def _fresh_read(w, x):
    new = write(w, x)
    return [new, read(w, new)]


def _earlier_view(w, x):
    view = w.value(w.one_of(f"{x}.T", f"{x}[::-1]", f"{x}[0]", f"{x}.reshape((-1,))"))
    return [write(w, x), view]


def _fork(w, x):
    first, second = write(w, x), write(w, x)
    return [first, second] if w.chance(0.6) else [blended(w, first, second)]


def _old_and_new(w, x):
    new = write(w, x)
    return [new, x] if w.chance(0.6) else [blended(w, new, x)]


def _under_where(w, x):
    mask = _test(w) if w.chance(0.7) else w.leaf(x.shape[-1:], "bool", "plain")
    sides = w.random.sample([write(w, x), x if w.chance(0.7) else write(w, x)], 2)
    return [w.value(f"sym.where({mask}, {sides[0]}, {sides[1]})")]


def _through_a_view(w, x):
    there, back = w.one_of(
        (".T", ".T"), ("[::-1]",) * 2, (".reshape((-1,))", f".reshape({x.shape})")
    )
    return [w.value(f"{write(w, w.value(f'{x}{there}'))}{back}")]


def _into_a_part(w, x):
    part = w.one_of(f"{w.random.randrange(x.shape[0])}:", *[index(w, (), x.shape[0])] * 2)
    piece = w.keyed(f"{x}[{part}]")
    piece = write(w, piece) if piece.shape else blended(w, piece, piece)
    return [w.keyed(f"sym.set_item({x}, np.s_[{part}], {piece})")]


def _reads(w, x):
    """Their gradients add up in one accumulator."""
    return [x, *(read(w, x) for _ in range(w.one_of(1, 2, 3)))]


def _carries(w, x):
    """One or two first values, which may be the same, and what stands for them in a body."""
    first = [x, *w.one_of([], [], [x], [w.like(x.shape, x.dtype)])]
    return first, [w.stand_in(x.shape, x.dtype) for _ in first]


def _iteration(w, x, carried):
    """The next carries, which may swap or be one value, and some other tensors."""
    new, *others = _evolved(w, carried[0])
    if w.chance(0.25):  # the first value must then outlive the loop
        others.append(read(w, x))
    if len(carried) == 1:
        return [new], others
    partner = w.one_of(carried[1], carried[1], write(w, carried[1]), carried[0], new)
    return w.random.sample([new, partner], 2), others


def _total(w, total, others):
    for other in others:
        total = blended(w, total, w.fitted(other, total.shape, total.dtype))
    return total


def _scan(w, x):
    (first, carried), counter = _carries(w, x), w.stand_in((), "int64")
    counts = w.leaf((w.one_of(0, 1, 2, 3, 3, 4, 5, 9),), "int64", (0, 5000))

    def body():
        following, others = _iteration(w, x, carried)
        return tuple(following), tuple(others)

    function = w.function(name := w.name("body"), [*carried, counter], body, counter)
    call = (
        f"sym.scan(lambda s, i: {name}(*s, i), {tuple(first)}, {counts}, reverse={w.chance(0.3)})"
    )
    return w.values(f"sum({call}, ())", function)


def _while_loop(w, x):
    (first, carried), counter = _carries(w, x), w.stand_in((), "int64")
    total, bound = w.stand_in((3,), x.dtype), w.one_of(2, 4, 4 if w.is_smooth else None)
    start = (*first, w.leaf(total.shape, x.dtype), w.leaf((), "int64", (0, 4)))

    def body():
        following, others = _iteration(w, x, carried)
        return *following, _total(w, total, others), w.value(f"{counter} - 1")

    function = w.function(name := w.name("body"), [*carried, total, counter], body, counter)
    test = w.one_of(*["s[-1] > 0"] * 2, "(s[-1] > 0) & sym.not_equal(s[0].reshape((-1,))[0], 1)")
    call = f"sym.while_loop(lambda s: {test}, lambda s: {name}(*s), {start}, {bound})[:-1]"
    return w.values(call if bound else f"[*map(sym.block_grad, {call})]", function)


def _cond(w, x):
    def other():
        return w.one_of(x, x, w.like(x.shape, x.dtype), write(w, x))

    names = w.name("body"), w.name("body")
    branches = w.function(names[0], [], lambda: _folded(w, x)), w.function(names[1], [], other)
    call = f"sym.cond({_test(w)}, {', '.join(w.random.sample(names, 2))})"
    return [*w.values(call, *branches), *([read(w, x)] if w.chance(0.3) else [])]


def _vmap(w, x):
    """Over the rows of `x`, over positions in the whole of it, or over both."""
    name, counter = w.name("body"), w.stand_in((), "int64")
    if len(x.shape) == 1 or w.chance(0.3):
        counts = w.leaf((w.one_of(1, 2, 3),), "int64", (0, 5000))
        function = w.function(name, [counter], lambda: _folded(w, x), counter)
        copies = w.values(f"sg.vmap({name})({counts})", function)[0]
        return [w.value(f"{copies}[-1]"), copies]
    row, axis = w.stand_in(x.shape[1:], x.dtype), w.one_of(0, None)
    counts = w.leaf(x.shape[:1] if axis == 0 else (), "int64", (0, 5000))
    function = w.function(name, [row, counter], lambda: _folded(w, row), counter)
    return w.values(f"sg.vmap({name}, [0, {axis}])({x}, {counts})", function)


def _checkpoint(w, x):
    inner = w.stand_in(x.shape, x.dtype)
    function = w.function(name := w.name("body"), [inner], lambda: _folded(w, inner))
    return w.values(f"sg.checkpoint({name})({x})", function)


_STRAIGHT = (
    *(_chain, _chain, _chain, _stale_read, _stale_read, _fresh_read, _earlier_view, _fork),
    *(_old_and_new, _under_where, _through_a_view, _into_a_part, _reads),
)
_NESTED = (*[_scan] * 5, *[_while_loop] * 2, *[_cond] * 3, _vmap, _vmap, _checkpoint)


def _keep(w, tensors, share=0.8):
    if not w.depth:
        w.outputs += [x for x in tensors if w.chance(share)]


def pattern(w, x):
    """Only a value that the program has computed, or a parameter, can be overwritten."""
    if not (x.shape and x.size) or w.chance(0.1):
        x = w.fitted(x, array(w)[0], x.dtype)
    if x.name[0] != "v" and w.chance(0.75):
        x = blended(w, x, w.like(x.shape[-1:], x.dtype))
    new, *others = _evolved(w, x)
    _keep(w, others)
    return [new] if not w.depth else [new, *others]


def self_indexed(w, x):
    """The indices and the update are bare views of the base, whose elements are all positions."""
    require(not w.depth)
    length = min(w.one_of(2, 5, 17, 64, 300), w.longest)
    base = w.leaf((length,), w.one_of("int64", "int32"), (0, length - 1))
    count = w.one_of(1, 2, max(length // 4, 1), length)

    def written(s):
        views = [w.value(f"{s}{w.one_of('', '[::-1]')}[:{count}]") for _ in range(2)]
        if w.chance(0.6):
            return w.keyed(f"sym.set_item({s}, np.s_[{views[0]}], {views[1]})")
        return w.value(f"{w.keyed(f'sym.scatter_add({s}, {views[0]}, {views[1]}, 0)')} % {length}")

    if w.chance(0.5):
        new = written(w.one_of(base, w.value(f"({base} + 1) % {length}")))
    else:
        carry = w.stand_in(base.shape, base.dtype)
        function = w.function(name := w.name("body"), [carry], lambda: written(carry))
        call = f"sym.scan(lambda s, _: ({name}(s), None), {base}, length=3)[0]"
        new = w.values(call, function)[0]
    if base.name[0] == "w":
        w.updates[base] = new
    _keep(w, [new], 1)
    return [x]


def _parameter(w, shape, dtype):
    """One that only the move that makes it updates."""
    require(not w.depth)
    return w.leaf(shape, dtype, w.one_of(*w.fills), "parameter")


def stored(w, x):
    """A write to a parameter, whose old or new value may also be returned."""
    old = _parameter(w, *array(w))
    new, *others = _evolved(w, old)
    later = read(w, w.one_of(old, new), w.one_of(None, new))
    w.updates[old] = new
    _keep(w, others)
    _keep(w, [old, new], 0.2)
    return [later]


def exchanged(w, x):
    """Two parameters that take each other's values, or one value."""
    kind = array(w)
    first, second = _parameter(w, *kind), _parameter(w, *kind)
    new = _folded(w, first)
    other = w.one_of(second, write(w, second), write(w, second), first, new)
    later = read(w, w.one_of(first, second, new))
    w.updates |= zip(
        (first, second), w.one_of((other, new), (other, new), (new, other)), strict=True
    )
    _keep(w, [first, second, new], 0.15)
    return [later]


def _lookups(w, table):
    """A scalar that depends on parts of `table`, and at times on the whole."""
    if w.chance(0.35):
        total, counter = w.stand_in((3,), table.dtype), w.stand_in((), "int64")

        def body():
            parts = *_evolved(w, table)[1:], read(w, table)
            return f"sym.tanh({_total(w, total, parts)}), None"

        function = w.function(name := w.name("body"), [total, counter], body, counter)
        operands = w.leaf((3,), table.dtype), w.leaf((w.one_of(1, 3, 9),), "int64", (0, 5000))
        parts = w.values(f"sym.scan({name}, *{operands})[0]", function)
    else:
        parts = _reads(w, table)[1:]
    terms = [f"sym.sum({x} * {w.one_of(x, w.leaf(x.shape, x.dtype))})" for x in parts]
    return w.value(" + ".join(terms + [f"sym.mean({table} * {table})"] * w.chance(0.15)))


def trained(w, x):
    """A table that descends along the gradient of what is read from it."""
    table = _parameter(w, array(w)[0], "float64" if w.is_smooth else w.one_of("float32", "float64"))
    loss = _lookups(w, table)
    gradient = w.value(f"sg.grad({loss}, {table}, allow_unused=True)")
    if w.chance(0.5):
        w.updates[table] = w.value(f"{table} {w.one_of('- 0.125 *', '- 0.1 *', '+')} {gradient}")
    else:
        rule = w.one_of("SGD(0.1", "SGD(0.1, 0.5", "Adagrad(0.1", "SparseAdam(0.1")
        w.optimizers.append(f"optim.{rule}, params=[{table}]).updates({loss})")
    _keep(w, [gradient, table], 0.15)
    return [loss]


def _astray(w, x, shift):
    """A write whose position, or whose last one, is moved by `shift`."""
    at = w.value(f"{index(w, (), x.shape[0])} + {shift}")
    several = w.value(f"{index(w, (3,), x.shape[0])} + {shift} * sym.constant([0, 0, 1], 'int64')")
    row = w.like(x.shape[1:], x.dtype)
    return w.keyed(
        w.one_of(
            f"sym.set_item({x}, np.s_[{at}], {row})",
            f"sym.set_item({x}, np.s_[{several}], {row})",
            f"sym.scatter_add({x}, {several}, {row}, 0)",
            f"sym.dynamic_update_slice({x}, {row}[None], [{at}])",
        )
    )


def failing(w, x):
    """A parameter is written, and in the call that is to fail, an index then leaves its axis."""
    old, fault = _parameter(w, *array(w)), w.fault()
    if w.chance(0.5):
        carry, counter = w.stand_in(old.shape, old.dtype), w.stand_in((), "int64")

        def body():
            shift = w.value(f"{fault} * sym.cast({counter} >= {w.one_of(0, 1, 2, 3, 3)}, 'int64')")
            return f"{_astray(w, w.one_of(carry, _folded(w, carry)), shift)}, None"

        function = w.function(name := w.name("body"), [carry, counter], body, counter)
        call = f"sym.scan({name}, {old}, sym.arange(4, dtype='int64'))[0]"
        new = last = w.values(call, function)[0]
    else:
        new = _folded(w, old)
        # A shift that depends on the new value cannot be checked before the write.
        shift = w.one_of(fault, w.value(f"{fault} * (1 + {index(w, (), 2, new)})"))
        if w.chance(0.5):
            new = last = _astray(w, new, shift)
        else:
            last = w.value(f"{new}[{index(w, (), old.shape[0])} + {shift}]")
    w.updates[old] = new
    if last != new:
        w.outputs.append(last)
    return [x]
