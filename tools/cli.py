"""The commands and their options. Every failure ends here, as one message and a status."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NoReturn

import click
import numpy as np

from symgrad import __version__
from symgrad.compiler.export.header import check_prefix
from symgrad.compiler.export.processors import machine_for
from symgrad.compiler.targets import check_target_name
from symgrad.ir.dtypes import DType
from symgrad.ir.errors import CompilerError, GraphError
from symgrad.ir.types import Ints
from symgrad.runtime.cuda.ptx import ARCHITECTURES
from symgrad.tools import console, options
from symgrad.tools.checking import Check
from symgrad.tools.exporting import export_model
from symgrad.tools.profiling import profile_model
from symgrad.tools.running import run_model
from symgrad.tools.source import load, with_weights
from symgrad.tools.stages import STAGES, check_stage, stage_text

_INTERRUPTED = 130


def _existing_target(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        check_target_name(name)
    except ValueError as problem:
        raise click.BadParameter(str(problem)) from None
    return name


_grad = click.option(
    "--grad", is_flag=True, help="Add the gradients of the float inputs to the outputs."
)
_target = click.option(
    "--target",
    default="llvm",
    metavar="T",
    callback=_existing_target,
    help="llvm (default), numpy, cuda or cuda-sim.",
)
_weights = click.option(
    "--weights", metavar="FILE", help="Take the parameters' values from a safetensors file."
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def symgrad() -> None:
    """Runs a graph, exports it for C, shows its IR, checks its gradients, or times its kernels.

    SOURCE is an ONNX file, a file that sg.save wrote, or model.py:name, where name is a symbol, a
    list of symbols, a Graph, a compiled function, an ONNX model, or a function of no arguments that
    returns one of these.
    """


@symgrad.command()
@click.argument("source")
@_grad
@click.option(
    "--stage", default="inferred", show_default=True, metavar="NAME", help=f"{', '.join(STAGES)}."
)
@_target
@click.option(
    "--arch",
    "architecture",
    default=ARCHITECTURES[-1],
    show_default=True,
    type=click.Choice(ARCHITECTURES),
    help="The kind of GPU, for --target cuda.",
)
@options.shapes
@options.dims
@options.dtypes
def ir(
    source: str,
    grad: bool,
    stage: str,
    target: str,
    architecture: str,
    shapes: dict[str, Ints],
    dims: dict[str, int],
    dtypes: dict[str, DType],
) -> None:
    """Prints the IR of SOURCE at one stage."""
    check_stage(stage, target)
    model = load(source).declaring(shapes, dims, dtypes)
    model = model.with_gradients() if grad else model
    console.write(stage_text(model, stage, target, architecture))


@symgrad.command(context_settings={"show_default": True})
@click.argument("source")
@_target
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
    """Checks the gradients of SOURCE by finite differences."""
    np.random.seed(seed)  # the file may draw its weights
    model = load(source).declaring(shapes, dims, dtypes)
    np.random.seed(seed)  # and it may have set a seed of its own
    with console.showing_progress():
        Check(target, order, ranges, wrt, elements or None).run(model, chosen_dtypes=dtypes)
    console.write("passed")


@symgrad.command()
@click.argument("source")
@_grad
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


@symgrad.command()
@click.argument("source")
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=FILE",
    help="An input in an .npy file. With no NAME=, an .npz file of several. Repeatable.",
)
@click.option("--output", metavar="FILE", help="An .npz file to write, instead of a summary.")
@_weights
@_target
def run(
    source: str, inputs: tuple[str, ...], output: str | None, weights: str | None, target: str
) -> None:
    """Computes the outputs of SOURCE, once."""
    run_model(with_weights(load(source), weights), inputs, output, target)


@symgrad.command()
@click.argument("source")
@options.shapes
@options.dims
@options.dtypes
@_weights
@click.option("--name", default="model", show_default=True, help="Of the files, and a prefix in C.")
@click.option("--output", default=".", metavar="FOLDER", help="Where the files go.")
@click.option("--cpu", metavar="CPU", help="host (default), x86-64-v3, or another of LLVM's names.")
@click.option("--triple", metavar="TRIPLE", help="Another architecture, as in aarch64-linux-gnu.")
def export(
    source: str,
    shapes: dict[str, Ints],
    dims: dict[str, int],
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
    export_model(model, name, output, machine)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        status = symgrad.main(arguments, "symgrad", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as problem:
        problem.show()
        status = problem.exit_code
    except click.ClickException as problem:
        _fail(problem.format_message(), problem.exit_code)
    except click.Abort:
        _fail("interrupted", _INTERRUPTED)
    except (GraphError, ValueError, AssertionError) as problem:
        _fail(str(problem))
    except MemoryError as problem:
        _fail(f"out of memory: {problem}")
    except CompilerError as problem:
        _fail(f"a bug in symgrad: {problem}")
    except Exception as problem:
        _fail(f"{type(problem).__name__}: {problem}")
    sys.exit(status or 0)


def _fail(message: str, status: int = 1) -> NoReturn:
    click.echo(f"error: {message}", err=True)
    sys.exit(status)
