"""Real saved files, and ways to damage them."""

import copy
import functools
import inspect
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

import symgrad as sg
from symgrad import optim, sym
from symgrad.ir import tensor_file
from symgrad.ir.dtypes import DType
from symgrad.ir.registry import OPERATORS
from symgrad.onnx.ops.catalogue import converters
from tests.frontend.onnx.models import normal, parsed

ARGUMENTS = {"x": normal(4, 3), "t": np.array([2, 0, 1, 1])}
GRAPH = "symgrad:graph"


def inputs():
    return sym.Variable("x", ("batch", 3), "float32"), sym.Variable("t", (4,), "int64")


def loops():
    (x, t), w = inputs(), sym.Variable("w", init=normal(3))
    h, rows = sym.scan(lambda h, row: (sym.tanh(h * w + row), h), w, x)
    loss = sym.softmax_cross_entropy(rows + h, t)
    return sg.compile(loss, [x, t], updates=optim.Adam(0.1).updates(loss), target="numpy")


def bodies():
    (x, t), w = inputs(), sym.Variable("w", init=0.5)
    h = sym.cond(sym.sum(t) > 0, lambda: sym.dropout(x, 0.5, training=True), lambda: x * w)
    h = sym.while_loop(lambda h: sym.max(h) < 9, sg.checkpoint(lambda h: h * 1.5), h, 3)
    h = sym.custom_gradient(sg.vmap(sym.softmax)(h), w, sym.sum)
    return sym.Group([h, sg.grad(h[0, 1], w)])


def layers():
    x, t = sym.Variable("x", (4, 3), "float32"), inputs()[1]
    h = sym.conv2d(sym.reshape(x, (2, 1, 2, 3)), channels=2, kernel_size=2, padding=1, name="c")
    h = sym.max_pool2d(sym.batch_norm(h, training=True, name="n"), 2)
    h = sym.concatenate(*sym.split(sym.flatten(h), 2, axis=1), axis=0)[:, ::-1]
    loss = sym.sum(sym.cumsum(sym.take(h, t, axis=0), axis=0) @ np.ones((6, 9)))
    return sg.compile(loss, [x, t], updates=optim.SGD(0.1).updates(loss), target="numpy")


def imported():
    text = """g (float[n, 3] x, int64[4] t) => (y) {
        shape = Shape(x)
        count = Gather(shape, index)
        last, rows = Loop(count, true, w) <
            body = a (int64 i, bool on, float[3] h) => (bool still, float[3] next, float[3] row) {
                still = Identity(on)
                row = Gather <axis = 0> (x, i)
                next = Mul(h, row)
            }
        >
        picked = Gather <axis = 1> (rows, t)
        whole = Reshape(picked, flat)
        y = ReduceMean <keepdims = 0> (whole)
    }"""
    model = sg.onnx.load(parsed(text, w=normal(3), index=0, true=True, flat=[-1]))
    updates = optim.SGD(0.1).updates(model["y"])
    return sg.compile(model["y"], model.inputs.values(), updates=updates, target="numpy")


MODELS = (loops, bodies, layers, imported)


class Saved(NamedTuple):
    """A file, taken apart."""

    document: dict
    arrays: dict
    metadata: dict

    def text(self):
        return json.dumps(self.document).encode()

    def write(self, path, text=None):
        """With checksums that are right."""
        graph = np.frombuffer(self.text() if text is None else text, np.uint8)
        tensor_file.write(path, {GRAPH: graph, **self.arrays}, self.metadata)


@functools.cache
def original(model):
    with tempfile.TemporaryDirectory() as folder:
        sg.save(path := Path(folder, "model.sg"), model())
        arrays, metadata = tensor_file.read(path)
    return Saved(json.loads(arrays.pop(GRAPH).tobytes()), arrays, metadata)


def places_by_kind(tree):
    """The paths to all that a JSON tree holds. Those of one kind differ only in positions."""
    kinds, pending = defaultdict(list), [((), (), tree)]
    while pending:
        kind, path, held = pending.pop()
        if path:
            kinds[kind].append(path)
        if isinstance(held, dict):
            pending += [((*kind, key), (*path, key), each) for key, each in held.items()]
        elif isinstance(held, list):
            pending += [((*kind, "*"), (*path, at), each) for at, each in enumerate(held)]
    return list(kinds.values())


def held_at(tree, path):
    return functools.reduce(lambda holder, key: holder[key], path, tree)


# Sizes are small or impossible, since one in between would just take long.
NUMBERS = [0, 1, -1, 2, 3, 7, -9, 33, 1 << 50, 1 << 63, -(1 << 70), 10**400, 0.5, 1e308, np.nan]
JUNK = [
    *(None, True, False, "", "x", "batch", "\0\ud800", [], {}, [0], [0, 0], [[0, 0]], [None]),
    *({"body": 0}, [{"body": 0}], [{"body": 1}, {"body": 0}], {"mapping": {}}, {"stream": -1}),
    *({"dtype": name} for name in ("bool", "int8", "float64", "bfloat16")),
    *({"slice": bounds} for bounds in ([None, None, 0], ["x", 0.5, []])),
    *({"ellipsis": None}, {"initialiser": "glorot_kernel"}, {"stored": "w"}),
    *({"array": ["int8", shape, "07"]} for shape in ([], [1], [-1, 1])),
]


def edit_tree(rng, tree):
    """Changes one place. Most changes keep its form, and so get past the first checks."""
    if not (kinds := places_by_kind(tree)):
        return
    alike = rng.choice(kinds)
    *parents, key = rng.choice(alike)
    holder = held_at(tree, parents)
    match rng.choice(["another", "nudge", "junk", "drop"]), holder[key]:
        case "another", _:
            holder[key] = copy.deepcopy(held_at(tree, rng.choice(alike)))
        case "nudge", bool(flag):
            holder[key] = not flag
        case "nudge", int(number):
            holder[key] = rng.choice([number + 1, number - 1, rng.choice(NUMBERS)])
        case "nudge", [*entries, last]:
            holder[key] = rng.choice([entries, [last, *entries], [*entries, last, last]])
        case "drop", _:
            del holder[key]
        case _:
            holder[key] = copy.deepcopy(rng.choice(rng.choice([NUMBERS, JUNK])))


def edit_document(rng, saved):
    edit_tree(rng, saved.document)


def edit_attribute(rng, saved):
    edit_tree(rng, rng.choice([n["attrs"] for n in saved.document["nodes"] if n["attrs"]]))


def edit_body_holder(rng, saved):
    """Such nodes are few, and have the most that must agree."""
    nodes = saved.document["nodes"]
    holders = [n["attrs"] for n in nodes if n["attrs"].keys() & {"bodies", "of"}]
    edit_tree(rng, rng.choice([saved.document["bodies"], *holders]))


def rewire(rng, saved):
    nodes = saved.document["nodes"]
    position = rng.choice([at for at, node in enumerate(nodes) if node["inputs"]])
    rng.choice(nodes[position]["inputs"])[0] = rng.randrange(position)


def change_operator(rng, saved):
    node = rng.choice([node for node in saved.document["nodes"] if node["inputs"]])
    if node["op"] == "onnx_node":
        node["attrs"]["kind"] = rng.choice(sorted(converters()))
        return
    count = len(node["inputs"])
    op = OPERATORS[rng.choice(sorted(OPERATORS.keys() - {"all_reduce"}))]  # it would start MPI
    roles = [each.name for each in op.signature.inputs if each.is_needed or each.learned]
    roles += roles[-1:] * (count - len(roles)) * op.signature.variadic
    values = [*node["attrs"].values(), 0, 1, 2, [0], [1, 0], [4, 3]]
    needed = (each for each in op.signature.attributes if each.default is inspect.Parameter.empty)
    attrs = {each.name: node["attrs"].get(each.name, rng.choice(values)) for each in needed}
    node.update(op=op.name, roles=roles, attrs=attrs, inputs=(node["inputs"] * 9)[: len(roles)])


def edit_array(rng, saved):
    name = rng.choice([*saved.arrays, GRAPH])
    array = saved.arrays.pop(name, np.zeros(2))
    changes = [array[None], array.ravel()[:0], array.ravel()[1:], np.full(array.shape, np.nan)]
    changes.append(np.ones(array.shape, rng.choice(list(DType)).numpy))
    saved.arrays[rng.choice([name, name, f"{name}/"])] = rng.choice(changes)


def edit_metadata(rng, saved):
    texts = ["", "0", "2", "-1", "1.0", "9" * 5000, "[" * 5000, "[[]]", "null", '"w"']
    saved.metadata[rng.choice(sorted(saved.metadata))] = rng.choice(texts)


EDITS = [*[edit_attribute, edit_body_holder, rewire, change_operator] * 3, edit_array]

LAST_EDITS = [*[edit_document] * 9, edit_metadata]


def edited(rng, model):
    saved = copy.deepcopy(original(model))
    # Nothing can follow one of the last edits, which may leave the document in any form.
    for edits in rng.choice([[EDITS], [EDITS], [LAST_EDITS], [EDITS, LAST_EDITS]]):
        rng.choice(edits)(rng, saved)
    return saved


def damaged(rng, data):
    """Bytes that are changed, cut, added or moved. Headers get more than their share."""
    start = rng.randrange(min(len(data), rng.choice([16, 400, len(data)])))
    stop = rng.choice([start, start + 1, start + 1, start + 8, len(data)])
    elsewhere = data[rng.randrange(len(data)) :][: stop - start]
    flipped = bytes([data[start] ^ 1 << rng.randrange(8)])
    patch = rng.choice([b"", flipped, flipped, b"\xff" * 8, b"9", elsewhere, rng.randbytes(3)])
    return data[:start] + patch + data[stop:]


def with_edited_header(rng, data):
    """A safetensors file whose header is still JSON. Half have no checksums to stop the reader."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    if rng.randrange(2):
        del header["__metadata__"]["symgrad.checksums"]
    edit_tree(rng, header)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[end:]
