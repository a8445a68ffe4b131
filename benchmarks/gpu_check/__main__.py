"""The command line."""

import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec

import click

import symgrad as sg
from benchmarks.gpu_check import problems, report
from benchmarks.gpu_check.parts import Session, Verdict
from symgrad.runtime.cuda.device import find_device

_TABLE = "tests/operators/test_table.py"
_WORKLOADS = "benchmarks/gpu_check/test_workloads.py"
_RUN_ON_THE_DEVICE = "not (tensor_cores or TensorCores or Sabotage or in_registers)"
_TIMED = ("copy", "product", *problems.WORKLOADS)
_PEERS = {
    "torch": ("torch", _TIMED),
    "jax": ("jax", _TIMED),
    "torch_compile": ("torch", [name for name in problems.WORKLOADS if name != "rnn"]),  # unrolled
}
_HAS = "import importlib.util; raise SystemExit(not importlib.util.find_spec({!r}))"

# The most that each part may take, as a share of the whole. Few need all of it.
_SHARES = {
    "runtime": 0.15,
    "primitives": 0.35,
    "workloads": 0.25,
    "schedules": 0.15,
    "compositions": 0.15,
    "tensor-cores": 0.1,
    "timings": 0.2,  # for each contender; last, since a slow peer takes all that it is given
}
_SIMULATOR_PATIENCE = 10  # the limits are there to spare a GPU, and to catch a kernel that hangs


def _selections(target, small):
    cases = target if find_spec("mpi4py") else f"{target} and not collectives"
    families = f"{cases} and (convolution or losses)" if small else cases
    return {
        "runtime": [
            f"tests/runtime/cuda/test_{name}.py" for name in ("calls", "replay", "neighbours")
        ],
        "primitives": [f"{_TABLE}::test_compiled_primitives", "-k", cases],
        "workloads": [_WORKLOADS, "-k", "not tensor_cores"],
        # The table's arrays are too small for vectors, several warps or a split depth.
        "schedules": ["tests/compiler/cuda", "-m", "not exhaustive", "-k", _RUN_ON_THE_DEVICE],
        "compositions": [f"{_TABLE}::test_compiled_compositions", "-k", families],
        "tensor-cores": [f"{_WORKLOADS}::test_tensor_cores"],
    }


def _parse_parts(context, parameter, text):
    if unknown := set(text.split(",")) - _SHARES.keys():
        raise click.BadParameter(f"{min(unknown)!r} is not one of {', '.join(_SHARES)}")
    return [name for name in _SHARES if name in text.split(",")]


def _time(session, peers, seconds, figures):
    """Only our own figures must all be there: a peer may not be installed."""
    began, names = time.monotonic(), ("driver-copy", *_TIMED)
    figures["symgrad"] = session.figures(sys.executable, "symgrad", names, seconds)
    skipped = []
    for peer, (package, timed) in _PEERS.items():
        if subprocess.run([peers, "-c", _HAS.format(package)], check=False).returncode:
            skipped.append(f"{peer} is not installed")
        else:
            figures[peer] = session.figures(peers, peer, timed, seconds)
    text = ", ".join([*(f"{len(found)} of {name}" for name, found in figures.items()), *skipped])
    return Verdict(text, len(figures["symgrad"]) == len(names), time.monotonic() - began)


@click.command(context_settings={"show_default": True})
@click.option("--target", default="cuda", help="A GPU, or cuda-sim to try this command out.")
@click.option("--small", is_flag=True, help="Use sizes that the simulator can manage.")
@click.option("--only", default=",".join(_SHARES), callback=_parse_parts, help="Parts to run.")
@click.option("--seconds", default=460.0, type=click.FloatRange(min=1), help="For all, on a GPU.")
@click.option(
    "--peers", default=sys.executable, type=click.Path(exists=True), help="Python with torch, JAX."
)
def main(target, small, only, seconds, peers):
    """Checks symgrad on a GPU, times it beside torch and JAX, and prints two tables.

    It fails if a check does. Speeds are reported, and not judged.
    """
    patience = _SIMULATOR_PATIENCE if target.startswith("cuda-sim") else 1
    deadline = time.monotonic() + seconds * patience
    try:
        device = find_device(target)
    except sg.InputError as problem:
        raise click.ClickException(str(problem)) from None
    verdicts, figures = {}, {}
    with tempfile.TemporaryDirectory(prefix="symgrad-gpu-check-") as cache:
        session = Session(target, "small" if small else "full", cache, deadline)
        for name in only:
            print(f"{name}...", flush=True)
            limit = _SHARES[name] * seconds * patience
            if name == "timings":
                verdicts[name] = _time(session, peers, limit, figures)
            else:
                is_sample = name == "compositions"
                verdicts[name] = session.test(_selections(target, small)[name], limit, is_sample)
            print(f"{name}: {verdicts[name].text}", flush=True)
        if figures and "tensor-cores" in verdicts and verdicts["tensor-cores"].is_good:
            request = sys.executable, "symgrad", ["product"], limit
            if found := session.figures(*request, SYMGRAD_TENSOR_CORES="1"):
                figures["symgrad"]["tf32"] = found["product"]
    print(f"\n{device.name}: {device.driver.description}\n\n{report.checks(verdicts)}")
    if not find_spec("mpi4py") and {"primitives", "compositions"} & {*only}:
        print("The collectives were skipped: mpi4py is not installed.")
    if figures:
        print(f"\n{report.timings(figures, small)}")
    if not all(each.is_good for each in verdicts.values()):
        sys.exit(1)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.gpu_check")
