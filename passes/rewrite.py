"""The rewrite engine: peephole rules, with common-subexpression and dead-code elimination."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from symgrad.ir.attributes import exact_key
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Node, Value, transform
from symgrad.ir.op import Op
from symgrad.ir.ops.sources import variable
from symgrad.ir.origin import inheriting
from symgrad.passes.decompose import decompose

_MAX_DEPTH = 40  # rewrites of one node's rewrites; more means that rules undo one another

Replace = Callable[[Node], Value | Sequence[Value] | None]


class Rewrite(NamedTuple):
    """A rule. `replace` gives a node's new output or outputs, made of any operators, or `None`."""

    replace: Replace
    applies_to: tuple[Op | type[Op], ...]
    is_late: bool = False
    """Whether it hides a form that hoisting looks for, and so waits until after that."""

    @property
    def name(self) -> str:
        return self.replace.__name__

    def matches(self, op: Op) -> bool:
        return any(
            op is target or (isinstance(target, type) and isinstance(op, target))
            for target in self.applies_to
        )


class RuleSet(list[Rewrite]):
    """Rules, in the order in which they are tried."""

    def on(self, *applies_to: Op | type[Op], is_late: bool = False) -> Callable[[Replace], Replace]:
        """Decorates a rule for some operators, or kinds of them."""

        def add(replace: Replace) -> Replace:
            self.append(Rewrite(replace, applies_to, is_late))
            return replace

        return add


def rewrite(outputs: Sequence[Value], rules: Iterable[Rewrite]) -> list[Value]:
    """Rewrites a graph of primitives until no rule applies to any node."""
    return transform(outputs, _Engine(tuple(rules)).visit)


_MATCHING: dict[tuple[Rewrite, ...], dict[Op, list[Rewrite]]] = {}
"""Caches each rule set's matches by operator across runs, since eager graphs are tiny."""


class _Engine:
    def __init__(self, rules: tuple[Rewrite, ...]) -> None:
        self._all_rules = rules
        self._rules = _MATCHING.setdefault(rules, {})
        self._seen: defaultdict[Op, dict[Hashable, Sequence[Value]]] = defaultdict(dict)
        self._final: set[Value] = set()
        self._trail: list[str] = []

    def visit(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        key = node if node.op is variable else (*inputs, exact_key(node.attrs))
        seen = self._seen[node.op]
        if key not in seen:
            seen[key] = self._improve(node.with_inputs(inputs))
            self._final.update(seen[key])
        return seen[key]

    def _improve(self, node: Node) -> Sequence[Value]:
        if node.op not in self._rules:
            self._rules[node.op] = [rule for rule in self._all_rules if rule.matches(node.op)]
        with inheriting(node.name, node.origin):
            for rule in self._rules[node.op]:
                if (better := rule.replace(node)) is not None:
                    return self._accept(
                        [better] if isinstance(better, Value) else better, node, rule
                    )
        return node.outputs

    def _accept(self, better: Sequence[Value], node: Node, rule: Rewrite) -> Sequence[Value]:
        for old, new in zip(node.outputs, better, strict=True):
            if new.type != old.type:
                raise CompilerError(f"rule {rule.name} turned {old.type} into {new.type}")
        if len(self._trail) > _MAX_DEPTH:
            raise CompilerError(f"rules {', '.join(sorted(set(self._trail)))} never finish")
        self._trail.append(rule.name)
        results = transform(decompose(better, self._final), self.visit, self._final)
        self._trail.pop()
        return results
