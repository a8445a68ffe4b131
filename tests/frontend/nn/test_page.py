"""docs/training.md names all that `nn` offers."""

import re
from pathlib import Path

from symgrad import nn

PAGE = (Path(__file__).parents[3] / "docs" / "training.md").read_text(encoding="utf-8")


def test_the_page_names_the_initialisers_and_the_members_of_a_module():
    members = [name for name in dir(nn.Module) if name[0] != "_" and hasattr(nn.Module, name)]
    names = [*nn.initializers.__all__, *members]
    assert [name for name in names if not re.search(rf"`(nn\.)?{name}[`(]", PAGE)] == []
