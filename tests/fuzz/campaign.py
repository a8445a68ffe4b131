"""`python -m tests.fuzz.campaign`: checks many seeds' programs, and outlives their crashes."""

import faulthandler
import gc
import multiprocessing
import os
import sys
import tempfile
import textwrap
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import click

from symgrad.runtime import cache
from tests.fuzz.checks import check_program, script, shrunk
from tests.fuzz.moves import is_for_writes, write_program
from tests.fuzz.oracle import EAGER
from tests.fuzz.sizes import NAMED
from tests.gpus import GPU

_PATIENCE = 600  # seconds for one seed, shrinking included; after that it counts as a crash


def targets_of(seed):
    """Every seed runs with named lengths on the CPU, and two in five on something else too."""
    others = [GPU, "llvm", EAGER, "llvm", NAMED + GPU, "llvm", EAGER, "llvm"]
    return (NAMED + "llvm", *others[seed % 20 : seed % 20 + 1])


def try_seed(seed, targets=()):
    """The totals, and a report if the seed's program fails."""
    targets = targets or targets_of(seed)
    try:
        program = write_program(seed)
    except Exception:
        return Counter(["failures"]), textwrap.indent(traceback.format_exc(), "# ")
    try:
        return check_program(program, targets), None
    except Exception as problem:
        simpler, its_problem = shrunk(seed, targets)
        return Counter(["failures"]), script(simpler, targets, its_problem or problem)


def _start_worker():
    faulthandler.enable()
    gc.set_threshold(50_000)  # collections would take a tenth of the time
    cache.store_program = lambda key, program: None  # none would be read again


def _watched(trial, seed, targets):
    faulthandler.dump_traceback_later(_PATIENCE, exit=True)
    try:
        return trial(seed, targets)
    finally:
        faulthandler.cancel_dump_traceback_later()


def _run_shard(seeds, trial, targets):
    """Takes seeds in turn to one process, and to a new one after each crash."""
    totals, spawning = Counter(), multiprocessing.get_context("spawn")
    while seeds:
        with ProcessPoolExecutor(1, spawning, _start_worker) as worker:
            while seeds and (seed := _next(seeds)) is not None:
                try:
                    counts, report = worker.submit(_watched, trial, seed, targets).result()
                except BrokenProcessPool:
                    counts = Counter(["crashes"])
                    report = script(write_program(seed), targets or targets_of(seed), None)
                totals += counts + Counter(["graphs"])
                if report:
                    click.echo(f"# Seed {seed}\n{report}")
                if seed % 1000 == 999:
                    click.echo(f"# Reached seed {seed}", err=True)
                if counts["crashes"]:
                    break
    return totals


def _next(seeds):
    try:
        return seeds.pop()
    except IndexError:  # another shard took the last
        return None


def run(seeds, processes, trial=try_seed, targets=()):
    waiting = list(reversed(seeds))
    with ThreadPoolExecutor(processes) as shards:
        try:
            running = [shards.submit(_run_shard, waiting, trial, targets) for _ in range(processes)]
            return sum((each.result() for each in running), Counter())
        finally:
            waiting.clear()


def summary(totals):
    def share(name):
        skipped = totals[f"{name} skipped"]
        return (
            f"{totals[name]:,} {name}, {skipped:,} ({skipped / max(totals[name], 1):.2%}) skipped"
        )

    on_gpu = totals[f"graphs on {GPU}"] + totals[f"graphs on {NAMED}{GPU}"]
    on_eager = totals[f"graphs on {EAGER}"]
    writing = totals["graphs that write"]
    return (
        f"{totals['graphs']:,} graphs, {on_gpu:,} of them also on {GPU} and {on_eager:,} on the"
        f" eager route: {totals['failures']} failures, {totals['crashes']} crashes\n"
        f"{totals['graphs at several sizes']:,} graphs ran at {totals['other sizes']:,} other"
        f" sizes, {totals['other sizes with no compile']:,} of them with no compile\n"
        f"{writing:,} graphs ({writing / max(totals['graphs'], 1):.0%}) write to part of an array\n"
        f"{totals['keyed statements']:,} keyed reads and writes agree with NumPy\n"
        f"{totals['failed calls']:,} calls failed as planned, and changed no parameter\n"
        f"{share('elements')}\n{share('gradients')}"
    )


@click.command()
@click.option("--first", default=0, show_default=True, help="The first seed.")
@click.option("--count", default=20_000, show_default=True, help="How many seeds.")
@click.option("--processes", default=os.cpu_count(), type=click.IntRange(1), show_default=True)
@click.option(
    "--target",
    "targets",
    multiple=True,
    type=click.Choice(["llvm", GPU, EAGER, NAMED + "llvm", NAMED + GPU]),
    help="Run every seed on this. It may be repeated.",
)
@click.option("--writes", is_flag=True, help="Only the seeds whose programs are mostly writes.")
def main(first, count, processes, targets, writes):
    """Compares compiled random graphs with the "numpy" target and with finite differences."""
    start = time.monotonic()
    seeds = [seed for seed in range(first, first + count) if is_for_writes(seed) or not writes]
    with tempfile.TemporaryDirectory(prefix="symgrad-fuzz-") as folder:
        os.environ["SYMGRAD_CACHE_DIR"] = folder
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin
        totals = run(seeds, processes, targets=targets)
    click.echo(f"Seeds {first} to {first + count - 1}, in {time.monotonic() - start:.0f} s")
    click.echo(summary(totals))
    sys.exit(bool(totals["failures"] + totals["crashes"]))


if __name__ == "__main__":
    main()
