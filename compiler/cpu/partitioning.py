"""Loop partitioning: the interior of a nest that reads padding runs with no tests and no masks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from symgrad.compiler.cpu.scope import Scope
from symgrad.compiler.cpu.vectorise import Vectorisation
from symgrad.compiler.kernel.loops import Inside, Range
from symgrad.compiler.llvm.values import Reg
from symgrad.ir.dims import Index
from symgrad.ir.dtypes import DType

_MOST_PEELED = 2  # steps, each of which is a copy of the body


class Partitioner:
    """Emits a nest's innermost loop, and knows which tests the copy being emitted can skip."""

    def __init__(self, interior: Iterable[Range], vectors: Vectorisation, scope: Scope) -> None:
        self._interior = {span.counter: span for span in interior}
        self._vector, self._lanes = vectors
        self._scope, self._builder = scope, scope.builder
        self._settled: set[str] = set()
        """The counters that are known to be in the interior."""

    @property
    def in_interior(self) -> bool:
        return self._settled == self._interior.keys()

    def test(self, inside: Inside) -> Reg:
        if self.in_interior:
            return self._builder.constant(inside.in_interior, DType.bool, self._lanes)
        skipped = self._settled if inside.in_interior else ()
        return self._all(x for x in inside.ranges if x.counter not in skipped).splat(self._lanes)

    def _all(self, ranges: Iterable[Range]) -> Reg:
        """Whether the counters are in their ranges: a scalar, unless the lanes may differ."""
        inside = self._builder.constant(True, DType.bool)
        for counter, low, high in ranges:
            inside &= True if low is None else ~self._is_below(counter, low)
            inside &= True if high is None else self._is_below(counter, high)
        return inside

    def _is_below(self, counter: str, limit: Index) -> Reg:
        room = self._builder.index(self._scope.value(limit - Index.of(counter)))
        if self._vector is None or counter != self._vector.name:
            return room > 0
        return self._builder.first_lanes(room.max(0).min(self._lanes), self._lanes)

    @contextmanager
    def _settling(self, counters: Iterable[str]) -> Iterator[None]:
        before, self._settled = self._settled, set(counters)
        yield
        self._settled = before

    def loop(
        self, counter: str, start: Reg | int, stop: Reg | int, step: int, body: Callable[[], None]
    ) -> None:
        def at(position: Reg | int) -> None:
            self._scope.variables[counter] = self._builder.index(position)
            body()

        _, low, high = self._interior.get(counter, Range(counter, None, None))
        first = start if low is None else self._scope.value(low)
        end = stop if high is None else self._scope.value(high)
        outer = [span for span in self._interior.values() if span.counter != counter]
        match start, stop, first, end:
            case int(start), int(stop), int(first), int(end):
                steps, skipped = range(start, stop, step), len(range(start, first, step))
                middle = steps[skipped : max((end - start) // step, skipped)]
                if len(steps) - len(middle) <= _MOST_PEELED:
                    self._peeled(steps, middle, outer, at)
                    return
        builder, position = self._builder, self._builder.variable(self._builder.index(start))
        last = self._is_at_edge(outer).select(0, builder.index(end).min(stop)) - step

        def advance() -> None:
            at(now := position.get())
            position.set(now + step)

        with builder.while_(lambda: position.get() < stop):
            with (
                builder.when(position.get() >= first),
                self._settling(self._interior),
                builder.while_(lambda: position.get() <= last),
            ):
                advance()
            with builder.when(position.get() < stop):
                advance()

    def _is_at_edge(self, outer: Sequence[Range]) -> Reg:
        return (~self._all(outer)).any()

    def _peeled(
        self, steps: range, middle: range, outer: Sequence[Range], at: Callable[[Reg | int], None]
    ) -> None:
        """The steps on either side of the middle get known positions, and so constant masks."""

        def over(positions: range) -> None:
            with self._builder.loop(positions.start, positions.stop, positions.step) as position:
                at(position)

        def inner_row() -> None:
            with self._settling(span.counter for span in outer):
                for position in range(steps.start, middle.start, steps.step):
                    at(position)
                if middle:
                    with self._settling(self._interior):
                        over(middle)
                for position in range(middle.stop, steps.stop, steps.step):
                    at(position)

        if outer:
            self._builder.branch(self._is_at_edge(outer), lambda: over(steps), inner_row)
        else:
            inner_row()
