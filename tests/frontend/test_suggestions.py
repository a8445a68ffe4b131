"""Unknown names and keywords, and the table of other libraries' spellings."""

import ast
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import symgrad as sg
import symgrad.numpy as snp
from symgrad import nn, optim, special, sym
from symgrad._spellings import KEYWORDS, MEMBERS, NAMES
from symgrad._suggestions import MODULES, keywords_of

SCOPE = {"sg": sg, "sym": sym, "nn": nn, "optim": optim, "snp": snp, "np": np, "special": special}
CLASSES = {"x": sg.Symbol, "t": sg.Tensor, "model": nn.Module, "opt": optim.Adam}
CLASSES |= {"f": sg.Function, "step": sg.Jitted}


@pytest.fixture
def scope():
    x = sym.Variable("x", (2, 3), "float32")
    things = {"x": x, "t": sg.Tensor([1.0]), "model": nn.Dense(2), "opt": optim.Adam()}
    return SCOPE | things | {"f": sg.compile(x, target="numpy"), "step": sg.jit(lambda x: x)}


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("sym.conv2dd", "'symgrad.sym' has no attribute 'conv2dd'. Did you mean `sym.conv2d`?"),
        ("sym.cat", "use `sym.concatenate(tensors, axis=0)`. Its default axis is 1"),
        ("sym.kron", "`symgrad.numpy.kron`"),
        ("sym.gammaln", "`sg.special.gammaln`"),
        ("sg.tensor", "`sg.Tensor(array)`"),
        ("sg.zeros", "`sym.zeros` or `symgrad.numpy.zeros`"),
        ("sg.lax.scan", "`sym.scan`"),
        ("sg.softmx", "`sym.softmax`"),
        ("nn.Linear", "`nn.Dense(units, base_axis=-1)`"),
        ("nn.ReLU", "`sym.relu`"),
        ("nn.Conv2D", "`nn.Conv2d`"),
        ("optim.adamw", "`optim.AdamW`"),
        ("snp.random", "`sym.randn`"),
        ("snp.eigh", "`symgrad.numpy.linalg.eigh`"),
        ("snp.load", "It is left out"),
        ("snp.linalg.cholesk", "`symgrad.numpy.linalg.cholesky`"),
        ("snp.fft.rftt", "`symgrad.numpy.fft.rfft`"),
        ("special.gamaln", "`sg.special.gammaln`"),
        ("t.detach()", "'Tensor' object has no attribute 'detach'. For PyTorch's `detach`, use"),
        ("t.numpy()", "`t.data`"),
        ("x.numpy()", "A symbol has no elements"),
        ("(x == x).float()", "`x.astype('float32')`"),
        ("t.requires_grad = True", "`t.need_grad`"),
        ("nn.Weight('w', [1.0]).requires_grad = False", "`t.need_grad`"),
        ("model.state_dict()", "named_parameters"),
        ("model.weight", "`model.params`"),
        ("opt.state_dict()", "`opt.state()`"),
        ("f.parameters()", "`f.params`"),
        ("step.lower(1.0)", "`step.graph(*args)`"),
    ],
)
def test_an_unknown_name_suggests_ours(scope, code, advice):
    with pytest.raises(AttributeError, match=re.escape(advice)) as caught:
        exec(code, scope)
    assert caught.type is AttributeError
    assert str(pickle.loads(pickle.dumps(caught.value.args[0]))) == str(caught.value)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("sym.sum(x, dim=0, keepdim=True)", "use `axis=`. For PyTorch's `keepdim=`, use `keepd"),
        ("sym.sum(t, dim=0)", "sum() got an unexpected keyword argument 'dim'. For PyTorch's"),
        ("sym.transpose(x, dims=(1, 0))", "use `axes=`"),
        ("sym.max(x, dim=0)", "only the values"),
        ("sym.dropout(x, p=0.1)", "use `rate=`"),
        ("sym.norm(x, p=1)", "use `ord=`"),
        ("sym.conv2d(x, paddng=1)", "Did you mean `padding=`?"),
        ("sym.relu(x, colour=1)", "It takes data, name."),
        ("sym.randn(loc=t)", "use `mu=`"),
        ("sym.matmul(x, other=x)", "use `rhs=`"),
        ("sym.zeros(3, requires_grad=True)", "need_grad=True"),
        ("sym.Variable('v', requires_grad=True)", "use `trainable=`"),
        ("sg.Tensor([1.0], requires_grad=True)", "use `need_grad=`"),
        ("sg.vmap(abs, in_dims=0)", "use `in_axes=`"),
        ("t.mean(dim=0)", "use `axis=`"),
        ("t.backward(retain_graph=True)", "stays usable"),
        ("snp.sum(t, keepdim=True)", "use `keepdims=`"),
        ("snp.add(t, t, out=t)", "nothing is written in place"),
        ("snp.linalg.norm(t, dim=0)", "use `axis=`"),
        ("special.softmax(t, dim=0)", "use `axis=`"),
        ("nn.Dense(in_features=3, out_features=4)", "so leave that out. For PyTorch's `out_feat"),
        ("nn.Conv2d(4, stride=2)", "Conv2d() got an unexpected keyword argument 'stride'. For"),
        ("nn.Dense(4, bias=False)", "use `use_bias=`"),
        ("optim.AdamW(betas=(0.9, 0.99))", "use `beta1=` and `beta2=`"),
        ("optim.SGD(model.parameters(), lr=0.1)", "The rate comes first"),
    ],
)
def test_an_unknown_keyword_suggests_ours(scope, code, advice):
    with pytest.raises(TypeError, match=re.escape(advice)):
        exec(code, scope)


def test_other_type_errors_are_left_alone():
    def fails(x):
        raise TypeError("mine")

    with pytest.raises(TypeError, match=r"^mine$"):
        sym.scan(fn=lambda carry, row: fails(row), init=0.0, xs=np.ones(2))
    with pytest.raises(TypeError, match="positional-only"):
        snp.sin(x=1.0)


def test_lookups_work_as_before(scope):
    assert not any(hasattr(scope[thing], "numpy") for thing in CLASSES)
    assert not hasattr(sym, "cat")
    assert not any(hasattr(each, "__getattr__") for each in CLASSES.values())  # which is slow

    class Own(nn.Module):
        def state_dict(self):
            return "mine"

    model = Own()
    model.cuda = 1
    assert (model.state_dict(), model.cuda) == ("mine", 1)


@pytest.mark.parametrize("function", [snp.sin, snp.matmul, sym.matmul, sym.scan, sg.compile])
def test_functions_can_still_be_pickled(function):
    assert pickle.loads(pickle.dumps(function)) is function


def resolved(node):
    """What a dotted name stands for, or `None` if it starts with something that is not ours."""
    if isinstance(node, ast.Attribute):
        return getattr(owner, node.attr) if (owner := resolved(node.value)) else None
    return (SCOPE | CLASSES).get(node.id) if isinstance(node, ast.Name) else None


def test_all_that_the_table_advises_exists():
    rows = [*NAMES, *(row for each in MEMBERS.values() for row in each)]
    codes = [row.ours for row in rows]
    codes += [code for row in (*rows, *KEYWORDS) for code in re.findall("`(.*?)`", row.note)]
    calls = 0
    for code in codes:
        for node in ast.walk(ast.parse(code.removeprefix("with "))):
            resolved(node)
            if isinstance(node, ast.Call) and (callee := resolved(node.func)):
                keywords = {each.arg: None for each in node.keywords}
                is_method = "self" in inspect.signature(callee).parameters
                inspect.signature(callee).bind(*[None] * is_method, *node.args, **keywords)
                assert keywords.keys() <= set(keywords_of(callee) or keywords), code
                calls += 1
    assert calls > 100


def test_all_that_the_page_for_newcomers_advises_exists():
    page = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text("utf-8")
    ours = " ".join(re.findall(r"^\|.*?\|(.*)\|$", page, re.MULTILINE))
    names = re.findall(r"`((?:sg|sym|nn|optim|snp)\.[\w.]+)", ours)
    assert len(names) > 30
    assert all(resolved(ast.parse(name, mode="eval").body) for name in names)


def test_every_row_of_keywords_fits_some_function():
    taken = {}
    for label in (*MODULES.values(), "x"):
        owner = sg.Tensor if label == "x" else eval(label, SCOPE)
        for name in dir(owner):
            member = getattr(owner, name, None)
            if name[0] != "_" and callable(member) and member.__module__.startswith("symgrad"):
                taken[f"{label}.{name}"] = set(keywords_of(member) or ())
    for row in KEYWORDS:
        for prefix in row.within.split() or [""]:
            fitting = [known for label, known in taken.items() if label.startswith(prefix)]
            assert fitting, row
            assert all(any(ours in known for known in fitting) for ours in row.ours.split()), row


def test_no_row_hides_or_denies_a_member_of_ours():
    classes = [sg.Array, sg.Tensor, sg.Symbol, nn.Module, nn.Dense, optim.Adam, sg.Function]
    for cls, rows in zip([*classes, sg.Jitted], MEMBERS.values(), strict=True):
        for name in (name for row in rows for name in row.theirs.split()):
            found = [vars(base)[name] for base in cls.__mro__ if name in vars(base)]
            assert [type(each).__module__ for each in found] == ["symgrad._suggestions"], name
