"""Names a program's lengths, and calls the one function at several sizes."""

import contextlib
import random
import re
import zlib
from collections import Counter

import numpy as np

import symgrad as sg
from symgrad.ir.ops.sources import variables
from symgrad.passes.inference import Inference
from symgrad.symbol import value_of, values_of, weak_operand
from tests.fuzz.oracle import Mismatch, Oracle, Subject
from tests.fuzz.programs import run
from tests.lengths import watching_compiles

NAMED = "named "
"""Starts a target on which lengths are left open, such as "named llvm"."""

_RANGES = (2, 15), (16, 255), (256, 4095), (4096, 65535)
_EDGES = 0, 1, 2, 3, 15, 16, 255, 256
_MOST_GROWTH = 6
_OWN_WEIGHTS = "fused_batch_norm", "mean_subtraction"  # which have no shape until a call


def check_sizes(source, target):
    """The calls are at the written size, at others in its ranges, and sometimes at an edge."""
    chance = random.Random(zlib.crc32(source.encode()))
    source, lengths, free = _with_free_lengths(source, chance)
    is_anonymous = chance.random() < 0.2
    opened = lengths if chance.random() < 0.2 else free
    try:
        names = run(source, {n: None if is_anonymous else f"n{n}" for n in opened})
    except (TypeError, sg.GraphError):
        names = run(source, {n: f"n{n}" for n in lengths})
    graph, totals = (names["outputs"], names["updates"]), Counter()
    with watching_compiles() as compiles, np.errstate(all="ignore"):
        subject = Subject(names["given"], *graph, target)
        first = subject()
        totals += Oracle(names["given"], *graph).judge(first, target)
        for sizes in _other_sizes(free, chance):
            given = names["given"].resized(sizes)
            try:
                oracle = Oracle(given, *graph)
            except (sg.InputError, sg.GraphError, IndexError, ValueError):
                continue  # the program means nothing at this size
            before = len(compiles)
            results = subject(given)
            with contextlib.suppress(IndexError):  # the reference's, when its noise moves an index
                totals += oracle.judge(results, f"{target} at {sizes}")
            totals["other sizes"] += 1
            totals["other sizes with no compile"] += len(compiles) == before
        again = subject(names["given"]) if totals["other sizes"] else first
    if any(again[name].tobytes() != x.tobytes() for name, x in first.items()):
        raise Mismatch(f"on {target!r}, the results changed after calls at other sizes")
    return totals + Counter(
        {f"graphs on {NAMED}{target}": 1, "graphs at several sizes": int(totals["other sizes"] > 0)}
    )


def _with_free_lengths(source, chance):
    """The program, its arguments' lengths, and those that can change."""
    options = [source]
    if "optim." not in source and chance.random() < 0.8:
        options.append(_with_weights_as_arguments(source))
    if chance.random() < 0.7:
        options.insert(0, _with_numbers_as_lengths(options[-1]))
    found = ((option, *_lengths(option)) for option in dict.fromkeys(options))
    return max(found, key=lambda candidate: len(candidate[2]))


def _with_weights_as_arguments(source):
    kept = re.findall(r"w\d+", "".join(re.findall(r".*(?:assign|batch_norm|updates).*", source)))
    return re.sub(rf"given\.parameter\((?!'(?:{'|'.join(kept)})')", "given.argument(", source)


def _with_numbers_as_lengths(source):
    """Whole numbers that are too large for an axis or a window are read off an argument's shape."""

    def converted(line):
        code, *comment = line.partition("  #")
        if "given." in code or "sym.constant" in code or "optim." in code:
            return line
        number = r"(?<![\w.\-])(?<!seed=)([5-9]|\d\d+)(?![\w.])"
        return "".join([re.sub(number, r"given.length(\1)", code), *comment])

    return "\n".join(map(converted, source.splitlines()))


def _lengths(source):
    try:
        names = run(source, {n: f"n{n}" for n in map(int, re.findall(r"\d+", source)) if n > 1})
    except (TypeError, sg.GraphError):  # such as `unstack`, which needs a number
        return [], []
    if any(name in source for name in _OWN_WEIGHTS):
        return [], []
    shapes = {name: x.shape for name, x in names["given"].arguments.items()}
    updates = {value_of(old): weak_operand(new) for old, new in names["updates"].items()}
    results = [*values_of(names["outputs"]), *updates.values()]
    used = {n for node in variables(results) for n in shapes.get(node.name, ()) if n > 1}

    def is_free(length):
        longer = {x: tuple(n + 2 * (n == length) for n in shape) for x, shape in shapes.items()}
        try:
            Inference(results, longer).assume((new, old.type) for old, new in updates.items())
        except sg.GraphError:
            return False
        return True

    return sorted(used), [*filter(is_free, sorted(used))]


def _other_sizes(free, chance):
    def nearby(length):
        low, high = next((pair for pair in _RANGES if length <= pair[1]), (length // 2, length))
        return chance.randint(max(low, length // 3), min(high, 2 * length + 3))

    for _ in range(2 if free else 0):
        sizes = {n: nearby(n) for n in free}
        if np.prod([max(new / old, 1) for old, new in sizes.items()]) <= _MOST_GROWTH:
            yield sizes
    if free and chance.random() < 0.3:
        length = chance.choice(free)
        yield {length: chance.choice([n for n in _EDGES if n <= max(16, 4 * length)])}
