"""`symgrad ir`: a model's IR at one stage of compilation."""

from __future__ import annotations

from symgrad.compiler import pipeline
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.targets import is_device
from symgrad.ir.errors import InputError
from symgrad.ir.printer import graph_text
from symgrad.passes.inference import infer
from symgrad.runtime import native
from symgrad.tools.model import Model

STAGES = ("graph", "inferred", *pipeline.STAGES)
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


def stage_text(model: Model, stage: str, target: str, architecture: str) -> str:
    if stage == "graph":
        return graph_text(model.results)
    if stage == "inferred":
        return graph_text(infer(model.results, model.shapes, model.dtypes).typed_outputs())
    processor = Gpu.chosen(architecture) if is_device(target) else native.host()
    return pipeline.stage_text(model.step(f"stage {stage!r}"), stage, processor)
