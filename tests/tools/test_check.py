import pytest

from symgrad.compiler import pipeline
from symgrad.ir.graph import transform
from symgrad.ir.ops.special import exp, expm1
from symgrad.runtime import cache
from symgrad.testing import harness

QUICK = ("--shape", "x=4,6", "--target", "numpy", "--elements", "4")


@pytest.mark.parametrize("name", ["loss", "step"])
def test_a_classifier_with_labels_and_weights_passes(name, output):
    text = output("check", f"model.py:{name}", "--shape", "x=40,6", "--range", "t=0,3")
    assert "in float64" in text and "order 1 on llvm" in text and text.endswith("passed\n")
    assert "x: 100 of 240 elements checked" in text and "fc2_bias: 3 of 3" in text
    assert text.startswith("results on llvm match numpy's\ngradients on llvm match numpy's\n")


def test_options_choose_the_order_the_inputs_and_the_elements(output):
    text = output("check", "model.py:loss", *QUICK, "--order=2", "--wrt=fc1_weight", "--elements=0")
    assert "order 2 on numpy" in text and text.count("fc1_weight: 48 of 48") == 2
    assert "fc2" not in text


def test_a_small_error_in_a_small_gradient_is_found_and_located(write, error):
    write("faulty = (loss + 0.01 * sym.block_grad(loss, name='cut')) / 1000")
    message = error("check", "model.py:faulty", *QUICK, "--wrt", "fc2_bias")
    assert "block_grad 'cut' at" in message and "model.py:10" in message


def test_weights_that_start_at_zero_hide_nothing(write, error):
    write("faulty = sym.block_grad(x) * sym.Variable('w', init=0.0)")
    assert "gradient of 'x'" in error("check", "model.py:faulty", *QUICK)


def test_complex_inputs_and_weights_are_drawn_whole(write, output, error):
    write("""
        z, w = sym.Variable("z", (2,), "complex64"), sym.Variable("w", (), "complex64", init=1j)
        sound = z * z * w
        faulty = sym.real(z) + sym.imag(z) * sym.block_grad(sym.imag(z))
    """)
    assert "passed" in output("check", "model.py:sound", *QUICK[2:])
    assert "gradient of 'z'" in error("check", "model.py:faulty", *QUICK[2:])


def test_weights_stay_near_their_first_or_live_values(write, output):
    write("""
        scale = sym.Variable("scale", (6,), init=2.0)
        fixed = sym.Variable("fixed", (6,), init=1.0, trainable=False)
        first = x * sym.log(scale * fixed)
        live = sg.compile(x * sym.log(-scale), params={"scale": [-2.0] * 6})
    """)
    assert "passed" in output("check", "model.py:first", *QUICK)
    assert "passed" in output("check", "model.py:live", *QUICK)


def test_a_range_keeps_an_input_in_its_domain(write, output, error):
    write("logs = sym.log(x)")
    assert "the first NaN comes from log" in error("check", "model.py:logs", *QUICK)
    assert "passed" in output("check", "model.py:logs", *QUICK, "--range", "x=0,1")


def test_the_seed_fixes_the_draws(write, error):
    write("import numpy; numpy.random.seed(5); faulty = sym.block_grad(x, name='cut')")
    first, again, other = (
        error("check", "model.py:faulty", *QUICK, "--seed", seed) for seed in "112"
    )
    assert first == again != other


def test_outputs_with_no_gradient_are_left_out(write, output):
    write("both = [loss, sym.argmax(logits, axis=1)]")
    assert "passed" in output("check", "model.py:both", *QUICK)


def test_float32_is_kept_if_asked_for_or_forced(write, output):
    write("faint = loss / 1000\nforced = sym.cast(x, 'float32') * x")
    text = output("check", "model.py:faint", *QUICK, "--dtype", "x=float32")
    assert "in float32" in text and "every slope is below atol" in text
    assert "in float32" in output("check", "model.py:forced", *QUICK)


def test_warnings_are_single_lines_on_stderr(write, run, monkeypatch):
    monkeypatch.setattr(harness, "_PATIENCE_SECONDS", 0)
    write("kinked = sym.relu(x) + sym.Variable('b', init=1.0)")
    status, _, err = run("check", "model.py:kinked", *QUICK, "--range", "x=0,0")
    slow, skipped = err.splitlines()
    assert status == 0 and slow.startswith("warning: this will take")
    assert skipped.startswith("warning: the gradient of 'x' is unchecked")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--range t=5,9", "a --range that fits"),
        ("--dtype t=float32", "needs an integer --dtype"),
        ("--range t=3", "two numbers"),
        ("--range t=3,1", "low end first"),
        ("--range y=0,1", "--range: there is no variable 'y'"),
        ("--wrt t", "'t' is not a float input"),
        ("--order 0", "--order"),
        ("--seed -1", "--seed"),
    ],
)
def test_a_wrong_option_is_explained(options, message, error):
    assert message in error("check", "model.py:loss", *QUICK, *options.split())


def test_a_missing_shape_is_named(error):
    assert "--dim batch=?" in error("check", "model.py:loss")


def test_it_does_not_pass_having_checked_nothing(error):
    assert "nothing was checked" in error("check", "model.py:x", "--shape", "x=0,6")


@pytest.fixture
def miscompiling(monkeypatch):
    """Has the pass 'hoisted' turn each `exp` into `expm1`, in programs that are not kept."""

    def rebuild(node, inputs):
        return [expm1(*inputs)] if node.op is exp else node.with_inputs(inputs).outputs

    wrong = pipeline.Pass("hoisted", lambda step, *_: step.after(lambda ys: transform(ys, rebuild)))
    passes = [wrong if each.name == wrong.name else each for each in pipeline.GRAPH_PASSES]
    monkeypatch.setattr(pipeline, "GRAPH_PASSES", passes)
    monkeypatch.setattr(cache, "load_program", lambda key: None)
    monkeypatch.setattr(cache, "store_program", lambda key, program: None)


@pytest.mark.parametrize(
    ("name", "wrong"),
    [("output", "'grown'"), ("update", "the next value of 'w'"), ("slope", "the gradient of 'x'")],
)
def test_a_wrong_pass_is_named(name, wrong, miscompiling, write, error):
    write("""
        w = sym.Variable("w", (6,), init=1.0)
        output = sym.exp(x, name="grown")
        update = sg.compile(x * w, updates={w: sym.exp(w)})
        slope = sym.erf(x)
    """)
    message = error("check", f"model.py:{name}", "--dim", "batch=4")
    assert message.startswith(f"error: a bug in symgrad: {wrong} differs between llvm and numpy")
    assert "it goes wrong in the pass 'hoisted'" in message


def test_a_graph_with_no_gradient_is_only_compared(write, output, error):
    write("squares = t * t")
    text = output("check", "model.py:squares", "--dim", "batch=4")
    assert text == "results on llvm match numpy's\nthere is no gradient to check\npassed\n"
    assert "no gradient" in error("check", "model.py:squares", "--dim=batch=4", "--target=numpy")
