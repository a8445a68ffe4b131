"""Checks published speech models, loaded unmodified, against onnxruntime: results and times.

`python -m benchmarks.models.speech [NAME...]` downloads them on first use.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import click
import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download

import symgrad as sg
import symgrad.onnx
from benchmarks.models.files import FOLDER

TOLERANCE = 1e-3
SILERO_WHEEL, SILERO_MEMBER = "silero-vad==6.3", "silero_vad/data/silero_vad.onnx"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
KOKORO_SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"


def silero_file():
    """From its makers' wheel, which is not installed because it would bring torchaudio."""
    path = FOLDER / SILERO_MEMBER
    if not path.exists():
        with tempfile.TemporaryDirectory() as scratch:
            options = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", scratch]
            subprocess.run(
                [sys.executable, "-m", "pip", "download", *options, SILERO_WHEEL], check=True
            )
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wheel.extract(SILERO_MEMBER, FOLDER)
    return path


def in_onnxruntime(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return lambda call: session.run(None, call)


def contenders(path):
    """symgrad's function and onnxruntime's. Each maps a dict of arguments to a list of results."""
    model = sg.onnx.load(path)
    function = sg.compile(model.outputs, model.inputs)
    return lambda call: function(**call), in_onnxruntime(path)


def difference(found, expected):
    pairs = zip(found, expected, strict=True)
    return max(np.max(abs(a - b)) if a.shape == b.shape else np.inf for a, b in pairs)


def best_times(pair, call, calls, rounds=3):
    """The least seconds that a call takes each contender, in turns of so many calls."""
    best = [np.inf, np.inf]
    for _ in range(rounds):
        for at, run in enumerate(pair):
            time.sleep(0.2)  # until the other's threads have stopped spinning
            for _ in range(calls):
                start = time.perf_counter()
                run(call)
                best[at] = min(best[at], time.perf_counter() - start)
    return best


def compared(what, error, ours, theirs):
    """A row of the table, and whether it passes."""
    row = what, f"{error:.1e}", f"{ours * 1e3:.3f}", f"{theirs * 1e3:.3f}", f"{theirs / ours:.2f}"
    return row, error <= TOLERANCE and ours <= theirs


def silero():
    """Streams a second of a swelling, buzzing tone. Each contender carries its own state."""
    pair = contenders(silero_file())
    for rate, context, hop in (16000, 64, 512), (8000, 32, 256):
        t = np.arange(rate, dtype=np.float32) / rate
        audio = sum(np.sin(2 * np.pi * 140 * k * t * (1 + t / 9)) / k for k in range(1, 20)) * t / 4
        states, error = [np.zeros((2, 1, 128), np.float32)] * 2, 0
        for start in range(0, rate - context - hop, hop):
            call = {"input": audio[None, start : start + context + hop], "sr": np.array(rate)}
            results = [
                run(call | {"state": state}) for run, state in zip(pair, states, strict=True)
            ]
            error, states = max(error, difference(*results)), [state for _, state in results]
        times = best_times(pair, call | {"state": states[0]}, calls=500)
        yield compared(f"Silero VAD, a chunk at {rate} Hz", error, *times)


def sentence(phonemes, noise=0.0):
    """Random phonemes, with the pad between each two that Piper puts there."""
    ids = np.random.default_rng(phonemes).integers(3, 60, (1, 2 * phonemes + 1))
    ids[0, 1::2] = 0
    scales = np.float32([0.667 * noise, 1, 0.333 * noise])
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def compiles_during(run, calls):
    records, log, handler = [], logging.getLogger("symgrad.compile"), logging.Handler()
    handler.emit, level = records.append, log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        for call in calls:
            run(call)
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    return len(records)


def piper():
    pair = contenders(hf_hub_download(*PIPER))
    for phonemes in 20, 60:
        call = sentence(phonemes)
        found, expected = (run(call) for run in pair)
        what = f"Piper, {expected[0].size / 22050:.1f} s of speech"
        yield compared(what, difference(found, expected), *best_times(pair, call, calls=2))
    later = [sentence(phonemes, noise=1.0) for phonemes in range(10, 120, 15)]
    count = compiles_during(pair[0], later)
    yield (
        (f"Piper, {len(later)} more sentences with noise: {count} compiles", *[""] * 4),
        count == 0,
    )


def kokoro():
    """No two programs agree on the spectrum of its source signal, so onnxruntime is given ours.

    That signal is a sine of thousands of radians, and some of its bins hold only rounding errors,
    of which the model takes the phase.
    """
    path = hf_hub_download(*KOKORO)
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]])
    call = {"input_ids": ids, "style": np.zeros((1, 256), np.float32), "speed": np.float32([1])}
    model, source = sg.onnx.load(path), onnx.load(path)
    function = sg.compile([model["waveform"], model[KOKORO_SPECTRUM]], model.inputs)
    found, spectrum = function(**call)
    (last,) = (node for node in source.graph.node if KOKORO_SPECTRUM in node.output)
    last.CopyFrom(onnx.helper.make_node("Identity", ["spectrum"], last.output))
    source.graph.initializer.append(onnx.numpy_helper.from_array(spectrum, "spectrum"))
    theirs = in_onnxruntime(source.SerializeToString())
    (expected,) = theirs(call)
    error = difference([found], [expected])
    times = best_times([lambda call: function(**call), theirs], call, calls=1, rounds=2)
    yield compared(f"Kokoro, {found.size / 24000:.1f} s of speech", error, *times)


CHECKS = {check.__name__: check for check in (silero, piper, kokoro)}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(CHECKS))
def main(names):
    """Checks the models with these names, by default all."""
    print("| Model | Output error | symgrad, ms | onnxruntime, ms | Speed-up | |")
    print("|---|---:|---:|---:|---:|---|")
    failures = []
    for name in names or CHECKS:
        for row, passes in CHECKS[name]():
            print(f"| {' | '.join(row)} | {'ok' if passes else 'FAILS'} |", flush=True)
            failures += [] if passes else [f"{row[0]}: fails"]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks.models.speech")
