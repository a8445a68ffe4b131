"""The versions of the format. What one release saves, every later one opens.

A new operator needs no new version, and nor does an optional input or attribute whose default does
what the operator did before. Any other change to an operator's name, inputs or attributes, or to
the layout of the document, adds a migration here.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

Document: TypeAlias = dict[str, Any]

MIGRATIONS: list[Callable[[Document], None]] = []
"""The first edits a document of version 1 into one of version 2, and so on.

An operator is named by the entries of `nodes`, and by each `application` among their attributes.
"""


def current_version() -> int:
    return len(MIGRATIONS) + 1


def migrate(document: Document, version: int) -> None:
    for migration in MIGRATIONS[version - 1 :]:
        migration(document)
