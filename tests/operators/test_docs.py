"""The operator pages say what the code does."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

_CHECK_EXAMPLES = """
from tests.operators.trials import check

CASES += unary("square_less_one", lambda x: x * x - 1)
for target in ("numpy", "llvm"):
    check([(case, "float32") for case in CASES], target, order=2)
"""


def test_the_reference_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_operators.py"))
    written = generator["PAGE"].read_text(encoding="utf-8")
    assert written == generator["page_text"](), "run `python docs/generate_operators.py`"


def test_the_examples_of_new_operators_work():
    """In a process of their own, since they register operators."""
    page = (ROOT / "docs" / "adding-an-operator.md").read_text(encoding="utf-8")
    program = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)) + _CHECK_EXAMPLES
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
