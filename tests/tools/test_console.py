import re
import sys

import pytest

COLOUR = re.compile(r"\x1b\[\d+m")


@pytest.fixture
def terminal(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    return lambda: monkeypatch.setattr(sys.stdout, "isatty", lambda: True)


@pytest.mark.parametrize("stage", ["inferred", "loops", "llvm"])
def test_a_terminal_gets_the_same_text_in_colour(stage, terminal, write, output, monkeypatch):
    write(r"""odd = sym.exp(sym.Variable('[red]"\x1b]0;x\x07', (3,)), name='[/b]\x9b')""")
    command = "ir", "model.py:odd", "--stage", stage
    plain = output(*command)
    assert plain.replace("\n", "").isprintable()
    assert stage == "llvm" or r'%"[red]\"\u001b]0;x\u0007"' in plain
    terminal()
    coloured = output(*command)
    assert coloured != plain == COLOUR.sub("", coloured)
    monkeypatch.setenv("NO_COLOR", "1")
    assert output(*command) == plain


def test_changes_are_red_and_green(terminal, output):
    terminal()
    text = output("ir", "model.py:loss", "--stage", "inferred", "--diff")
    assert "\x1b[31m-  %fc1_bias," in text and "\x1b[32m+  %fc1_bias: float32[8]," in text


def test_names_cannot_drive_the_terminal_from_a_log_or_an_error(write, output, error):
    write(r"odd = sym.exp(sym.Variable('\x1b]0;x\x07\r', (3,)))")
    assert r"  \x1b]0;x\x07\r: 3 of 3" in output("check", "model.py:odd", "--target", "numpy")
    assert r"there are: \x1b]0;x\x07\r" in error("ir", "model.py:odd", "--shape", "y=1")
