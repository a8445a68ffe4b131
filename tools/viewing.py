"""`symgrad view`: a model's graphs and kernels, as one page for a browser."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import click

from symgrad.compiler import pipeline
from symgrad.compiler.cuda.gpu import Gpu
from symgrad.compiler.targets import is_device
from symgrad.drawing.diagram import Box
from symgrad.ir.atomic import replacing
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import GraphError, InputError
from symgrad.ir.graph import Node, Value, toposort
from symgrad.ir.sizes import ShapeEnv, optimising
from symgrad.ir.step import Step
from symgrad.ir.types import Ints
from symgrad.passes.gradient import NoGradientError, gradients
from symgrad.passes.inference import infer
from symgrad.runtime import native
from symgrad.tools import console, options
from symgrad.tools.lengths import chosen_variant, conditions, definitions, lengths_stay_open
from symgrad.tools.model import Model
from symgrad.tools.source import load
from symgrad.tools.stages import check_stage
from symgrad.tools.viewer.kernels import Kernels
from symgrad.tools.viewer.nodes import Nodes
from symgrad.tools.viewer.page import Details, Row, Tab, page

_Page = tuple[str, list[Exception]]
"""The HTML, and the warnings."""

_NOTES = {
    "Forward": "Constants and parameters are lines in the boxes that use them.",
    "Gradient": "∂ is the gradient of an operator. Forward values are lines in their users' boxes.",
    "Updates": "The parameters' next values. Gradients are lines in their users' boxes.",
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
    help=f"Also draw the graph at one of {', '.join(pipeline.GRAPH_STAGES)}; or list asm or ptx.",
)
@options.target
@options.architecture
@options.shapes
@options.dims
@options.opens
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
    opens: dict[str, int],
    dtypes: dict[str, DType],
) -> None:
    """Draws the graphs and kernels of SOURCE on one HTML page."""
    check_stage(stage, target)
    model = load(source).declaring(shapes, dims, dtypes)
    model.check_open(opens)
    processor = Gpu.chosen(architecture) if is_device(target) else native.host()

    def draw(shown: Model, env: ShapeEnv | None, pages: list[_Page]) -> None:
        nodes, warnings = Nodes(), list[Exception]()
        tabs = _graph_tabs(shown, nodes, needs_gradient=grad)
        compiled = shown.with_gradients() if grad else shown
        if stage in pipeline.GRAPH_STAGES:
            tabs.append(_stage_tab(compiled, stage, processor))
        if target != "numpy":
            tabs.append(_kernel_tab(compiled, nodes, processor, stage in ("asm", "ptx"), warnings))
        nodes.sign_boxes()
        with optimising(env):
            if env:
                tabs = [_with_legend(tab, env) for tab in tabs]
            pages.append((page(os.path.basename(source), tabs), warnings))

    def draw_compiled(shown: Model, env: ShapeEnv | None, pages: list[_Page]) -> None:
        shown.step("drawing the kernels")
        draw(shown, env, pages)

    pages: list[_Page] = []
    if lengths_stay_open(model, target, opens):
        pages, problem = chosen_variant(model, opens, draw_compiled).result
        if problem and opens:
            raise problem
    if not pages:
        draw(model, None, pages)
    ((text, warnings),) = pages
    for warning in warnings:
        console.complain("warning", warning)
    try:
        with replacing(output) as draft:
            draft.write_text(text, "utf-8")
    except OSError as failure:
        raise InputError(f"cannot write {output!r}: {failure.strerror}") from None
    console.write(f"wrote {output}")


def _with_legend(tab: Tab, env: ShapeEnv) -> Tab:
    """Puts the ranges and guards in a tab's note, and each box's atoms among its details."""

    def describe(box: Box[Any]) -> Details:
        details = tab.describe(box)
        rows = (row for section in details.sections.values() for row in section)
        texts = [*map(str, box.lines), *(row.text + " " + row.aside for row in rows)]
        atoms = definitions(env, " ".join([*texts, details.code.get("loops", "")]))
        return details._replace(sections={**details.sections, "Sizes": [*map(Row, atoms)]})

    return tab._replace(note=f"{tab.note}\nFor {', '.join(conditions(env))}.", describe=describe)


def _graph_tabs(model: Model, nodes: Nodes, needs_gradient: bool) -> list[Tab]:
    forward = set(toposort(model.outputs))
    updates = [(f"next {k}", y) for k, y in model.updates.items() if y.node not in forward]
    backward = [("updates", gradient) for gradient in _gradients_behind(updates, forward)]
    missing = []
    if needs_gradient or not backward:
        try:
            ys, xs = model.differentiable_part()
            backward += zip((f"∂ {x.node.name}" for x in xs), gradients(ys, xs), strict=True)
        except (InputError, NoGradientError) as problem:
            missing.append(Tab("Gradient", str(problem)))
    outputs = [*zip(model.output_names, model.outputs, strict=True)]
    parts = {"Forward": outputs, "Gradient": backward, "Updates": updates}
    values = [value for part in parts.values() for _, value in part]
    typed = iter(infer(values, model.shapes, model.dtypes).typed_outputs())
    tabs = []
    for title, part in parts.items():
        if part:
            diagram = nodes.draw([next(typed) for _ in part], [name for name, _ in part])
            tabs.append(Tab(title, _NOTES[title], diagram, nodes.describe))
    return tabs + missing


def _gradients_behind(updates: Sequence[tuple[str, Value]], forward: set[Node]) -> list[Value]:
    """Those that an optimiser reads. A gradient's nodes have the origins of forward ones."""
    origins = {node.origin for node in forward}
    own = (node for node in toposort(y for _, y in updates) if node.origin not in origins)
    read = dict.fromkeys(value for node in own for value in node.inputs)
    return [x for x in read if x.node.origin in origins and x.node not in forward]


def _compilation(step: Step, processor: pipeline.Processor) -> pipeline.Compilation[Any]:
    return pipeline.Compilation(step, pipeline.backend_for(processor))


def _stage_tab(model: Model, stage: str, processor: pipeline.Processor) -> Tab:
    nodes = Nodes()
    diagram = nodes.draw(
        _compilation(model.step(f"stage {stage!r}"), processor).graph(stage).results
    )
    nodes.sign_boxes()
    return Tab(stage.capitalize(), f"The graph at the stage {stage!r}.", diagram, nodes.describe)


def _kernel_tab(
    model: Model,
    nodes: Nodes,
    processor: pipeline.Processor,
    with_assembly: bool,
    warnings: list[Exception],
) -> Tab:
    """The graphs are worth a page even if there are too few shapes to compile them."""
    try:
        step = model.step("drawing the kernels")
    except (InputError, GraphError) as problem:
        warnings.append(problem)
        return Tab("Kernels", str(problem))
    plan = _compilation(step, processor).plan
    with optimising(step.env):
        kernels = Kernels(plan, processor, nodes.behind, with_assembly)
    nodes.mark_kernels(kernels.members)
    return Tab("Kernels", _NOTES["Kernels"], kernels.diagram, kernels.describe)
