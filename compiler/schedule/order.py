"""Orders regions so that parameters can be updated in place."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping

from symgrad.compiler.schedule.clusters import Cluster, State
from symgrad.compiler.schedule.statements import Buffer


def delay_overwrites(
    groups: list[Cluster[State]], overwrites: Mapping[Buffer, Buffer]
) -> list[Cluster[State]]:
    """Keeps the given order, but holds back an overwrite until it is safe or nothing else can run.

    It is safe after every other reader of the old value, and after all that can fail.
    """
    readers: defaultdict[Buffer, set[int]] = defaultdict(set)
    failing = set()
    for number, group in enumerate(groups):
        for statement in group.members:
            for buffer, _ in statement.reads:
                readers[buffer].add(number)
            if statement.can_fail:
                failing.add(number)

    numbers = {group: number for number, group in enumerate(groups)}
    needs = [{numbers[other] for other in group.before} for group in groups]
    wishes: list[set[int]] = [set() for _ in groups]
    waiters: defaultdict[int, set[int]] = defaultdict(set)
    for number, group in enumerate(groups):
        for buffer, _ in (access for statement in group.members for access in statement.writes):
            if target := overwrites.get(buffer.storage):
                wishes[number] |= (readers[target] | failing) - {number}
        for awaited in needs[number] | wishes[number]:
            waiters[awaited].add(number)

    ready = [(bool(wishes[number]), number) for number in numbers.values() if not needs[number]]
    heapq.heapify(ready)
    order: dict[int, Cluster[State]] = {}
    while ready:
        _, number = heapq.heappop(ready)
        if number not in order:
            order[number] = groups[number]
            for waiter in waiters[number]:
                needs[waiter].discard(number)
                wishes[waiter].discard(number)
                if not needs[waiter]:
                    heapq.heappush(ready, (bool(wishes[waiter]), waiter))
    return list(order.values())
