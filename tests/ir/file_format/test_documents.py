"""Files whose checksums are right, but whose contents are not."""

import copy
import json

import numpy as np
import pytest

import symgrad as sg
from symgrad import sym
from symgrad.ir import tensor_file
from symgrad.ir.file_format import limits, versions


def model():
    x = sym.Variable("x", ("batch", 3), "float32")
    w = sym.Variable("w", init=np.ones(3, "float32"))
    total, _ = sym.scan(lambda h, row: (h + sym.softmax(row * w, axis=0), None), w, x)
    return sg.compile(total, [x], updates={w: w - sg.grad(total[0], w)}, target="numpy")


class SavedFile:
    def __init__(self, path):
        self.path = path
        sg.save(path, model())
        self.arrays, self.metadata = tensor_file.read(path)
        self.document = json.loads(self.arrays["symgrad:graph"].tobytes())

    def node(self, operator):
        return next(node for node in self.document["nodes"] if node["op"] == operator)

    def load(self, text=None):
        graph = np.frombuffer(text or json.dumps(self.document).encode(), np.uint8)
        tensor_file.write(self.path, {**self.arrays, "symgrad:graph": graph}, self.metadata)
        return sg.load(self.path)

    def complaint(self, text=None):
        with pytest.raises(sg.InputError, match=self.path.name) as raised:
            self.load(text)
        return str(raised.value)


@pytest.fixture
def file(tmp_path):
    return SavedFile(tmp_path / "model.sg")


def test_a_newer_version_is_refused(file):
    file.metadata |= {"symgrad.format": "99", "symgrad.release": "7.1"}
    complaint = file.complaint(b"perhaps not even JSON")
    assert "needs a newer symgrad: it uses format version 99" in complaint and "7.1" in complaint


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"op": "os.system"}, "newer symgrad: it uses the operator 'os.system'"),
        ({"attrs": {"heat": 2}}, "newer symgrad: it uses the attribute 'heat' of softmax"),
        ({"attrs": {"axis": {"code": "1"}}}, "newer symgrad: it uses an attribute of the form"),
        ({"attrs": {"axis": {"initialiser": "eval"}}}, "it uses the initialiser 'eval'"),
        ({"roles": ["mask"]}, "newer symgrad: it uses the input 'mask' of softmax"),
        ({"attrs": {"axis": "last"}}, "corrupt: softmax: bad axis"),
        ({"attrs": {"axis": 7}}, "corrupt: softmax: axis 7 is out of range"),
        ({"attrs": {"axis": {"stored": "gone"}}}, "corrupt: the array 'gone' is missing"),
        ({"inputs": [[500, 0]]}, "corrupt: there is no earlier node 500"),
        ({"inputs": [[-1, 0]]}, "corrupt: there is no earlier node -1"),
        ({"inputs": [[0, 1]]}, "corrupt: there is no output 1"),
        ({"inputs": [], "roles": []}, "corrupt: softmax has the inputs [], not ['data']"),
    ],
)
def test_a_wrong_node_is_named(change, message, file):
    file.node("softmax").update(change)
    assert message in file.complaint()


def test_a_body_must_be_closed(file):
    file.document["bodies"][0]["results"] = [[0, 0]]
    assert "the variables of body 0 are not its parameters" in file.complaint()


def test_a_parameter_must_fit_its_graph(file):
    file.arrays["w"] = np.ones(4, "float32")
    assert "parameter 'w' is float32[4]" in file.complaint()


@pytest.mark.parametrize("text", [b"{", b"\xff", b"[]", b"{}", b"[" * 100_000], ids=range(5))
def test_text_that_is_no_document(text, file):
    assert "is corrupt" in file.complaint(text)


def test_a_file_of_weights_is_told_apart(file):
    file.metadata.clear()
    assert "holds no graph" in file.complaint()


def places(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from places(data[key], (*path, key))


@pytest.mark.exhaustive
def test_no_entry_can_cause_another_kind_of_error(file, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    original, refused = file.document, 0
    wrong = [None, -1, 3, 1 << 70, 0.5, "x", [], [[0, 0]], {}]
    for count, (*parents, key) in enumerate(list(places(original))[1:]):
        holder = file.document = copy.deepcopy(original)
        for parent in parents:
            holder = holder[parent]
        holder[key] = wrong[count % len(wrong)]
        try:
            file.load()
        except sg.InputError:
            refused += 1
    assert refused > count / 2


@pytest.mark.parametrize("limit", ["TEXT_BYTES", "VALUES", "BODY_DEPTH", "ATTRIBUTE_DEPTH"])
def test_limits_hold_for_loading_and_for_saving(limit, file, monkeypatch):
    lowered = getattr(limits, limit)._replace(most=0)
    monkeypatch.setattr(limits, limit, lowered)
    assert f"more than 0 {lowered.what}" in file.complaint()
    before = file.path.read_bytes()
    with pytest.raises(sg.InputError, match=f"cannot save .* more than 0 {lowered.what}"):
        sg.save(file.path, model())
    assert file.path.read_bytes() == before


def test_a_node_cannot_ask_for_endless_outputs(file):
    file.node("softmax").update(op="unstack", attrs={"axis": 0, "count": 1 << 40})
    assert "more than 5,000,000 values" in file.complaint()


def test_a_short_file_cannot_unfold_without_end(file):
    nodes, bodies = file.document["nodes"], file.document["bodies"]
    like = {"roles": ["operands"], "name": "n", "origin": 0}
    nodes.append(nodes[0])
    start = [len(nodes) - 1, 0]
    bodies.append({"parameters": [start], "results": [start]})
    for _ in range(30):
        attrs = {"bodies": [{"body": len(bodies) - 1}]}
        for operand in start, [len(nodes), 0]:
            nodes.append({**like, "op": "checkpoint", "attrs": attrs, "inputs": [operand]})
        bodies.append({"parameters": [start], "results": [[len(nodes) - 1, 0]]})
    assert "more than 5,000,000 values" in file.complaint()


def test_a_file_larger_than_memory_is_refused(file, monkeypatch):
    monkeypatch.setattr(tensor_file, "_memory_bytes", lambda: 1000)
    assert "bytes, and memory holds 1,000" in file.complaint()


def test_a_huge_graph_is_refused_by_its_header(tmp_path):
    size = limits.TEXT_BYTES.most + 1
    header = {"symgrad:graph": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}
    text = json.dumps(header).encode()
    with open(path := tmp_path / "sparse.sg", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + size)
    with pytest.raises(sg.InputError, match="bytes of graph text"):
        sg.load(path)
    path.unlink()


@pytest.mark.parametrize(
    ("operator", "attrs", "message"),
    [
        ("scan", {"stateful": 2}, "its stateful must be from 0 to 1, not 2"),
        ("scan", {"length": -3}, "its length must be from 0 to"),
        ("vjp", {"seeded": []}, "it is not of an operator with"),
        ("vjp", {"wrt": [-1]}, "its wrt, (-1,), is no choice among"),
    ],
)
def test_a_node_that_no_builder_makes_is_named(operator, attrs, message, file):
    file.node(operator)["attrs"].update(attrs)
    complaint = file.complaint()
    assert message in complaint and complaint.endswith(repr(operator))


def test_indices_cannot_go_round_their_check(file):
    file.node("softmax").update(op="gather")
    assert "only the compiler may use the operator 'gather'" in file.complaint()


def test_the_deepest_nesting_that_is_allowed_loads(tmp_path):
    x = sym.Variable("x", (), "float32")

    def nested(depth):
        return sym.cond(x > 0, lambda: nested(depth - 1), lambda: -x) if depth else x + 1

    sg.save(tmp_path / "deep.sg", nested(limits.BODY_DEPTH.most))
    assert sg.compile(sg.load(tmp_path / "deep.sg"), target="numpy")(x=1) == 2


def test_an_attribute_that_is_newer_than_the_file_takes_its_default(file):
    del file.node("softmax")["attrs"]["axis"]
    np.testing.assert_array_equal(file.load()(np.eye(3)), model()(np.eye(3)))


def test_an_old_file_passes_through_each_later_migration(file, monkeypatch):
    def renaming(old, new):
        def migration(document):
            (node,) = (node for node in document["nodes"] if node["op"] == old)
            node["op"] = new

        return migration

    steps = [renaming("first", "second"), renaming("second", "third"), renaming("third", "softmax")]
    monkeypatch.setattr(versions, "MIGRATIONS", steps)
    file.node("softmax")["op"], file.metadata["symgrad.format"] = "second", "2"
    loaded = file.load()
    sg.save(file.path, loaded)
    assert tensor_file.read(file.path).metadata["symgrad.format"] == "4"
    np.testing.assert_array_equal(sg.load(file.path)(np.eye(3)), model()(np.eye(3)))
