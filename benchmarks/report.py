"""Results as Markdown."""

import platform
import re
import statistics
from pathlib import Path

import numpy as np

from benchmarks.catalogue import Scientific, Serving, Study, TorchModel, Workload
from symgrad.runtime import native

MICRO_COLUMNS = ("Call", "Spread", "Speed", "First call, cold", "Growth")
STUDY_COLUMNS = ("Call", "Spread", "Relative", "First call, cold", "Relative")
WORKLOAD_COLUMNS = (
    *("Step", "Spread", "Speed", "Share of floor"),
    *("First step, cold", "First step, cached", "Peak memory", "Growth"),
)


def markdown(results, peak, settings, bandwidths=None):
    """`results` maps each benchmark to its results, and `peak` is in operations a second.

    `bandwidths` maps some of them to the bytes a second that the machine read just before.
    """
    programs = {key: each for key, each in results.items() if isinstance(key, Scientific)}
    others = ((key, each) for key, each in results.items() if key not in programs)
    sections = [_section(key, each, peak, (bandwidths or {}).get(key)) for key, each in others]
    sections += [_scientific(programs)] if programs else []
    models = [each for key, each in results.items() if isinstance(key, TorchModel)]
    sections += [_torch_summary(models)] if models else []
    return "\n\n".join([_preamble(results, peak, settings), *sections])


def _preamble(results, peak, settings):
    versions = {"Python": platform.python_version()}
    for each in results.values():
        for start in (start for result in each for start in result.cold):
            versions |= start.versions
    return "\n".join(
        [
            f"- Machine: {_processor()}. Threads: {settings.threads}."
            f" Measured float32 multiply-add peak: {peak / 1e9:.0f} GFLOP/s.",
            f"- Versions: {', '.join(map(' '.join, versions.items()))}.",
            f"- Times are medians of {settings.windows} windows of {settings.window:g} s, taken in"
            " turn. Spread is their interquartile range, as a share of the median.",
            "- Speed is relative to the fastest peer: above 1 is faster.",
        ]
    )


def _processor():
    model = re.search(r"model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()} ({native.host().cpu})"


def _section(benchmark, results, peak, bandwidth):
    lines = [f"### {benchmark}", "", benchmark.summary, ""]
    if not results:
        return "\n".join([*lines, "None of the chosen contenders takes part."])
    columns, floor = STUDY_COLUMNS if isinstance(benchmark, Study) else MICRO_COLUMNS, None
    if isinstance(benchmark, Workload):
        work = benchmark.problem().work
        columns, floor = WORKLOAD_COLUMNS, work.operations / peak
        basis = "an estimate of its vector maths" if work.is_estimate else "its matrix work"
        lines += [f"The step's floor is {_duration(floor)}: {basis} at the peak.", ""]

    peers = [result.seconds for result in results if not result.is_ours and not result.excuse]
    rows = [("Contender", *columns), ("---", *["---:"] * len(columns))]
    excuses = []
    for result in results:
        if result.excuse:
            cells = [result.excuse.split(":")[0], *[""] * (len(columns) - 1)]
            excuses += ["", f"{result.entry}: {result.excuse}"]
        elif isinstance(benchmark, Study):
            base = next(each for each in results if each.entry == benchmark.baseline(result.entry))
            cells = _study_cells(result, result if base.excuse else base)
        else:
            cells = _timing_cells(result, min(peers, default=None))
            cells += _micro_cells(result) if floor is None else _workload_cells(result, floor)
        rows.append((str(result.entry), *cells))
    second = _serving(results) if isinstance(benchmark, Serving) else _writes(benchmark, results)
    return "\n".join(
        [*lines, *_table(rows), *second, *_verdicts(benchmark, results, bandwidth), *excuses]
    )


def _verdicts(benchmark, results, bandwidth):
    """A table of rates, and a line for each target, for a benchmark that states them."""
    standing = [result for result in results if not result.excuse]
    tokens, bytes_read = (benchmark.setting(name, None) for name in ("tokens", "bytes_read"))
    operands = benchmark.problem() if tokens or bytes_read else ()
    rates, shares = {}, {}
    if tokens:
        rates["Tokens/s"] = [f"{tokens(*operands) / each.seconds:.1f}" for each in standing]
    if bytes_read and bandwidth:
        shares = {x.entry: bytes_read(x.entry, *operands) / x.seconds / bandwidth for x in standing}
        rates["GB/s"] = [f"{share * bandwidth / 1e9:.1f}" for share in shares.values()]
        rates[f"Share of {bandwidth / 1e9:.1f} GB/s"] = [f"{x:.0%}" for x in shares.values()]
    rows = [("Contender", *rates), ("---", *["---:"] * len(rates))]
    rows += zip((str(result.entry) for result in standing), *rates.values(), strict=True)
    lines = ["", *_table(rows)] if rates else []

    peers = [result for result in standing if not result.is_ours]
    for ours in (result for result in standing if result.is_ours):
        targets = {}
        if peers and (speed := benchmark.setting("REQUIRED", None)):
            targets[f"reach {speed:g}x"] = min(x.seconds for x in peers) / ours.seconds >= speed
        if peers and benchmark.setting("BOUNDS_MEMORY", False):
            is_smaller = ours.memory.growth <= peers[0].memory.growth
            targets[f"grow by no more than {peers[0].entry}"] = is_smaller
        if shares and (share := benchmark.setting("REQUIRED_BANDWIDTH", None)):
            targets[f"reach {share:.0%} of the bandwidth"] = shares[ours.entry] >= share
        verdicts = [
            f"{target}: {'met' if is_met else 'short'}" for target, is_met in targets.items()
        ]
        lines += ["", f"Targets of {ours.entry}: {'; '.join(verdicts)}."] if verdicts else []
    return lines


def _scientific(programs):
    """One table for all of them, since each has the same two contenders."""
    columns = ("symgrad", "JAX", "Speed", "Required", "Spread", "First call, cold", "JAX's")
    rows, excuses, speeds = [("Program", *columns), ("---", *["---:"] * len(columns))], [], []
    for benchmark, results in programs.items():
        calls, starts, speed, spread = {}, {}, "", ""
        for result in results:
            name = result.entry.contender
            if result.excuse:
                calls[name] = result.excuse.split(":")[0]
                excuses += ["", f"{benchmark}, {name}: {result.excuse}"]
            else:
                calls[name], starts[name] = _duration(result.seconds), _start(result.cold)
        if len(starts) == 2:
            ours, theirs = results
            speeds.append(theirs.seconds / ours.seconds)
            _, spread, speed = _timing_cells(ours, theirs.seconds)
            speed += "" if speeds[-1] >= benchmark.required else ", short"
        calls, starts = (
            [row.get(name, "") for name in ("symgrad", "jax")] for row in (calls, starts)
        )
        rows.append((str(benchmark), *calls, speed, f"{benchmark.required:g}", spread, *starts))
    summary = (
        f"In float64, against `jax.jit`, with results that agree to {Scientific.tolerance:g}."
        f" Each has at most {Scientific.MOST_WINDOWS} windows."
    )
    lines = ["### Scientific programs", "", summary, "", *_table(rows)]
    if speeds:
        mean = statistics.geometric_mean(speeds)
        lines += ["", f"Geometric mean of {len(speeds)} of {len(programs)} programs: {mean:.2f}x."]
    return "\n".join([*lines, *excuses])


def _torch_summary(models):
    """Over the models on which symgrad, eager torch and Inductor all ran."""
    speeds, shares = {}, {}
    for results in models:
        standing = {result.entry.contender: result for result in results if not result.excuse}
        if {"torch", "torch.compile"} <= standing.keys():
            eager, inductor = standing["torch"], standing["torch.compile"]
            for ours in (result for result in results if result.is_ours and not result.excuse):
                speed = min(eager.seconds, inductor.seconds) / ours.seconds
                speeds.setdefault(ours.entry, []).append(speed)
                shares.setdefault(ours.entry, []).append(
                    _median(ours.cold) / _median(inductor.cold)
                )
    columns = "Models", "Speed, geometric mean", "Least", "Longest first step, over Inductor's"
    rows = [("Contender", *columns), ("---", *["---:"] * len(columns))]
    for entry, each in speeds.items():
        figures = f"{statistics.geometric_mean(each):.2f}x", f"{min(each):.2f}x"
        rows.append((str(entry), str(len(each)), *figures, f"{max(shares[entry]):.2f}"))
    return "\n".join(["### PyTorch models", "", *_table(rows)])


def _table(rows):
    return [f"| {' | '.join(row)} |" for row in rows]


def _writes(benchmark, results):
    """A second table, for a study that works out the time of one write."""
    if not hasattr(benchmark.module, "per_write"):
        return []
    seconds = {result.entry.variant: result.seconds for result in results if not result.excuse}
    rows = [("Array", "A write", "At ten times the size", "Relative"), ("---", *["---:"] * 3)]
    for name, (small, large) in benchmark.module.per_write(seconds, *benchmark.problem()).items():
        rows.append(
            (name, f"{small * 1e9:,.1f} ns", f"{large * 1e9:,.1f} ns", f"{large / small:.2f}")
        )
    return ["", *_table(rows)]


def _serving(results):
    """A second table, which sets each of symgrad's figures against the best peer's."""
    standing = [result for result in results if not result.excuse]
    ours = next((result for result in standing if result.is_ours), None)
    if not ours or not (peers := [result for result in standing if not result.is_ours]):
        return []
    rows = [("Measure", "symgrad", "Best peer", "Speed"), ("---", *["---:"] * 3)]
    for name, seconds in {
        "Load, compile from cold, and serve all": lambda result: _median(result.cold),
        "The same with the disk cache warm": lambda result: _median(result.cached),
        "Serve all again": lambda result: result.seconds,
    }.items():
        best = min(peers, key=seconds)
        theirs, speed = _duration(seconds(best)), seconds(best) / seconds(ours)
        rows.append((name, _duration(seconds(ours)), f"{best.entry}, {theirs}", f"{speed:.2f}x"))
    best = min(peers, key=lambda result: result.memory.growth)
    own, theirs = (_megabytes(result.memory.growth) for result in (ours, best))
    return ["", *_table([*rows, ("Memory growth", own, f"{best.entry}, {theirs}", "")])]


def _timing_cells(result, fastest_peer):
    low, high = np.percentile(result.windows, [25, 75])
    speed = f"{fastest_peer / result.seconds:.2f}x" if fastest_peer else ""
    return [_duration(result.seconds), f"{(high - low) / result.seconds:.0%}", speed]


def _study_cells(result, base):
    call, spread, _ = _timing_cells(result, None)
    ratios = result.seconds / base.seconds, result.cold[0].seconds / base.cold[0].seconds
    return [call, spread, f"{ratios[0]:.2f}", _start(result.cold), f"{ratios[1]:.2f}"]


def _micro_cells(result):
    return [_start(result.cold), _megabytes(result.memory.growth)]


def _workload_cells(result, floor):
    return [
        f"{floor / result.seconds:.0%}",
        _start(result.cold),
        _start(result.cached),
        *map(_megabytes, result.memory),
    ]


def _start(starts):
    return _duration(_median(starts))


def _median(starts):
    return np.median([start.seconds for start in starts])


def _megabytes(size):
    return f"{size / 1e6:.0f} MB"


def _duration(seconds):
    """To three significant digits."""
    rounded = float(f"{seconds:.3g}")
    unit, scale = ("s", 1) if rounded >= 1 else ("ms", 1e3) if rounded >= 1e-3 else ("µs", 1e6)
    return f"{rounded * scale:#.3g}".rstrip(".") + f" {unit}"
