"""`symgrad view`: a model's graphs and kernels, as one page for a browser."""

from __future__ import annotations

import os
from typing import Any

import click

from symgrad.compiler import pipeline
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.targets import check_target_name, is_device
from symgrad.ir.atomic import replacing
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.step import Step
from symgrad.ir.types import Ints
from symgrad.passes.gradient import NoGradientError, gradients
from symgrad.passes.inference import infer
from symgrad.runtime import native
from symgrad.runtime.cuda.ptx import ARCHITECTURES
from symgrad.tools import console, options
from symgrad.tools.model import Model
from symgrad.tools.source import load
from symgrad.tools.stages import check_stage
from symgrad.tools.viewer.kernels import Kernels
from symgrad.tools.viewer.nodes import Nodes
from symgrad.tools.viewer.page import Tab, page

_GRAPH_STAGES = pipeline.STAGES[: pipeline.STAGES.index("fused")]
_NOTES = {
    "Forward": "Constants and parameters are lines in the boxes that use them.",
    "Gradient": "∂ is the gradient of an operator. Forward values are lines in their users' boxes.",
    "Updates": "The next values of the parameters. Forward values are lines in their users' boxes.",
    "Kernels": "Each box is a fusion group. Blue ones hold a matrix product. Grey ones run ahead, "
    "and again only when a parameter has changed.",
}


@click.command()
@click.argument("source")
@click.option(
    "--output", default="symgrad-view.html", show_default=True, metavar="FILE", help="The page."
)
@click.option("--grad", is_flag=True, help="Compile the gradients into the kernels too.")
@click.option(
    "--stage",
    default="inferred",
    metavar="NAME",
    help=f"Also draw the graph at one of {', '.join(_GRAPH_STAGES)}; or list asm or ptx.",
)
@click.option("--target", default="llvm", metavar="T", help="As for ir.")
@click.option("--arch", "architecture", default=ARCHITECTURES[-1], type=click.Choice(ARCHITECTURES))
@options.shapes
@options.dims
@options.dtypes
def view(
    source: str,
    output: str,
    grad: bool,
    stage: str,
    target: str,
    architecture: str,
    shapes: dict[str, Ints],
    dims: dict[str, int],
    dtypes: dict[str, DType],
) -> None:
    """Draws the graphs and kernels of SOURCE on one HTML page."""
    check_target_name(target)
    check_stage(stage, target)
    model = load(source).declaring(shapes, dims, dtypes)
    nodes = Nodes()
    tabs = _graph_tabs(model, nodes, needs_gradient=grad)
    compiled = model.with_gradients() if grad else model
    processor = Gpu.chosen(architecture) if is_device(target) else native.host()
    if stage in _GRAPH_STAGES:
        tabs.append(_stage_tab(compiled, stage, processor))
    if target != "numpy":
        tabs.append(_kernel_tab(compiled, nodes, processor, stage in ("asm", "ptx")))
    nodes.sign_boxes()
    try:
        with replacing(output) as draft:
            draft.write_text(page(os.path.basename(source), tabs), "utf-8")
    except OSError as problem:
        raise InputError(f"cannot write {output!r}: {problem.strerror}") from None
    console.write(f"wrote {output}")


def _graph_tabs(model: Model, nodes: Nodes, needs_gradient: bool) -> list[Tab]:
    """A training step has its gradients among its updates, so it gets no others unasked."""
    is_training = any(model.variables[name].attrs["trainable"] for name in model.updates)
    parts = {"Forward": dict(zip(model.output_names, model.outputs, strict=True))}
    missing = []
    if needs_gradient or not is_training:
        try:
            ys, xs = model.differentiable_part()
            names = (f"∂ {x.node.name}" for x in xs)
            parts["Gradient"] = dict(zip(names, gradients(ys, xs), strict=True))
        except (InputError, NoGradientError) as problem:
            missing.append(Tab("Gradient", str(problem)))
    if is_training:
        parts["Updates"] = {f"next {name}": value for name, value in model.updates.items()}
    values = [value for part in parts.values() for value in part.values()]
    typed = iter(infer(values, model.shapes, model.dtypes).typed_outputs())
    diagrams = {title: nodes.draw([next(typed) for _ in p], [*p]) for title, p in parts.items()}
    drawn = [Tab(title, _NOTES[title], each, nodes.describe) for title, each in diagrams.items()]
    return drawn + missing


def _after(name: str, step: Step, processor: pipeline.Processor) -> Any:
    return next(ir for each, ir in pipeline.run_passes(step, processor) if each == name)


def _stage_tab(model: Model, stage: str, processor: pipeline.Processor) -> Tab:
    nodes = Nodes()
    diagram = nodes.draw(_after(stage, model.step(f"stage {stage!r}"), processor).results)
    nodes.sign_boxes()
    return Tab(stage.capitalize(), f"The graph at the stage {stage!r}.", diagram, nodes.describe)


def _kernel_tab(
    model: Model, nodes: Nodes, processor: pipeline.Processor, with_assembly: bool
) -> Tab:
    """The graphs are worth a page even if there are too few shapes to compile them."""
    try:
        step = model.step("drawing the kernels")
    except (InputError, GraphError) as problem:
        click.echo(f"warning: {problem}", err=True)
        return Tab("Kernels", str(problem))
    kernels = Kernels(_after("plan", step, processor), processor, nodes.behind, with_assembly)
    nodes.mark_kernels(kernels.members)
    return Tab("Kernels", _NOTES["Kernels"], kernels.diagram, kernels.describe)
