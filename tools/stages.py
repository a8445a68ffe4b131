"""`symgrad ir`: a model's IR at the stages of compilation, and what each pass changed."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterator, Sequence

from symgrad.compiler import pipeline
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.pipeline import Stage
from symgrad.compiler.targets import is_device
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.ir.printer import graph_text
from symgrad.ir.step import Step
from symgrad.passes.inference import infer
from symgrad.runtime import native
from symgrad.tools.diffs import graph_diff
from symgrad.tools.model import Model

STAGES = ("graph", "inferred", *pipeline.STAGES)
ALL = "all"
_LAST_INTERPRETED = "decomposed"


def check_stage(stage: str, target: str) -> None:
    if stage not in STAGES:
        raise InputError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
    if target == "numpy" and STAGES.index(stage) > STAGES.index(_LAST_INTERPRETED):
        raise InputError(
            f"the target 'numpy' interprets the {_LAST_INTERPRETED!r} graph, and has no later stage"
        )
    if stage == ("asm" if is_device(target) else "ptx"):
        needed = "llvm" if is_device(target) else "cuda"
        raise InputError(f"stage {stage!r} needs --target {needed}")


def listings(
    model: Model, wanted: str, as_diff: bool, target: str, architecture: str
) -> Iterator[str]:
    """One stage, or `ALL`. Each comes as its pass ends, so one that fails hides no other."""
    processor = Gpu.chosen(architecture) if is_device(target) else native.host()
    last = _LAST_INTERPRETED if wanted == ALL and target == "numpy" else wanted
    before = None
    for stage in _stages(model, processor, wanted):
        if wanted in (ALL, stage.name):
            if as_diff and before is not None:
                yield _changes(before, stage, is_alone=wanted != ALL)
            else:
                yield (_heading(stage) if wanted == ALL else "") + stage.text()
        if stage.name == last:
            return
        before = stage


def _stages(model: Model, processor: pipeline.Processor, wanted: str) -> Iterator[Stage]:
    def of_graph(name: str, seconds: float | None, graph: Sequence[Value]) -> Stage:
        return Stage(name, seconds, Step((), (), graph), functools.partial(graph_text, graph))

    yield of_graph("graph", None, model.results)
    began = time.perf_counter()
    if wanted == "inferred":  # which alone may leave types open
        inferred = infer(model.results, model.shapes, model.dtypes).typed_outputs()
        yield of_graph("inferred", time.perf_counter() - began, inferred)
        return
    step = model.step(f"stage {wanted!r}")
    yield of_graph("inferred", time.perf_counter() - began, step.results)
    yield from pipeline.timed_stages(step, processor)


def _heading(stage: Stage, *remarks: str) -> str:
    timing = [] if stage.seconds is None else [f"{stage.seconds * 1e3:.1f} ms"]
    return f"== {', '.join([stage.name, *timing, *remarks])} ==\n"


def _changes(before: Stage, stage: Stage, is_alone: bool) -> str:
    """Past the graphs, each stage is in a language of its own, and so all of it is new."""
    if not isinstance(stage.ir, Step) or not isinstance(before.ir, Step):
        heading = _heading(stage, "a new form")
        return heading + stage.text() if is_alone else heading
    lines = graph_diff(before.ir.results, stage.ir.results)
    removed, added = (sum(line[0] == sign for line in lines) for sign in "-+")
    summary = f"-{removed} +{added} lines" if lines else "no change"
    return _heading(stage, summary) + "\n".join(lines)
