"""Narrows a wrong answer down to a pass, and inside it to a rewrite, a kernel or an operator.

Graphs and statements are interpreted, so the first that are wrong convict their pass. The rest runs
only as native code, so there the search undoes one decision at a time until the answer is right.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from symgrad.compiler import pipeline
from symgrad.compiler.bisection import undoing
from symgrad.compiler.bisection.statements import interpret_statements
from symgrad.compiler.bisection.trials import Outcome, attempt, run_plan
from symgrad.compiler.interpreter import evaluator
from symgrad.compiler.plan.actions import Plan
from symgrad.compiler.schedule.fuse import Fused
from symgrad.compiler.targets import processor_of
from symgrad.ir.dtypes import Array, as_pairs, from_pairs
from symgrad.ir.errors import CompilerError
from symgrad.ir.graph import Node, toposort
from symgrad.ir.origin import Origin
from symgrad.ir.step import Step
from symgrad.passes.split_complex import has_complex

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
        compilation = pipeline.Compilation(step, pipeline.backend_for(processor_of(target)))
        if not has_complex(compilation.graph("decomposed")):
            return _Search(step, inputs, target, is_right).run()

        def has_right_pairs(outcome: Outcome) -> bool:
            dtypes = (y.dtype for y in step.results)
            if not isinstance(outcome, Exception):
                outcome = [*map(from_pairs, outcome, dtypes)]
            return is_right(outcome)

        # The interpreter splits complex numbers too, so the search starts after that.
        pairs = [*map(as_pairs, inputs)]
        return _Search(compilation.graph("split"), pairs, target, has_right_pairs).run()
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
        self._backend = pipeline.backend_for(processor_of(target))

    def run(self) -> Culprit:
        compilation = pipeline.Compilation(self._step, self._backend, verified=True)
        graph = self._step
        for graph_pass in pipeline.GRAPH_PASSES:
            before, graph = graph, compilation.graph(graph_pass.name)
            if graph is not before and not self._interprets_right(graph):
                return self._in_graph_pass(graph_pass, before)
        fused, plan = compilation.fused, compilation.plan
        if not self._is_right(attempt(interpret_statements, fused, graph, self._inputs)):
            return Culprit("fused", "its statements are wrong when interpreted, one after another")
        if self._runs_right(plan):
            return Culprit(
                None,
                "compiled afresh, it is right. Either the cached program is wrong "
                "(symgrad cache --clear), or the result changes from call to call",
            )
        if self._runs_right(undoing.unshared(plan)):
            return Culprit(
                "plan",
                "the result is right if no buffers share memory. "
                "A kernel that writes outside its buffers would look the same",
            )
        if self._runs_right(self._unfused(fused)):
            return self._in_fusion(fused)
        return self._in_code(graph)

    def _interprets_right(self, graph: Step) -> bool:
        return self._is_right(attempt(evaluator(self._variables, graph.results), *self._inputs))

    def _runs_right(self, plan: Plan) -> bool:
        return self._is_right(run_plan(plan, self._target, self._step, self._inputs))

    def _unfused(self, fused: Fused, kept: int = 0) -> Plan:
        return pipeline.PLAN(undoing.taken_apart(fused, kept), self._backend)

    def _run_unfused(self, graph: Step) -> Outcome:
        fused = pipeline.FUSE(pipeline.BUFFERIZE(graph, self._backend), self._backend)
        return run_plan(self._unfused(fused), self._target, graph, self._inputs)

    def _in_graph_pass(self, graph_pass: pipeline.Pass[Step, Step], before: Step) -> Culprit:
        ration, stage = undoing.RationedRules(self._backend.rules), graph_pass.name
        rationed = replace(self._backend, rules=ration.rules)

        def is_right(rewrites: float) -> bool:
            ration.allow(rewrites)
            return self._interprets_right(graph_pass(before, rationed))

        if not is_right(0) or is_right(math.inf):
            return Culprit(stage, "its graph is the first that is wrong when interpreted")
        made = ration.made
        rule, node = made[_first_wrong(len(made), is_right)]
        evidence = f"its graph is right until the rule {rule.name} rewrites a {node.op.name}"
        return Culprit(stage, evidence, [node.origin])

    def _in_fusion(self, fused: Fused) -> Culprit:
        parts = undoing.parts_of(fused)
        wrong = _first_wrong(len(parts), lambda kept: self._runs_right(self._unfused(fused, kept)))
        return Culprit(
            "fused",
            "the result is right until one region is fused and tiled. "
            "Wrong code for that region's kernel would look the same",
            _origins(statement.node for stage in parts[wrong].stages for statement in stage),
        )

    def _in_code(self, graph: Step) -> Culprit:
        nodes = [node for node in toposort(graph.results) if node.inputs]

        def is_right(count: int) -> bool:
            """With the first nodes compiled, and the rest interpreted."""
            compiled = set(nodes[:count])
            read = [*(x for node in nodes[count:] for x in node.inputs), *graph.results]
            crossing = [x for x in dict.fromkeys(read) if x.node in compiled]
            outcome = self._run_unfused(Step(graph.arguments, graph.parameters, crossing))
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
