import re

import pytest

from symgrad import sym
from symgrad.ir.graph import transform
from symgrad.ir.ops.arithmetic import negative
from symgrad.ir.ops.special import exp
from symgrad.symbol import values_of
from symgrad.tools.diffs import graph_diff
from symgrad.tools.stages import STAGES

SIZED = ("ir", "model.py:loss", "--dim", "batch=4")


def sections(text):
    _, *parts = re.split(r"^== (.*) ==\n", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def marked(lines, sign):
    return [line[1:] for line in lines if line.startswith(sign)]


@pytest.mark.parametrize(
    ("target", "stages"),
    [("llvm", STAGES[:-1]), ("cuda", (*STAGES[:-2], "ptx")), ("numpy", STAGES[:3])],
)
def test_all_stages_are_printed_with_their_times(target, stages, output):
    printed = sections(output(*SIZED, "--stage", "all", "--target", target))
    headings = [re.sub(r"\d+\.\d ms", "TIME", heading) for heading in printed]
    assert headings == [s if s in ("graph", "plan") else f"{s}, TIME" for s in stages]
    assert [*printed.values()][2] == output(*SIZED, "--stage", "decomposed")


def test_the_stages_before_a_failure_are_printed(run):
    status, out, err = run("ir", "model.py:loss", "--stage", "all", "--target", "numpy")
    assert status == 1 and [*sections(out)] == ["graph"] and "--dim batch=?" in err


def test_a_new_node_renumbers_nothing():
    y = sym.exp(sym.Variable("x"))
    for _ in range(50):
        y = sym.tanh(y) * y

    def rebuild(node, inputs):
        return node.with_inputs([*map(negative, inputs)] if node.op is exp else inputs).outputs

    assert graph_diff(values_of(y), transform(values_of(y), rebuild)) == [
        " ) {",
        "-  %0 = exp(%x)",
        "+  %101 = negative(%x)",
        "+  %0 = exp(%101)",
        "   %1 = tanh(%0)",
    ]


def test_a_diff_has_the_numbers_of_the_stage_before(write, output):
    write("idle = sym.tanh(sym.exp(sym.abs(x * 1)))")
    command = ("ir", "model.py:idle", "--dim", "batch=4", "--stage")
    heading, *lines = output(*command, "simplified", "--diff").splitlines()
    assert heading.endswith("ms, -3 +1 lines ==")
    assert marked(lines, "+") == ["  %2: float32[4, 6] = abs(%x)"]
    assert {*marked(lines, "-")} < {*output(*command, "decomposed").splitlines()}


def test_a_hoisted_node_keeps_its_number(write, output):
    write("last, _ = sym.scan(lambda h, _: (sym.tanh(h) + sym.exp(x), None), x * x, length=3)")
    lines = output("ir", "model.py:last", "--dim=batch=4", "--stage=hoisted", "--diff").splitlines()
    inside, outside = ([s for s in marked(lines, sign) if "exp(" in s] for sign in "-+")
    assert inside[0].split()[0] == outside[0].split()[0] and outside[0].endswith("exp(%x)")
    assert not any("tanh" in line for line in marked(lines, "-"))


def test_diff_alone_goes_through_every_pass(output):
    printed = sections(output(*SIZED, "--diff"))
    by_stage = {heading.split(",")[0]: (heading, text) for heading, text in printed.items()}
    assert by_stage["pruned"][0].endswith("no change") and by_stage["pruned"][1] == ""
    assert by_stage["llvm"][0].endswith("a new form") and by_stage["llvm"][1] == ""
    assert "+  %fc1_weight: float32[8, 6]," in by_stage["inferred"][1]


def test_a_new_form_is_printed_whole_if_it_is_asked_for(output):
    (text,) = sections(output(*SIZED, "--stage", "fused", "--diff")).values()
    assert text == output(*SIZED, "--stage", "fused")
