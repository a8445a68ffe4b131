"""`symgrad ir`: a model's IR at the stages of compilation, and what each pass changed."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from symgrad.compiler import pipeline
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.pipeline import Stage
from symgrad.compiler.targets import is_device
from symgrad.ir.errors import InputError
from symgrad.ir.graph import Value
from symgrad.ir.printer import graph_text
from symgrad.ir.sizes import ShapeEnv, is_symbolic, optimising
from symgrad.ir.step import Step
from symgrad.passes.inference import infer
from symgrad.runtime import native
from symgrad.tools.diffs import graph_diff
from symgrad.tools.lengths import chosen_variant, legend, lengths_stay_open
from symgrad.tools.model import Model

STAGES = ("graph", "inferred", *pipeline.STAGES)
ALL = "all"
_LAST_INTERPRETED = "decomposed"
_CODE = ("llvm", "asm", "ptx")  # in which `$1` is no atom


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
    model: Model,
    wanted: str,
    as_diff: bool,
    target: str,
    architecture: str,
    sizes: Mapping[str, int],
) -> Iterator[str]:
    """One stage, or `ALL`. One that fails hides no other. `sizes` choose among the variants."""
    processor = Gpu.chosen(architecture) if is_device(target) else native.host()
    last = _LAST_INTERPRETED if wanted == ALL and target == "numpy" else wanted

    def texts(stages: Iterable[Stage], env: ShapeEnv | None = None) -> Iterator[str]:
        before = None
        for stage in stages:
            if wanted in (ALL, stage.name):
                with optimising(env):
                    if as_diff and before is not None:
                        text = _changes(before, stage, is_alone=wanted != ALL)
                    else:
                        text = (_heading(stage) if wanted == ALL else "") + stage.text()
                if env and stage.name != "graph" and not text.endswith(" ==\n"):
                    text += legend(env, "" if stage.name in _CODE else text)
                yield text
            if stage.name == last:
                return
            before = stage

    def symbolic(opened: Model, env: ShapeEnv | None, found: list[str]) -> None:
        found += texts(_stages(opened, processor, wanted), env)

    is_typing = wanted == "inferred"
    if wanted == "graph" or not lengths_stay_open(model, "llvm" if is_typing else target, sizes):
        yield from texts(_stages(model, processor, wanted))
        return
    variant = chosen_variant(model, sizes, symbolic, is_wide=is_typing and not sizes)
    found, problem = variant.result
    if is_typing and not sizes and (problem or not all(map(is_symbolic, variant.lengths.values()))):
        yield from texts(
            _stages(model, processor, wanted)
        )  # names say more than one size's numbers
        return
    yield from found
    if problem:
        raise problem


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
