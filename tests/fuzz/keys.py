"""Single reads and writes of part of a tensor. `plain.py` checks each against NumPy.

Positions are always in range, and are computed from `source` if there is one.
"""

from tests.fuzz.writer import require


def index(w, shape, length, source=None):
    if source and source.size:
        whole = w.cast(w.fitted(source, shape, source.dtype), "int64")
        return w.value(f"{whole} % {length}")
    if w.counters and w.chance(0.75):  # it changes from one iteration to the next
        counter = f"{w.one_of(*w.counters)}{w.one_of('', '', ' + 1', ' * 7')}"
        offsets = f" + {w.leaf(shape, 'int64', (0, length - 1))}" if shape else ""
        return w.value(f"({counter}{offsets}) % {length}{w.one_of('', '', f' - {length}')}")
    anywhere, repeated = (-length, length - 1), (0, min(length - 1, 2))
    dtype = w.one_of("int64", "int64", "int32")
    return w.leaf(shape, dtype, w.one_of(anywhere, anywhere, repeated))


def _count(w, length):
    """How many positions. Gradients are sparse up to a quarter of the length."""
    edge = min(max(length // 4, 1), 80)
    return w.one_of(1, 2, 3, 5, edge, edge + 1, min(length + 1, 17))


def _static(w, length):
    at = w.random.randrange(length)
    few = f"{at}:{at + w.one_of(1, 2, 3)}"
    return w.one_of(":", ":", at, at, at - length, few, few, f"{at}:", f"{at}::2", "::-1", "::-3")


def _window(w, length, source, may_end=True):
    """A start and a size. Unless it `may_end` the axis, a negative start stays so at its stop."""
    size = min(w.one_of(_count(w, length), 1, 2, length), length)
    start = index(w, (), length - size + 1, source)
    behind = length if w.chance(0.25) and (may_end or size < length) else 0
    return w.value(f"{start} % {length - size + (may_end or not behind)} - {behind}"), size


def _windows(w, x, source):
    """The starts on some leading axes, of which some are numbers, and the sizes there."""
    starts, sizes = [], []
    for length in x.shape[: w.random.randint(1, len(x.shape))]:
        start, size = _window(w, length, source)
        starts.append(start if w.chance(0.8) else w.one_of(0, length - size, -size))
        sizes.append(size)
    return starts, sizes


def _picks(w, length, shape, source):
    if w.chance(0.25):
        start, size = _window(w, length, source, may_end=False)
        return f"{start}:{start} + {size}{w.one_of('', '', '', ':2')}"
    if source or not shape or w.chance(0.85):
        return index(w, shape if w.chance(0.8) else (), length, source)
    return f"np.array({[w.random.randrange(-length, length) for _ in range(shape[-1])]})"


def key(w, x, source=None):
    """Static, of tensors, or mixed."""
    require(x.shape and x.size)
    count = _count(w, x.shape[0])
    shape = w.one_of((), (), (count,), (count,), (2, min(count, 3)))
    share = w.one_of(0.5, 1, 1) if source else w.one_of(0, 0.5, 0.5, 1, 1)
    axes, is_trailing = w.random.randint(1, len(x.shape)), w.chance(0.15)
    lengths = x.shape[-axes:] if is_trailing else x.shape[:axes]
    entries = [_picks(w, n, shape, source) if w.chance(share) else _static(w, n) for n in lengths]
    if not share and lengths[0] < 10 and w.chance(0.2):
        entries[0] = f"np.array({[w.chance(0.5) for _ in range(lengths[0])]})"
    if w.chance(0.05):
        entries.insert(w.random.randint(0, axes), None)
    return ", ".join(map(str, ["..."] * is_trailing + entries))


def blended(w, x, y):
    if x.dtype == "bool":
        return w.value(f"{x} ^ {y}")
    return w.value(w.one_of(f"{x} + {y}", f"{y} - {x}", f"{x} * 2 + {y}", f"sym.maximum({x}, {y})"))


def _update(w, x, shape, old=None):
    """What to write into `x`. `old` is what it replaces."""
    kind = w.one_of("fresh", "fresh", "broadcast", "view", "view", "computed", "changed", "changed")
    if kind == "view":
        view = w.value(w.one_of(f"{x}[::-1]", f"{x}[{min(x.shape[0] - 1, 1)}:]", f"{x}.T", str(x)))
        return w.fitted(view, shape, x.dtype)
    if kind == "computed":
        return w.fitted(w.one_of(*w.pool), shape, x.dtype)
    if kind == "changed" and old:
        return blended(w, old, w.like(w.one_of(shape, ()), x.dtype))
    return w.like(shape[w.one_of(1, 5) :] if kind == "broadcast" else shape, x.dtype)


def _set_item(w, x, source):
    old = w.keyed(f"{x}[{(where := key(w, x, source))}]")
    value = 1 if w.chance(0.1) else _update(w, x, old.shape, old)
    return w.keyed(f"sym.set_item({x}, np.s_[{where}], {value})")


def _along_an_axis(w, x, source):
    """An axis, positions along it for each line or for all, and the shape that they reach."""
    axis = w.one_of(0, w.random.randrange(len(x.shape)))
    count = _count(w, x.shape[axis])
    reached = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    return axis, index(w, w.one_of((count,), (count,), reached), x.shape[axis], source), reached


def _scatter_add(w, x, source):
    axis, positions, reached = _along_an_axis(w, x, source)
    return w.keyed(f"sym.scatter_add({x}, {positions}, {_update(w, x, reached)}, {axis})")


def _update_slice(w, x, source):
    starts, sizes = _windows(w, x, source)
    old = w.keyed(f"sym.dynamic_slice({x}, {starts}, {sizes})")
    update = w.fitted(_update(w, x, old.shape, old), old.shape, x.dtype)
    return w.keyed(f"sym.dynamic_update_slice({x}, {update}, {starts})")


def _slice(w, x, source):
    return w.keyed("sym.dynamic_slice({}, {}, {})".format(x, *_windows(w, x, source)))


def _get_item(w, x, source):
    return w.keyed(f"{x}[{key(w, x, source)}]")


def _take(w, x, source):
    axis, positions, _ = _along_an_axis(w, x, source)
    name = "take" if len(positions.shape) == 1 else "take_along_axis"
    return w.keyed(f"sym.{name}({x}, {positions}, {axis})")


def write(w, x, source=None):
    require(x.shape and x.size)
    source = source or (x if w.chance(0.15) else None)
    return w.one_of(_set_item, _set_item, _set_item, _scatter_add, _update_slice)(w, x, source)


def read(w, x, source=None):
    require(x.shape and x.size)
    return w.one_of(_get_item, _get_item, _take, _slice)(w, x, source)
