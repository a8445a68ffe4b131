"""Every public function and class describes its arguments and its result, and its examples run."""

import doctest
import importlib
import inspect
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import symgrad as sg
import symgrad.numpy as snp
from symgrad import nn, optim, sym
from symgrad.eager import modes, operations

MODULES = [
    "symgrad",
    *(f"symgrad.{name}" for name in ("sym", "nn", "nn.initializers", "optim", "graph_util", "ops")),
    *(f"symgrad.{name}" for name in ("numpy", "numpy.fft", "numpy.linalg", "special")),
    *(f"symgrad.{name}" for name in ("testing", "onnx", "distributed", "cuda")),
]
SCOPE = {"np": np, "sg": sg, "sym": sym, "nn": nn, "optim": optim, "snp": snp}
INTERNAL_CONSTRUCTORS = {"DeviceArray", "Function", "Jitted", "Model", "ParamGroup", "Symbol"}


def is_ours(thing):
    return callable(thing) and (getattr(thing, "__module__", None) or "").startswith("symgrad")


def members(cls):
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        member = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if (name == "__call__" or not name.startswith("_")) and is_ours(member):
            yield name, member


def public_api():
    """Each public function, class, method and property, under the first name that it has."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        for name in getattr(module, "__all__", None) or [x for x in dir(module) if x[0] != "_"]:
            if is_ours(thing := getattr(module, name)):
                found.setdefault(thing, f"{module.__name__}.{name}")
                for member_name, member in members(thing) if inspect.isclass(thing) else ():
                    found.setdefault(member, f"{module.__name__}.{name}.{member_name}")
    return {name: thing for thing, name in found.items()}


def omissions(thing):
    """The arguments that a docstring does not name, and "the result" if it does not describe it."""
    if not (doc := (inspect.getdoc(thing) or "").partition("Example:\n")[0]):
        return ["a docstring"]
    is_class = inspect.isclass(thing)
    if is_class and (thing.__name__ in INTERNAL_CONSTRUCTORS or not is_ours(thing.__init__)):
        return []
    signature = inspect.signature(thing.__init__ if is_class else thing)
    code = re.findall(r"`([^`]*)`", doc) + re.findall(r"^    \**(\w+):", doc, re.MULTILINE)
    named = {"self", "cls", *re.findall(r"\w+", " ".join(code))}
    missing = [name for name in signature.parameters if name not in named]
    # A summary is a noun phrase, which is the result, or starts with a verb such as "Joins".
    is_action = re.match(r"(\w+ly )?(?!This )[A-Z]?[a-z]+[^su\W]s\b", doc)
    has_result = signature.return_annotation not in (None, "None")
    if has_result and is_action and not re.search(r"\b([Rr]eturns|gives)\b", doc):
        missing.append("the result")
    return missing


def test_every_argument_and_result_is_described():
    api = public_api()
    assert {"symgrad.sym.conv2d", "symgrad.nn.Dense.forward", "symgrad.numpy.sum"} <= api.keys()
    assert {name: found for name, thing in api.items() if (found := omissions(thing))} == {}


def test_omissions_are_noticed():
    def join(data, axis=0) -> list:
        """Joins `data` along an axis.

        Example:
            >>> join([], axis=0)  # `axis` returns
        """

    assert omissions(join) == ["axis", "the result"]
    assert omissions(lambda: None) == ["a docstring"]


def test_an_operator_takes_shared_arguments_from_its_module():
    listed = re.findall(r"^    (\w+):", sym.dropout.__doc__ + sym.conv2d.__doc__, re.MULTILINE)
    assert listed == [
        *inspect.signature(sym.dropout).parameters,
        *inspect.signature(sym.conv2d).parameters,
    ]


def docstrings_with_examples():
    """Those of the public names, and of what the modules behind them define."""
    things = public_api()
    for name, module in [*sys.modules.items()]:
        if name.partition(".")[0] == "symgrad":
            things |= {name: module} | {
                f"{name}.{k}": x for k, x in vars(module).items() if is_ours(x)
            }
    return {x.__doc__: name for name, x in reversed(things.items()) if ">>>" in (x.__doc__ or "")}


def run_examples(target):
    if target == "numpy":
        modes.target_for = operations.target_for = lambda place: place.name if place else "numpy"
        defaults = inspect.unwrap(sg.compile).__kwdefaults__
        defaults["target"] = os.environ["SYMGRAD_TEST_TARGETS"] = "numpy"
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner()
    for docstring, name in docstrings_with_examples().items():
        np.random.seed(0)
        nn.clear_parameters()
        runner.run(parser.get_doctest(docstring, SCOPE, name, None, 0))
    assert runner.tries > 300 and not runner.failures


@pytest.mark.parametrize("target", ["numpy", pytest.param("llvm", marks=pytest.mark.exhaustive)])
def test_the_examples_print_what_they_claim(target, tmp_path):
    """In a process of their own, since eager tensors cache what runs their operators."""
    command = [sys.executable, "-P", "-W", "error", __file__, target]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    run_examples(sys.argv[1])
