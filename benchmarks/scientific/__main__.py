"""Times scientific programs in this one process, for a quick look while tuning."""

import time

import click

import symgrad as sg
from benchmarks import catalogue
from benchmarks.__main__ import SECONDS
from benchmarks.catalogue import Entry
from benchmarks.frameworks import symgrad_namespace
from benchmarks.method import relative_error
from benchmarks.worker import sample


def measure(benchmark, contender, seconds):
    """The time to the first result, the least time of a call, and a sample of the results."""
    build = benchmark.prepare(Entry(contender))
    began = time.perf_counter()
    call = build()
    results = call()
    marks = [time.perf_counter()]
    while len(marks) < 3 or marks[-1] - marks[0] < seconds:
        call()
        marks.append(time.perf_counter())
    return marks[0] - began, min(map(float.__sub__, marks[1:], marks)), sample(results)


@click.command(context_settings={"show_default": True})
@click.argument("programs", nargs=-1)
@click.option("--jax", is_flag=True, help="Also time JAX, and compare the results.")
@click.option("--seconds", default=0.2, type=SECONDS, help="How long to time each for.")
@click.option("--profile", is_flag=True, help="Also print where the time goes.")
@click.option("--save", metavar="FILE", help="Save the function, for `symgrad ir FILE`.")
def main(programs, jax, seconds, profile, save):
    """Prints the least time of a call of PROGRAMS, by default all, such as heat:side=64."""
    try:
        benchmarks = list(map(catalogue.find, programs or catalogue.names_of(catalogue.Scientific)))
    except ValueError as problem:
        raise click.BadParameter(str(problem)) from None
    for benchmark in benchmarks:
        if not isinstance(benchmark, catalogue.Scientific):
            raise click.BadParameter(f"{benchmark} is not a scientific program")
        first, ours, actual = measure(benchmark, "symgrad", seconds)
        line = f"{benchmark!s:<20}{ours * 1e3:9.3f} ms (first call {first:.2f} s)"
        if jax:
            first, theirs, expected = measure(benchmark, "jax", seconds)
            line += (
                f"  JAX {theirs * 1e3:8.3f} ms ({first:.2f} s) {theirs / ours:7.2f}x"
                f" of {benchmark.required:<4g} error {relative_error(actual, expected):.0e}"
            )
        print(line, flush=True)
        if profile or save:
            operands = benchmark.problem()
            function = symgrad_namespace.compiled(benchmark.program(symgrad_namespace), operands)
            if profile:
                print(function.profile(*operands))
            if save:
                sg.save(save, function)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.scientific")
