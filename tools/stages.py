"""`symgrad ir`: a model's IR at one stage of compilation."""

from __future__ import annotations

from symgrad.compiler import pipeline
from symgrad.ir.errors import InputError
from symgrad.ir.printer import graph_text
from symgrad.passes.inference import infer
from symgrad.runtime import native
from symgrad.tools.model import Model

STAGES = ("graph", "inferred", *pipeline.STAGES)
_LAST_INTERPRETED = "decomposed"


def check_stage(stage: str, target: str) -> None:
    if stage == "ptx":
        raise InputError("stage 'ptx' needs the target 'cuda', which this version does not have")
    if stage not in STAGES:
        raise InputError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
    if target == "numpy" and STAGES.index(stage) > STAGES.index(_LAST_INTERPRETED):
        raise InputError(
            f"the target 'numpy' interprets the {_LAST_INTERPRETED!r} graph, and has no later stage"
        )


def stage_text(model: Model, stage: str) -> str:
    if stage == "graph":
        return graph_text(model.results)
    if stage == "inferred":
        return graph_text(infer(model.results, model.shapes, model.dtypes).typed_outputs())
    return pipeline.stage_text(model.step(f"stage {stage!r}"), stage, native.host())
