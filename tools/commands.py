"""The subcommands and their options. Each delegates to a module of its own."""

from __future__ import annotations

import click
import numpy as np

from symgrad.compiler.export.header import check_prefix
from symgrad.compiler.export.processors import machine_for
from symgrad.ir.dtypes import DType
from symgrad.ir.types import Ints
from symgrad.tools import console, options
from symgrad.tools.checking import LOG, Check
from symgrad.tools.doctor import cache_report, clear_cache, machine_report
from symgrad.tools.exporting import export_model
from symgrad.tools.highlighting import highlighted
from symgrad.tools.profiling import profile_model
from symgrad.tools.running import run_model
from symgrad.tools.source import load, with_weights
from symgrad.tools.stages import ALL, STAGES, check_stage, listings


@click.command()
@click.argument("source")
@options.grad
@click.option("--stage", metavar="NAME", help=f"{', '.join(STAGES)} or {ALL}. [default: inferred]")
@click.option("--diff", is_flag=True, help="Show what the stage's pass changed; by default, all.")
@options.target
@options.architecture
@options.shapes
@options.dims
@options.opens
@options.dtypes
def ir(
    source: str,
    grad: bool,
    stage: str | None,
    diff: bool,
    target: str,
    architecture: str,
    shapes: dict[str, Ints],
    dims: dict[str, int],
    opens: dict[str, int],
    dtypes: dict[str, DType],
) -> None:
    """Prints the IR of SOURCE at one stage, or at all of them."""
    if stage is None:
        stage = ALL if diff else "inferred"
    if stage != ALL:
        check_stage(stage, target)
    model = load(source).declaring(shapes, dims, dtypes)
    model = model.with_gradients() if grad else model
    model.check_open(opens)
    for text in listings(model, stage, diff, target, architecture, opens):
        console.write(text, highlighted)


@click.command(context_settings={"show_default": True})
@click.argument("source")
@options.target
@options.shapes
@options.dims
@options.dtypes
@options.ranges
@click.option("--wrt", multiple=True, metavar="NAME", help="Check this input alone. Repeatable.")
@click.option("--order", type=click.IntRange(1), default=1, help="The highest derivative to check.")
@click.option(
    "--elements",
    type=click.IntRange(0),
    default=100,
    help="How many elements of each input to check, chosen at random; 0 is all.",
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="For the random draws.")
def check(
    source: str,
    target: str,
    shapes: dict[str, Ints],
    dims: dict[str, int],
    dtypes: dict[str, DType],
    ranges: dict[str, tuple[float, float]],
    wrt: tuple[str, ...],
    order: int,
    elements: int,
    seed: int,
) -> None:
    """Checks SOURCE against the interpreter, and its gradients by finite differences."""
    np.random.seed(seed)  # the file may draw its weights
    model = load(source).declaring(shapes, dims, dtypes)
    np.random.seed(seed)  # and it may have set a seed of its own
    with console.showing_progress(LOG):
        Check(target, order, ranges, wrt, elements or None).run(model, chosen_dtypes=dtypes)
    console.write("passed")


@click.command()
@click.argument("source")
@options.grad
@options.shapes
@options.dims
@options.dtypes
@options.ranges
def profile(
    source: str,
    grad: bool,
    shapes: dict[str, Ints],
    dims: dict[str, int],
    dtypes: dict[str, DType],
    ranges: dict[str, tuple[float, float]],
) -> None:
    """Times each CPU kernel of SOURCE on random inputs."""
    model = load(source).declaring(shapes, dims, dtypes)
    console.write(str(profile_model(model.with_gradients() if grad else model, ranges)))


@click.command()
@click.argument("source")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=FILE",
    help="An input in an .npy file. With no NAME=, an .npz file of several. Repeatable.",
)
@click.option("--output", metavar="FILE", help="An .npz file to write, instead of a summary.")
@options.weights
@options.target
def run(
    source: str, inputs: tuple[str, ...], output: str | None, weights: str | None, target: str
) -> None:
    """Computes the outputs of SOURCE, once."""
    run_model(with_weights(load(source), weights), inputs, output, target)


@click.command()
@click.argument("source")
@options.shapes
@options.dims
@options.open_ranges
@options.dtypes
@options.weights
@click.option("--name", default="model", show_default=True, help="Of the files, and a prefix in C.")
@click.option("--output", default=".", metavar="FOLDER", help="Where the files go.")
@click.option("--cpu", metavar="CPU", help="host (default), x86-64-v3, or another of LLVM's names.")
@click.option("--triple", metavar="TRIPLE", help="Another architecture, as in aarch64-linux-gnu.")
def export(
    source: str,
    shapes: dict[str, Ints],
    dims: dict[str, int],
    opens: dict[str, tuple[int, int]],
    dtypes: dict[str, DType],
    weights: str | None,
    name: str,
    output: str,
    cpu: str | None,
    triple: str | None,
) -> None:
    """Writes SOURCE as an object file, a C header and its weights, which need no Python."""
    check_prefix(name)
    machine = machine_for(cpu, triple)
    model = with_weights(load(source), weights).declaring(shapes, dims, dtypes)
    export_model(model, opens, name, output, machine, weights)


@click.command()
@click.option("--clear", is_flag=True, help="Delete symgrad's entries, and no other file.")
def cache(clear: bool) -> None:
    """Shows or clears the cache of compiled code."""
    console.write(clear_cache() if clear else cache_report())


@click.command()
def doctor() -> None:
    """Shows the versions, CPU, threads, cache and GPU that symgrad finds."""
    console.write(machine_report())
