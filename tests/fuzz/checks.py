"""All that is asked of one program, and the report on one that fails."""

import contextlib
import functools
import traceback
from collections import Counter

import hypothesis
import numpy as np
from hypothesis import strategies as st

from tests.fuzz.differences import check_gradient
from tests.fuzz.moves import LONGEST, write_program
from tests.fuzz.oracle import Oracle, Subject
from tests.fuzz.plain import check_keyed
from tests.fuzz.programs import PRELUDE
from tests.fuzz.sizes import NAMED, check_sizes

_written = functools.lru_cache(16)(write_program)
_SEARCH = hypothesis.settings(
    max_examples=200,
    database=None,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)


def check(given, outputs, updates, targets, is_smooth=False):
    """Raises if anything is wrong, and otherwise counts what was compared."""
    totals = Counter()
    with np.errstate(all="ignore"):
        oracle = Oracle(given, outputs, updates) if targets else None
        for target in targets:
            totals += oracle.judge(Subject(given, outputs, updates, target)(), target)
            totals[f"graphs on {target}"] += 1
        return totals + check_gradient(given, outputs[0]) if is_smooth else totals


def check_program(program, targets):
    names = program.build()
    with np.errstate(all="ignore"):
        totals = check_keyed(_keyed(program), names) + Counter(
            {"graphs that write": program.writes}
        )
    graph = names["given"], names["outputs"], names["updates"]
    for target in (target for target in targets if target.startswith(NAMED)):
        totals += check_sizes(str(program), target.removeprefix(NAMED))
    fixed = [target for target in targets if not target.startswith(NAMED)]
    return totals + check(*graph, fixed, program.is_smooth)


def _keyed(program):
    """Each keyed statement outside the bodies: its target's name, and its expression."""
    return {each.targets[0].name: each.expression for each in program.statements if each.is_keyed}


@st.composite
def programs(draw, seeds):
    """A seed's program or a part of it. It shrinks to shorter axes and fewer statements."""
    mostly_true = st.integers(0, 255).map(bool)
    whole = _written(draw(seeds), (2, 3, 5, 9, 17, 40, LONGEST)[min(draw(st.integers(0, 255)), 6)])
    return whole.reduced(lambda: draw(mostly_true))


def _problem(program, targets):
    try:
        check_program(program, targets)
    except Exception as problem:
        return problem
    return None


def shrunk(seed, targets):
    """The simplest program that Hypothesis finds to fail as this seed's does, and its error."""
    problem_of = functools.cache(lambda program: _problem(program, targets))
    program = _written(seed, LONGEST)
    kind = type(problem_of(program))
    with contextlib.suppress(hypothesis.errors.NoSuchExample):
        program = hypothesis.find(
            programs(st.just(seed)),
            lambda part: type(problem_of(part)) is kind,
            settings=_SEARCH,
        )
    return program, problem_of(program)


def script(program, targets, problem):
    """Python that reproduces a problem, when run from the repository's root."""
    summary = "".join(traceback.format_exception_only(problem)) if problem else "It crashed."
    comment = "".join(f"# {line}\n" for line in summary.splitlines())
    prelude = PRELUDE.replace(
        "from tests", "from tests.fuzz.checks import check, check_keyed, check_sizes\nfrom tests"
    )
    fixed = [target for target in targets if not target.startswith(NAMED)]
    call = f"check(given, outputs, updates, {fixed}, is_smooth={program.is_smooth})"
    for target in (target for target in targets if target.startswith(NAMED)):
        call += f"\ncheck_sizes({str(program)!r}, {target.removeprefix(NAMED)!r})"
    if keyed := _keyed(program):
        call = f"check_keyed({keyed}, globals())\n{call}"
    return f"{comment}{prelude}{program}\n{call}\n"
