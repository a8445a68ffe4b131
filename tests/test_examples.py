import re
import runpy
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import symgrad as sg
from symgrad import nn

EXAMPLES = Path(__file__).parent.parent / "examples"


def test_demo_reads_held_out_digits():
    command = [sys.executable, "-W", "error", EXAMPLES / "digits.py"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stderr) == (0, "")
    assert "\x1b" not in run.stdout, "terminal codes went into a pipe"
    assert re.search(r"time per step: [\d.]+ ms", run.stdout)
    accuracy = re.fullmatch(r"held-out accuracy: (\d+\.\d)%", run.stdout.splitlines()[-1])
    assert float(accuracy[1]) >= 93


def test_model_has_a_loss_with_declared_shapes():
    model = runpy.run_path(str(EXAMPLES / "model.py"))
    assert model["loss"].shape == ()
    loss = sg.compile(model["loss"], target="numpy")
    uniform_guess = loss(x=np.zeros(model["x"].shape), labels=np.zeros(model["labels"].shape))
    np.testing.assert_allclose(uniform_guess, np.log(10), rtol=1e-6)


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs an example's `main` on some arguments, and gives what it printed."""

    def run(name, *arguments):
        main = runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]
        main(*[list(map(str, arguments))] if arguments else [])
        return capsys.readouterr().out

    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["example"])
    yield run
    nn.clear_parameters()


def number_after(words, printed):
    return float(re.search(rf"{words}:? +([\d.]+(e[-+]\d+)?)", printed)[1])


def short_and_full(short, full):
    return [short, pytest.param(*full, marks=pytest.mark.exhaustive)]


@pytest.mark.parametrize(("arguments", "least"), short_and_full((["--epochs", 1], 80), ([], 96)))
def test_cnn_reads_held_out_digits_and_plots_its_loss(example, tmp_path, arguments, least):
    printed = example("digits_cnn", *arguments, "--plot", tmp_path / "loss.png")
    assert number_after("held-out accuracy", printed) >= least
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_transformer_learns_a_text_file(example, tmp_path):
    line = "Zwölf Boxkämpfer jagen Viktor quer über den großen Sylter Deich.\n"
    (tmp_path / "text").write_text(
        unicodedata.normalize("NFD", line) * 40, "utf-16", newline="\r\n"
    )
    printed = example("char_transformer", tmp_path / "text", "--steps", 60)
    assert f"{40 * len(line):,} characters of {len(set(line))} kinds" in printed
    assert number_after("held out", printed) < 0.3
    assert line in printed


@pytest.mark.exhaustive
def test_transformer_learns_the_default_text(example):
    printed = example("char_transformer")
    assert number_after("held out", printed) < number_after("frequencies alone", printed) / 2


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"too short", "has 9 characters"),
        ("é".encode("latin-1") * 999, "not utf-8 text: give its --encoding"),
        ("no mark".encode("utf-16-le") * 99, "NUL characters"),
    ],
    ids=["short", "latin-1", "utf-16"],
)
def test_transformer_says_why_a_file_will_not_do(example, tmp_path, capsys, contents, message):
    (tmp_path / "text").write_bytes(contents)
    with pytest.raises(SystemExit):
        example("char_transformer", tmp_path / "text")
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "most"), short_and_full((["--steps", 300, "--longest", 6], 0.1), ([], 0.02))
)
def test_lstm_adds_up_sequences_of_unequal_length(example, arguments, most):
    printed = example("lstm_sequences", *arguments)
    assert number_after("the model is off by", printed) < most
    assert abs(number_after("it says", printed) - number_after("adds up to", printed)) < 3 * most


@pytest.mark.parametrize(
    ("arguments", "most"), short_and_full((["--steps", 400], 2e-2), ([], 1e-3))
)
def test_physics_informed_network_finds_the_exact_solution(example, arguments, most):
    assert number_after("relative error", example("physics_informed", *arguments)) < most


def test_scipy_fit_finds_the_rates_within_their_errors(example):
    printed = example("scipy_fit")
    assert "terminated successfully" in printed
    rows = np.array(re.findall(r"([\d.]+) \+- ([\d.]+) +\(truly ([\d.]+)\)", printed), float)
    estimates, errors, truth = rows.T
    assert len(rows) == 6
    assert np.all(np.abs(estimates - truth) < 3 * errors) and np.all(errors < 0.1 * truth)
