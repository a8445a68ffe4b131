"""What a file may hold at most. Saving keeps to these too, so whatever is saved can be loaded."""

from typing import NamedTuple

from symgrad.ir.body import MAX_DEPTH, Body, bodies_in
from symgrad.ir.errors import InputError
from symgrad.ir.graph import toposort


class BeyondLimit(Exception):
    def refusal(self, verb: str, file: str) -> InputError:
        return InputError(f"cannot {verb} {file!r}: {self}")


class Limit(NamedTuple):
    most: int
    what: str

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise BeyondLimit(f"it has more than {self.most:,} {self.what}")


TEXT_BYTES = Limit(1 << 30, "bytes of graph text")
VALUES = Limit(5_000_000, "values in its graph")
BODY_DEPTH = Limit(MAX_DEPTH, "levels of loops and branches inside one another")
ATTRIBUTE_DEPTH = Limit(64, "levels of nesting in an attribute")


class Tally:
    """Checks a graph's size and depth against the limits, as nodes arrive, producers first."""

    def __init__(self) -> None:
        self._values = 0
        self._depths: dict[Body, int] = {}
        self._sizes: dict[Body, int] = {}

    def add_values(self, count: int) -> None:
        self._values += count
        VALUES.check(self._values)

    def add_use(self, body: Body) -> None:
        """Counts a body's values once for each use.

        Passes process every use, so a small file could otherwise expand exponentially.
        """
        if body in self._sizes:
            self.add_values(self._sizes[body])
            return
        nodes = toposort(body.results)
        inner = [child for node in nodes for child in bodies_in(node.attrs)]
        self._depths[body] = 1 + max((self._depths[child] for child in inner), default=0)
        self._sizes[body] = sum(len(node.outputs) for node in nodes)
        self._sizes[body] += sum(self._sizes[child] for child in inner)
        BODY_DEPTH.check(self._depths[body])
