"""Narrows a wrong answer down to a pass, and inside it to a rewrite, a kernel or an operator.

Graphs and statements are interpreted, so the first that are wrong convict their pass. The rest runs
only as native code, so there the search undoes one decision at a time until the answer is right.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from symgrad.compiler.bisection import undoing
from symgrad.compiler.bisection.statements import interpret_statements
from symgrad.compiler.bisection.trials import Outcome, attempt, run_from
from symgrad.compiler.interpreter import evaluator
from symgrad.compiler.pipeline import back_end, run_passes
from symgrad.compiler.schedule.fuse import Fused
from symgrad.compiler.targets import processor_of
from symgrad.ir.dtypes import Array
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Node, toposort
from symgrad.ir.origin import Origin
from symgrad.ir.step import Step

_ORIGINS_SHOWN = 5


class Culprit(NamedTuple):
    stage: str | None
    """What the pass at fault gives, if the search could tell."""
    evidence: str
    origins: Sequence[Origin] = ()
    """The user's operators that it goes wrong on."""

    def __str__(self) -> str:
        verdict = f"it goes wrong in the pass {self.stage!r}" if self.stage else "no pass is named"
        lines = [f"{verdict}: {self.evidence}"]
        lines += [f"  in {origin}" for origin in self.origins[:_ORIGINS_SHOWN]]
        if more := self.origins[_ORIGINS_SHOWN:]:
            lines.append(f"  and {len(more)} more")
        return "\n".join(lines)


def find_culprit(
    step: Step, inputs: Sequence[Array], target: str, is_right: Callable[[Outcome], bool]
) -> Culprit:
    """For a step whose outcome on a compiled target is known not to be right."""
    try:
        return _Search(step, inputs, target, is_right).run()
    except CompilerError as problem:  # which must not hide the wrong answer
        return Culprit(None, f"the search for it failed, as {problem}")


def _first_wrong(count: int, is_right: Callable[[int], bool]) -> int:
    """Which of some changes turns right to wrong. `is_right(n)` tries the first `n` of them."""
    return bisect.bisect_left(range(1, count), True, key=lambda n: not is_right(n))


def _origins(nodes: Iterable[Node]) -> list[Origin]:
    return list(dict.fromkeys(node.origin for node in nodes))


class _Search:
    def __init__(
        self, step: Step, inputs: Sequence[Array], target: str, is_right: Callable[[Outcome], bool]
    ) -> None:
        self._step, self._inputs, self._target, self._is_right = step, inputs, target, is_right
        self._variables = [*step.arguments, *step.parameters]
        self._processor = processor_of(target)
        self._back_end = back_end(self._processor)

    def run(self) -> Culprit:
        stages: dict[str, Any] = {}
        last_graph, graph = None, self._step
        for name, ir in run_passes(self._step, self._processor, verified=True):
            if isinstance(ir, Step):
                if not self._interprets_right(ir):
                    return self._in_graph_pass(name, last_graph, graph)
                last_graph, graph = name, ir
            stages[name] = ir
        assert last_graph is not None
        fused, plan = stages["fused"], stages["plan"]
        if not self._is_right(attempt(interpret_statements, fused, graph, self._inputs)):
            return Culprit("fused", "its statements are wrong when interpreted, one after another")
        if self._runs_right("plan", plan):
            return Culprit(
                None,
                "compiled afresh, it is right. Either the cached program is wrong "
                "(symgrad cache --clear), or the result changes from call to call",
            )
        if self._runs_right("plan", undoing.unshared(plan)):
            return Culprit(
                "plan",
                "the result is right if no buffers share memory. "
                "A kernel that writes outside its buffers would look the same",
            )
        if self._runs_right("fused", undoing.taken_apart(fused)):
            return self._in_fusion(fused)
        return self._in_code(last_graph, graph)

    def _interprets_right(self, graph: Step) -> bool:
        return self._is_right(attempt(evaluator(self._variables, graph.results), *self._inputs))

    def _runs_right(self, stage: str, ir: object) -> bool:
        return self._is_right(run_from(stage, ir, self._target, self._step, self._inputs))

    def _run_unfused(self, stage: str, graph: Step) -> Outcome:
        _, fused = next(run_passes(graph, self._processor, after=stage))
        return run_from("fused", undoing.taken_apart(fused), self._target, graph, self._inputs)

    def _in_graph_pass(self, stage: str, previous: str | None, before: Step) -> Culprit:
        ration = undoing.RationedRules(self._back_end.rules)
        using = self._back_end._replace(rules=ration.rules)

        def is_right(rewrites: float) -> bool:
            ration.allow(rewrites)
            passes = run_passes(before, self._processor, using=using, after=previous)
            return self._interprets_right(next(passes)[1])

        if not is_right(0) or is_right(math.inf):
            return Culprit(stage, "its graph is the first that is wrong when interpreted")
        made = ration.made
        rule, node = made[_first_wrong(len(made), is_right)]
        evidence = f"its graph is right until the rule {rule.name} rewrites a {node.op.name}"
        return Culprit(stage, evidence, [node.origin])

    def _in_fusion(self, fused: Fused) -> Culprit:
        parts = undoing.parts_of(fused)
        wrong = _first_wrong(
            len(parts), lambda kept: self._runs_right("fused", undoing.taken_apart(fused, kept))
        )
        return Culprit(
            "fused",
            "the result is right until one region is fused and tiled. "
            "Wrong code for that region's kernel would look the same",
            _origins(statement.node for stage in parts[wrong].stages for statement in stage),
        )

    def _in_code(self, stage: str, graph: Step) -> Culprit:
        nodes = [node for node in toposort(graph.results) if node.inputs]

        def is_right(count: int) -> bool:
            """With the first nodes compiled, and the rest interpreted."""
            compiled = set(nodes[:count])
            read = [*(x for node in nodes[count:] for x in node.inputs), *graph.results]
            crossing = [x for x in dict.fromkeys(read) if x.node in compiled]
            outcome = self._run_unfused(stage, Step(graph.arguments, graph.parameters, crossing))
            if not isinstance(outcome, Exception):
                rest = evaluator([*self._variables, *crossing], graph.results)
                outcome = attempt(rest, *self._inputs, *outcome)
            return self._is_right(outcome)

        if not nodes or is_right(len(nodes)):
            return Culprit("llvm", "each operator is right, but not what the call hands back")
        node = nodes[_first_wrong(len(nodes), is_right)]
        evidence = (
            f"with nothing fused, the result is right until one {node.op.name} is compiled rather "
            "than interpreted. Wrong loops for it, from the pass 'plan', would look the same"
        )
        return Culprit("llvm", evidence, [node.origin])
