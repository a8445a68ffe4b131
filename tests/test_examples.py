import json
import re
import runpy
import subprocess
import sys
import unicodedata

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import tokenizers
from scipy.signal import lfilter

import symgrad as sg
from symgrad import nn, sym
from tests.test_docs import ROOT, program_on

EXAMPLES = ROOT / "examples"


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


@pytest.mark.parametrize(
    ("arguments", "least"), short_and_full((["--warmup", 300, "--draws", 1000], 1000), ([], 8000))
)
def test_nuts_finds_the_posterior_means_within_their_errors(example, arguments, least):
    printed = example("nuts", *arguments)
    rows = np.array([line[8:].split() for line in printed.splitlines()[3:]], float)
    means, errors, exact, _, r_hats, effective = rows.T
    assert len(rows) == 10 and exact[:2] == pytest.approx([4.40, 3.60], abs=0.01)
    assert np.all(np.abs(means - exact) < 4 * errors)
    assert np.all(r_hats < 1.01) and np.all(effective > least)
    assert 0.85 < number_after("mean acceptance", printed) < 0.98
    assert number_after("divergences", printed) < 10


@pytest.mark.exhaustive
def test_nuts_adapts_to_scales_and_keeps_within_a_support():
    sample, scales = runpy.run_path(str(EXAMPLES / "nuts.py"))["sample"], np.array([0.01, 100, 1])

    def log_density(q):  # two normals, and a gamma whose logarithm is NaN below 0
        return 4 * sym.log(q[2]) - q[2] - sym.sum((q[:2] / scales[:2]) ** 2) / 2

    sg.seed(0)
    q, _, _, steps = sg.compile(sample(log_density, sym.ones((3, 3), "float64"), 500, 10_000))()
    assert steps.mean() < 15 and not np.array_equal(q[0], q[1])
    np.testing.assert_allclose((q / scales).mean(axis=(0, 1)), [0, 0, 5], atol=0.08)
    np.testing.assert_allclose((q / scales).var(axis=(0, 1)), [1, 1, 5], rtol=0.06)


def test_the_diagnostics_know_an_autoregression_and_a_stray_chain():
    diagnose = runpy.run_path(str(EXAMPLES / "nuts.py"))["diagnose"]
    chains = lfilter([1], [1, -0.6], np.random.default_rng(0).standard_normal((4, 20_000)))
    r_hat, effective = diagnose(chains)
    assert r_hat < 1.001 and effective == pytest.approx(chains.size * 0.4 / 1.6, rel=0.1)
    assert diagnose(chains + np.array([[0], [0], [0], [2]]))[0] > 1.1


def test_adaptive_ode_agrees_with_scipy_and_finds_the_values(example):
    printed = example("adaptive_ode")
    assert "CONVERGENCE" in printed
    assert number_after("finite differences by", printed) < 1e-5
    assert number_after("SciPy's by", printed) < 1e-6
    rows = np.array(re.findall(r"(\S+) \+- (\S+) +\(truly (\S+)\)", printed), float)
    estimates, errors, truth = rows.T
    assert len(rows) == 5
    assert np.all(np.abs(estimates - truth) < 3 * errors) and np.all(errors < 0.05)


@pytest.mark.exhaustive
def test_the_adaptive_solver_has_exact_derivatives_and_gives_nan_past_a_singularity():
    odeint = runpy.run_path(str(EXAMPLES / "adaptive_ode.py"))["odeint"]
    start, times = sym.Variable("start", (1,), "float64"), np.array([0, 0.5, 0.9, 1.5])
    path, _ = odeint(lambda t, y: 2 * t * y**2, start, times, 1e-10, 1e-10)
    outputs = [path[:, 0], sg.jacobian(path, start)[:3, 0, 0], sg.grad(path[2, 0], start)]
    values, forward, reverse = sg.compile(outputs, [start])([1.0])
    exact = 1 / (1 - times[:3] ** 2)
    np.testing.assert_allclose(values, [*exact, np.nan], rtol=1e-8)
    np.testing.assert_allclose([*forward, *reverse], exact[[0, 1, 2, 2]] ** 2, rtol=1e-7)


FILLERS = [f"w{number}" for number in range(12)]
KEYWORDS = {"süß": ["honey", "jam"], "sour": ["lemon", "lime"], "hot, very": ["chili", "pepper"]}


@pytest.fixture
def encoder(tmp_path):
    """A folder laid out as on Hugging Face. Its keywords start faint, so they need tuning."""
    words = ["[PAD]", "[UNK]", *FILLERS, *(word for each in KEYWORDS.values() for word in each)]
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask,
                 int64[batch, length] token_type_ids)
            => (float[batch, length, 8] states)
        { ids = Add(input_ids, token_type_ids)
          rows = Gather(table, ids)  mixed = MatMul(rows, mix)  states = Tanh(mixed) }""")
    rng = np.random.default_rng(0)
    table, mix = rng.standard_normal((len(words), 8), "f"), rng.standard_normal((8, 8), "f") / 3
    table[-6:] /= 10
    model.graph.initializer.extend(
        map(onnx.numpy_helper.from_array, (table, mix), ("table", "mix"))
    )
    folder = tmp_path / "encoder"
    (folder / "onnx").mkdir(parents=True)
    onnx.save(model, folder / "onnx/model.onnx")
    vocabulary = {word: number for number, word in enumerate(words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def keyword_rows(count, rng):
    return [
        (" ".join([rng.choice(words), *rng.choice(FILLERS, rng.integers(3, 9))]), label)
        for label, words in KEYWORDS.items()
        for _ in range(count)
    ]


def weights_in(path):
    initialisers = onnx.load(path).graph.initializer
    return {each.name: onnx.numpy_helper.to_array(each) for each in initialisers}


def test_fine_tuning_saves_a_classifier_that_runs(example, encoder, tmp_path, monkeypatch, capsys):
    rng, file, output = np.random.default_rng(0), tmp_path / "food.csv", tmp_path / "classifier"
    rows = [*keyword_rows(50, rng), ("jam " * 200, "süß")]  # the last is too long for any batch
    file.write_text("taste;words\n" + "".join(f"{b};{a}\n" for a, b in rows), "utf-8")
    printed = example(
        *("finetune_minilm", file, "--text-column", "words", "--label-column", "taste"),
        *("--model", encoder, "--freeze", "m*", "--rate", 0.1, "--epochs", 8, "--output", output),
    )
    assert "121 to train on, 30 held out" in printed
    assert "tuning 1 of the encoder's weights, with 160 numbers" in printed
    assert number_after("before tuning", printed) < 70
    assert number_after("held-out accuracy", printed) == 100

    before, after = weights_in(encoder / "onnx/model.onnx"), weights_in(output / "classifier.onnx")
    np.testing.assert_array_equal(after["mix"], before["mix"])
    texts, labels = zip(*keyword_rows(7, rng), strict=True)
    tokenizer = tokenizers.Tokenizer.from_file(str(output / "tokenizer.json"))
    encodings = tokenizer.encode_batch(list(texts))
    arguments = {
        "input_ids": [each.ids for each in encodings],
        "attention_mask": [each.attention_mask for each in encodings],
        "token_type_ids": [each.type_ids for each in encodings],
    }
    [logits] = onnxruntime.InferenceSession(output / "classifier.onnx").run(["logits"], arguments)
    names = json.loads((output / "labels.json").read_text("utf-8"))
    assert tuple(names[best] for best in logits.argmax(axis=1)) == labels

    monkeypatch.chdir(tmp_path)
    program = program_on(ROOT / "docs/pretrained-models.md")
    exec(re.sub(r'encode\(".*"\)', 'encode("lime w1 w2 w3 w4")', program), {})
    assert capsys.readouterr().out == "sour\n"


@pytest.fixture
def read_labelled():
    return runpy.run_path(str(EXAMPLES / "labelled_texts.py"))["read_labelled"]


def test_the_sample_has_fifty_texts_of_each_label(read_labelled):
    counts = {
        label: len(texts) for label, texts in read_labelled(EXAMPLES / "feedback.csv").items()
    }
    assert counts == {"bug": 50, "praise": 50, "question": 50, "request": 50}


PLAIN = 'text,label\n"a, b",x\nc,y\nd é,x\n"e ""f""",y\n'


@pytest.mark.parametrize(
    ("contents", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN, "cp1252"),
        (PLAIN, "utf-16"),
        ("\ufeff" + PLAIN.replace("\n", "\r\n"), "utf-8"),
        (unicodedata.normalize("NFD", PLAIN), "utf-8"),
        ("Feedback, May\n\n" + PLAIN + ",\n\n" + PLAIN, "utf-8"),
        ('sep=;\nid; Label ;TEXT\n1;x;a, b\n2;y;c\n3;x;"d\né"\n4;y;e "f"\n', "utf-8"),
        ('text\tlabel\na, b\tx\t\nc\ty\nd é\tX \ne "f"\ty\na, b\t\uff58\nc\ty\na, b\tx', "utf-8"),
    ],
    ids=["plain", "cp1252", "utf-16", "excel", "accents", "title, twice", "semicolons", "typed"],
)
def test_labelled_texts_read_alike_however_saved(read_labelled, tmp_path, contents, encoding):
    (tmp_path / "file").write_bytes(contents.encode(encoding))
    expected = {"x": ["a, b", "d é"], "y": ["c", 'e "f"']}
    assert read_labelled(tmp_path / "file", encoding=encoding) == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"\n", "it is empty"),
        (PLAIN.encode("cp1252"), "it is not utf-8 text: save it as CSV in UTF-8"),
        (b"t\0e\0", "NUL characters"),
        (b"review,stars\ngood,5", "both 'text' and 'label', and it starts 'review,stars'"),
        (b"text,label,Label\na,x,y", "line 1 has more than one column called 'label'"),
        (b'text,label\n"a\nb",x\nc, d,y', "line 4 has 3 cells, and the header 2"),
        (b'text,label\na,x\n"b,y\nc,y\n', "line 3 is not CSV"),
        (b"text,label\na,x\nb\n", "line 3 has nothing under 'label'"),
        (b"text,label\n ,x\n", "line 2 has nothing under 'text'"),
        (b"text,label\na,x\nb,x\n", "at least two labels, and it has 1"),
        (PLAIN.encode() + b"Total,4\n", "the label '4' on line 6 has only one text"),
    ],
)
def test_fine_tuning_says_in_a_line_why_a_file_will_not_do(
    example, encoder, tmp_path, capsys, contents, message
):
    (tmp_path / "file").write_bytes(contents)
    with pytest.raises(SystemExit):
        example("finetune_minilm", tmp_path / "file", "--model", encoder)
    [line] = capsys.readouterr().err.splitlines()
    assert f"{tmp_path / 'file'}: " in line and message in line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--freeze", "layer*"], "no weight's name matches 'layer*'"),
        (["--model", "encoder/onnx"], "model.onnx"),
        (["--output", "encoder"], "must not be the model's own folder"),
        (["--output", "encoder/tokenizer.json"], "File exists"),
        (["--held-out", 20], "between 0 and 1"),
    ],
)
def test_fine_tuning_refuses_wrong_options_before_it_trains(
    example, encoder, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(encoder.parent)
    with pytest.raises(SystemExit):
        example("finetune_minilm", "--model", encoder, *arguments)
    printed = capsys.readouterr()
    assert message in printed.err and "before tuning" not in printed.out
