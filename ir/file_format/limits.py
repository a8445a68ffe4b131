"""What a file may hold at most. Saving keeps to these too, so whatever is saved can be loaded."""

from typing import NamedTuple


class BeyondLimit(Exception):
    pass


class Limit(NamedTuple):
    most: int
    what: str

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise BeyondLimit(f"it has more than {self.most:,} {self.what}")


TEXT_BYTES = Limit(1 << 30, "bytes of graph text")
VALUES = Limit(5_000_000, "values in its graph")
BODY_DEPTH = Limit(32, "levels of loops and branches inside one another")
ATTRIBUTE_DEPTH = Limit(64, "levels of nesting in an attribute")
