"""Let many searches share each read of rows that are dear to read.

A search is stopped at the first sum that it lacks. Once one read has served them all, each is run
again from its start on the sums so far, which costs little beside a read.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._types import Floats

Summand = Callable[[Any], Floats]
SumParts = Callable[[Summand], Floats]


class _Wanted(Exception):  # noqa: N818 - no error
    """Carries the function whose sum a search needs next."""


def _joined(functions: Sequence[Summand], part: Any) -> Floats:
    """A one that counts the parts, the length of each function's sums, then the sums."""
    sums = [function(part) for function in functions]
    return np.concatenate([[1.0], list(map(len, sums)), *sums])


def _replay(known: list[Floats]) -> SumParts:
    remaining = iter(known)

    def sum_parts(function: Summand) -> Floats:
        if (sums := next(remaining, None)) is None:
            raise _Wanted(function)
        return sums.copy()

    return sum_parts


def in_lockstep(sum_parts: SumParts, searches: Sequence[Callable[[SumParts], float]]) -> Floats:
    """The result of each search, which must be repeatable and take only flat sums."""
    results = np.empty(len(searches))
    running: dict[int, list[Floats]] = {index: [] for index in range(len(searches))}
    while True:
        wanted = []
        for index, known in list(running.items()):
            try:
                results[index] = searches[index](_replay(known))
                del running[index]
            except _Wanted as request:
                wanted.append(request.args[0])
        if not wanted:
            return results
        header, sums = np.split(sum_parts(functools.partial(_joined, wanted)), [1 + len(wanted)])
        ends = np.rint(header[1:] / header[0]).astype(int).cumsum()
        for known, each in zip(running.values(), np.split(sums, ends[:-1]), strict=True):
            known.append(each)
