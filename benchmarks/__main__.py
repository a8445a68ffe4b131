"""The command line."""

import os
import sys

import click

from benchmarks import catalogue, report
from benchmarks.bandwidth import measure_bandwidth
from benchmarks.contenders import CONTENDERS
from benchmarks.method import Settings, compare
from symgrad.compiler.cpu.peak import measure_peak
from symgrad.runtime.processors import thread_count

POSITIVE = click.IntRange(min=1)
SECONDS = click.FloatRange(min=0, min_open=True)


def parse_benchmarks(context, parameter, specs):
    groups = {name: catalogue.names_of(kind) for name, kind in catalogue.GROUPS.items()}
    specs = [member for spec in specs for member in groups.get(spec, [spec])]
    try:
        return [catalogue.find(spec) for spec in specs or catalogue.everything()]
    except ValueError as problem:
        raise click.BadParameter(str(problem)) from None


def parse_contenders(context, parameter, text):
    chosen = set(text.split(","))
    if unknown := chosen - CONTENDERS.keys():
        raise click.BadParameter(f"{min(unknown)!r} is not one of {', '.join(CONTENDERS)}")
    return chosen


def keep_to_cores(count):
    """Workers inherit this. XLA sizes its pool by it, having no setting for the thread count."""
    allowed = sorted(os.sched_getaffinity(0))
    if count > len(allowed):
        raise click.UsageError(f"{count} threads are too many for {len(allowed)} processors")
    os.sched_setaffinity(0, allowed[:count])


@click.command(
    context_settings={"show_default": True}, epilog=f"Benchmarks: {', '.join(catalogue.names())}."
)
@click.argument("benchmarks", nargs=-1, callback=parse_benchmarks)
@click.option("--only", default=",".join(CONTENDERS), callback=parse_contenders, help="Contenders.")
@click.option("--threads", default=thread_count(), type=POSITIVE, help="For each contender.")
@click.option("--windows", default=25, type=POSITIVE, help="Timing windows for each contender.")
@click.option("--window", default=0.15, type=SECONDS, help="The seconds in a window.")
@click.option("--starts", default=3, type=POSITIVE, help="Fresh starts to time, if they are quick.")
@click.option("--timeout", default=600.0, type=SECONDS, help="Seconds to wait for a contender.")
def main(benchmarks, only, **options):
    """Runs BENCHMARKS, by default all, and prints Markdown tables.

    Sizes may follow a name, as in mlp:batch=100,hidden=500, and mlp:odd has sizes that are
    multiples of no vector width. The names scientific, language and pytorch stand for groups.
    The run fails if symgrad does, or if the contenders' first results disagree.
    """
    if sys.platform != "linux":
        raise click.ClickException("the benchmarks need Linux, to pin threads and measure memory")
    settings = Settings(**options)
    keep_to_cores(settings.threads)
    results, peaks, bandwidths = {}, [], {}
    for benchmark in benchmarks:
        peaks.append(measure_peak(settings.threads))
        if benchmark.setting("bytes_read", None):
            bandwidths[benchmark] = measure_bandwidth(settings.threads)
        entries = [entry for entry in benchmark.entries() if entry.contender in only]
        results[benchmark] = compare(benchmark, entries, settings)
    print(report.markdown(results, max(peaks), settings, bandwidths))
    if any(result.fails_run for each in results.values() for result in each):
        sys.exit(1)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
