"""Writes the type stubs from the functions' own signatures. `make stubs` runs it.

`sym` is filled at run time, so its stub holds the docstrings too. The other modules have real
definitions, where editors find those. Their stubs add whether a result is a symbol or a tensor,
in the terms of frontend/_typing.pyi.
"""

import builtins
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import symgrad as sg
from symgrad import sym
from symgrad._expressions.expression import BUILDERS, Expression
from symgrad.ir.dtypes import DType
from symgrad.ir.op import Op
from symgrad.ir.ops.tensor_distributions import WITH_TENSORS
from symgrad.ir.registry import OPERATORS

FRONTEND = Path(__file__).parents[1] / "frontend"
HEADER = """\
# Written by `make stubs`. Do not edit.
# mypy: disable-error-code="overload-overlap, override"

import builtins
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, Generic, Literal, NamedTuple, overload

import numpy as np

from symgrad._typing import DTypeLike, Input, Kind, Operand, Same
from symgrad.eager.tensor import Tensor
"""
IN_SCOPE = {*re.findall(r"\w+", HEADER.partition("\n\n")[2]), "Array", "ArrayLike"} - {"symgrad"}

Types = dict[str, str]
"""Annotations by parameter, and under "return". `ArrayLike` is an operand and `Array` a result."""


def flagged(*flags: str) -> list[Types]:
    """The overloads of a function that gives several results if one of these flags is set."""
    one = dict.fromkeys(flags, "Literal[False]") | {"return": "Array"}
    several = ({flag: "Literal[True]", "return": "tuple[Array, ...]"} for flag in flags)
    return [one, *several, {"return": "Any"}]


OVERLOADS = {  # of the definitions that can only say that they return `Any`
    "average": flagged("returned"),
    "indices": flagged("sparse"),
    "intersect1d": flagged("return_indices"),
    "linspace": flagged("retstep"),
    "logsumexp": flagged("return_sign"),
    "polyfit": flagged("cov"),
    "qr": [{"mode": "Literal['reduced', 'complete']", "return": "QRResult"}, {"return": "Array"}],
    "svd": [{"compute_uv": "Literal[True]", "return": "SVDResult"}, {}],
    "unique": flagged("return_index", "return_inverse", "return_counts"),
    "where": [{"x": "None", "y": "None", "return": "tuple[Array, ...]"}, {"return": "Array"}],
}


def spelt(annotation: Any) -> str:
    if get_origin(annotation) in (UnionType, Union):
        return " | ".join(map(spelt, get_args(annotation)))
    if annotation in (None, NoneType):
        return "None"
    if isinstance(annotation, str | type):
        return getattr(annotation, "__name__", annotation)
    return re.sub(r"\b(typing|collections\.abc|symgrad[a-z_.]*)\.", "", repr(annotation))


def accepted_for(attribute: Any) -> list[str]:
    """What a caller may pass for an operator's attribute, whose annotation is its normal form."""
    form, parts = get_origin(attribute), get_args(attribute)
    if form is Annotated:
        return accepted_for(parts[0])
    if form in (UnionType, Union):
        return [*dict.fromkeys(each for part in parts for each in accepted_for(part))]
    if form is tuple:
        entry = accepted_for(parts[0])
        return [*entry, f"Sequence[{' | '.join(entry)}]"]
    return ["DTypeLike" if attribute is DType else spelt(attribute)]


def result_count(op: Op, **flags: bool) -> int:
    attrs = {each.name: each.default for each in op.signature.attributes} | flags
    return op.output_count(attrs) - len(op.state(attrs))


def operator_overloads(op: Op) -> list[Types]:
    declared = inspect.signature(op.function, eval_str=True).parameters
    types = {"name": "str | None"}
    for at, (name, parameter) in enumerate(op.signature.parameters.items()):
        if parameter.is_input:
            types[name] = "ArrayLike" if parameter.is_needed else "ArrayLike | None"
        elif op in WITH_TENSORS and at < 2:
            types[name] = "ArrayLike"
        else:
            types[name] = " | ".join(accepted_for(declared[name].annotation))
    if op.gives_pieces:
        return [types | {"return": "tuple[Array, ...]"}]
    if (count := result_count(op)) > 1:
        return [types | {"return": f"tuple[{', '.join(['Array'] * count)}]"}]
    flags = [x for x in types if types[x] == "bool" and result_count(op, **{x: True}) > 1]
    return [types | each for each in flagged(*flags)] if flags else [types | {"return": "Array"}]


def defined_overloads(name: str, function: Any, operands: list[str]) -> list[Types]:
    """`operands` are the parameters in whose annotations `Any` stands for an operand."""
    types = {key: spelt(each) for key, each in function.__annotations__.items()}
    overloads = OVERLOADS.get(name, [{}]) if types["return"] == "Any" else [{}]
    for key in types.keys() & operands:
        types[key] = types[key].replace("Any", "Array" if key == "return" else "ArrayLike")
    return [types | each for each in overloads]


class Stub:
    """The stub of one module."""

    def __init__(self, module: ModuleType) -> None:
        self.module, self.imports, self.classes = module, set(), {}

    def text(self) -> str:
        names = getattr(self.module, "__all__", None) or [
            name for name in vars(self.module) if re.fullmatch(r"[^_].*|__array_.*", name)
        ]
        members = [text for name in sorted(names) for text in self.member(name)]
        imports = "\n".join(sorted(self.imports))
        return "\n\n".join([HEADER + imports, *self.classes.values(), *members]) + "\n"

    def member(self, name: str) -> Iterator[str]:
        member = getattr(self.module, name)
        function, is_sym = inspect.unwrap(member), self.module is sym
        if isinstance(member, ModuleType):
            self.imports.add(f"from {self.module.__name__} import {name} as {name}")
        elif name == "__array_api_version__":
            yield f"{name}: str"
        elif is_sym and "__signature__" in vars(function):
            yield self.function(name, member, operator_overloads(OPERATORS[name]))
        elif is_sym and name in BUILDERS:
            inputs = [x.name for x in OPERATORS[name].signature.inputs] if name in OPERATORS else []
            operands = [*inputs, "data", "return"] if "packed" not in name else []
            yield self.function(name, member, defined_overloads(name, function, operands))
        elif inspect.isfunction(member) and function.__module__.startswith(self.module.__name__):
            operands = ["arrays", "operands"]
            yield self.function(name, member, defined_overloads(name, function, operands))
        elif getattr(function, "__module__", "") == "builtins":
            yield f"{name} = {function.__name__}"
        else:
            self.imports.add(f"from {home_of(name, function)} import {name} as {name}")

    def function(self, name: str, function: Any, overloads: list[Types]) -> str:
        texts, signature = [], inspect.signature(function)
        for types in overloads:
            scope = inspect.unwrap(function).__globals__
            types = {key: self.resolved(each, scope) for key, each in types.items()}
            head = definition(name, signature, with_kinds(types, signature, self.module))
            doc = inspect.getdoc(function) if self.module is sym and not texts else None
            body = "\n" + textwrap.indent(quoted(doc), "    ") if doc else " ..."
            texts.append("@overload\n" * (len(overloads) > 1) + head + body)
        return "\n".join(texts)

    def resolved(self, annotation: str, scope: dict[str, Any]) -> str:
        """Spells out aliases, and brings the classes that `annotation` names into scope."""

        def resolve(match: re.Match[str]) -> str:
            name = match[0]
            if hasattr(builtins, name):
                return f"builtins.{name}" if hasattr(self.module, name) else name
            if name in IN_SCOPE or name not in scope:
                return name
            if not isinstance(meant := scope[name], type):
                return self.resolved(spelt(meant), scope)
            if meant.__name__ in IN_SCOPE:
                return meant.__name__
            if hasattr(meant, "_fields") and "'Array'" in repr(meant.__annotations__):
                fields = "".join(f"\n    {field}: Kind" for field in meant._fields)
                self.classes[name] = f"class {name}(NamedTuple, Generic[Kind]):{fields}"
                return f"{name}[Array]"
            alias = f" as {name}" * (name in getattr(self.module, "__all__", ()))
            self.imports.add(f"from {meant.__module__} import {name}{alias}")
            return name

        return re.sub(r"(?<![\w.'])[A-Za-z_]\w*(?![\w.'])", resolve, annotation)


def home_of(name: str, member: Any) -> str:
    """The module from which a member that needs no stub can be imported."""
    for path, module in sorted(sys.modules.items()):
        if path.startswith("symgrad.numpy._") and name in getattr(module, "__all__", ()):
            return path
    return member.__module__


def with_kinds(types: Types, signature: inspect.Signature, module: ModuleType) -> Types:
    """Has the operands decide the kind of the result."""
    operands = [key for key in types if key != "return" and re.search(r"\bArray", types[key])]
    inputs = [signature.parameters[key] for key in operands if key != "stream"]
    is_alone = len(inputs) == 1 and inputs[0].kind is not inspect.Parameter.VAR_POSITIONAL
    is_draw = all(each.default is not each.empty for each in inputs)
    follows = module is sym and (is_alone or is_draw)
    operand, result = ("Input[Same]", "Same") if follows else ("Operand[Kind]", "Kind")
    if not operands:
        result = "Symbol" if module is sym else "Tensor"
    pattern = r"Sequence\[ArrayLike\]|\bArray(Like)?\b"
    return {k: re.sub(pattern, result if k == "return" else operand, v) for k, v in types.items()}


class Verbatim(str):
    __repr__ = str.__str__


def definition(name: str, signature: inspect.Signature, types: Types) -> str:
    """The `def` line, with a line for each parameter if they do not fit on one."""
    parameters = []
    for each in signature.parameters.values():
        annotation, default = types[each.name], each.default
        if default is None and not re.search(r"^Any$|\bNone$", annotation):
            annotation += " | None"
        if isinstance(default, DType):
            default = default.name
        is_simple = isinstance(default, int | float | str | tuple | None)
        if default is not each.empty and (not is_simple or annotation == "Literal[True]"):
            default = Verbatim("...")
        parameters.append(each.replace(annotation=Verbatim(annotation), default=default))
    listed = str(inspect.Signature(parameters))[1:-1]
    if len(f"def {name}({listed}) -> {types['return']}: ...") > 100:
        listed = "\n    " + re.sub(r", (?=\**\w+: |[*/](,|$))", ",\n    ", listed) + ",\n"
    return f"def {name}({listed}) -> {types['return']}:"


def quoted(doc: str) -> str:
    return '"""' + doc.replace("\\", "\\\\") + ("\n" if "\n" in doc else "") + '"""'


def tensor_results() -> str:
    """Retypes what `Expression` says gives `Self`: a symbol prevails, and no result is a weight."""
    lines = [
        "from symgrad._expressions.methods import Axes",
        "from symgrad.eager.tensor_base import TensorBase\n",
        "class TypedResults(TensorBase):",
        "    _prevailing_kind: None  # type: ignore[assignment]",
        "    @property\n    def _kind(self) -> Tensor: ...",
    ]
    for name in dir(Expression):
        member = getattr(Expression, name, None)
        function = member.fget if isinstance(member, property) else member
        if not inspect.isfunction(function) or re.match("_[^_]", name):
            continue
        signature = inspect.signature(function)
        if function.__name__ == "<lambda>":  # one of Python's operators
            types = {"return": "Self"}
        else:
            types = dict(inspect.unwrap(function).__annotations__)
        if "Self" in types["return"]:
            operands = signature.parameters.keys() & {"other", "b", "indices", "min", "max"}
            types |= dict.fromkeys(operands, "Operand[Kind]") | {"self": "Any"}
            types["return"] = types["return"].replace("Self", "Kind" if operands else "Tensor")
            text = definition(name, signature, types).replace("self: Any", "self") + " ..."
            if getattr(member, "fset", None):
                text += f"\n@{name}.setter\ndef {name}(self, values: Any) -> None: ..."
            lines.append(textwrap.indent("@property\n" * (function is not member) + text, "    "))
    return HEADER + "\n".join(lines) + "\n"


def stubs() -> dict[Path, str]:
    """The text of each generated stub, by its path."""
    modules = {"sym": sym, "special": sg.special, "numpy/__init__": sg.numpy}
    modules |= {"numpy/linalg": sg.numpy.linalg, "numpy/fft": sg.numpy.fft}
    texts = {path: Stub(module).text() for path, module in modules.items()}
    texts["eager/_typed_results"] = tensor_results()
    return {FRONTEND / f"{path}.pyi": text for path, text in texts.items()}


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8", newline="\n")
