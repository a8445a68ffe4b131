"""The versions of the format. What one release saves, every later one opens.

A new operator needs no new version, and nor does an optional input or attribute whose default does
what the operator did before, or an optional entry that earlier releases can ignore. Any other
change to an operator's name, inputs or attributes, or to the layout of the document, adds a
migration here.
"""

import re
from collections.abc import Callable
from typing import Any, TypeAlias

from symgrad.ir.graph import Attrs
from symgrad.ir.op import Op
from symgrad.ir.ops.deferred import Application
from symgrad.ir.origin import Origin, Phase

Document: TypeAlias = dict[str, Any]


def _allow_checkpoints(document: Document) -> None:
    """Version 2 adds a kind of document, the `checkpoint`, and leaves the others as they were."""


MIGRATIONS: list[Callable[[Document], None]] = [_allow_checkpoints]
"""The first edits a document of version 1 into one of version 2, and so on.

An operator is named by the entries of `nodes`, and by each `application` among their attributes.
A `checkpoint` has no nodes itself, but a whole `document` for each of its functions.
"""


def current_version() -> int:
    return len(MIGRATIONS) + 1


def migrate(document: Document, version: int) -> None:
    for migration in MIGRATIONS[version - 1 :]:
        migration(document)


def phase_from_name(name: str, origin: Origin) -> Phase:
    """The phase of a node that was saved without one, as in the files and pickles of 0.1.0.

    It goes by the suffixes that the gradient pass gives to names.
    """
    if name == origin.name:
        return Phase.forward
    if name.endswith("_backward"):
        return Phase.custom_backward
    return Phase.backward if re.search(r"(^grad_sum|_head|_grad(_\d+)?)$", name) else Phase.forward


def with_newer_attributes(op: Op, attrs: Attrs) -> Attrs:
    """A pickled node's attributes, with the default of each that its operator has gained since."""
    found = dict(attrs)
    for parameter in op.signature.attributes:
        if parameter.name not in found and parameter.convert:
            found[parameter.name] = parameter.convert(parameter.default)
    if isinstance(of := found.get("of"), Application):
        found["of"] = of._replace(attrs=with_newer_attributes(of.op, of.attrs))
    return found
