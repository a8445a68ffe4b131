"""What a worker sends back to the harness."""

from typing import NamedTuple


class Start(NamedTuple):
    seconds: float  # from the start of graph building to the first result
    results: list[list[list[float]]]  # for each of the first calls, a sample of each array
    versions: dict[str, str]


class Memory(NamedTuple):
    peak: int  # resident bytes
    growth: int  # beyond what the imports and the data took


class NoResult(Exception):
    """Why a contender has no figures, in the words that the report uses."""
