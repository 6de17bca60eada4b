"""The lasso, the ridge and the bounds of one parameter.

`terms` has a column for each parameter. The strengths l1 and l2 multiply its first two rows.
"""

import math
from typing import Any

from .jit import Matrix, Table, Vector, VectorOut, helper, kernel

LASSO, RIDGE, LOWER, UPPER = range(4)
# A slope this near the lasso's is a tie, as between equal columns or at the top of a path.
_TIE = 1 + 1e-12
# A penalty past this already holds its coefficient at zero, and would overflow.
STIFFEST = 1e300


@helper
def strength(terms: Any, row: int, at: int, factor: float) -> float:
    return min(factor * terms[row, at], STIFFEST)


@helper
def best_value(
    terms: Any, at: int, l1: float, value: float, slope: float, curvature: float
) -> float:
    """Minimise a parabola, given at `value`, plus the lasso, within the bounds."""
    lasso, pull, best = strength(terms, LASSO, at, l1), curvature * value - slope, 0.0
    if abs(pull) > lasso * _TIE:
        best = value - (slope + math.copysign(lasso, pull)) / curvature
    return min(max(best, terms[LOWER, at]), terms[UPPER, at])


@helper
def fall(terms: Any, at: int, l1: float, value: float, moved: float, slope: float) -> float:
    """What a move gains of the lasso and of a smooth part with that mean slope."""
    return slope * (value - moved) + strength(terms, LASSO, at, l1) * (abs(value) - abs(moved))


@helper
def room(terms: Any, at: int, l1: float, value: float) -> tuple[float, float]:
    """The interval around a value in which the penalty is smooth."""
    low, high = terms[LOWER, at], terms[UPPER, at]
    if strength(terms, LASSO, at, l1) > 0:
        return (max(low, 0.0), high) if value > 0 else (low, min(high, 0.0))
    return low, high


@helper
def is_inside(terms: Any, at: int, l1: float, value: float) -> bool:
    low, high = room(terms, at, l1, value)
    return low < value < high


@kernel
def along_segment(
    terms: Matrix,
    l1: float,
    l2: float,
    start: Vector,
    target: Vector,
    parameters: Vector,
    gradient: Vector,
) -> tuple[float, float]:
    """The penalty at `parameters`, and the objective's rate of fall there from start to target.

    `gradient` is the loss's. The lasso counts by its chord, which lies above it and has no kinks.
    """
    penalty = descent = 0.0
    for at in range(len(parameters)):
        value = parameters[at]
        pull = strength(terms, RIDGE, at, l2) * value
        penalty += strength(terms, LASSO, at, l1) * abs(value) + pull * value / 2
        descent += fall(terms, at, l1, start[at], target[at], gradient[at] + pull)
    return penalty, descent


@kernel
def excess_slopes(
    terms: Matrix,
    l1: float,
    l2: float,
    parameters: Vector,
    gradient: Vector,
    center: Vector,
    out: VectorOut,
) -> None:
    """For each column, the steepest fall that the bounds allow in any class, once it is centred.

    The optimality conditions hold where none is positive. A negative one is the room to spare.
    """
    width = len(out)
    for first in range(0, len(parameters), width):
        for column in range(width):
            at, best = first + column, out[column] if first else -math.inf
            value, lasso = parameters[at], strength(terms, LASSO, at, l1)
            slope = gradient[at] - center[column] * gradient[first]
            slope += strength(terms, RIDGE, at, l2) * value
            if value < terms[UPPER, at]:
                best = max(best, -slope - (lasso * _TIE if value >= 0 else -lasso))
            if value > terms[LOWER, at]:
                best = max(best, slope - (lasso * _TIE if value <= 0 else -lasso))
            out[column] = best


@kernel
def first_violations(terms: Matrix, l1s: Vector, slopes: Table, firsts: VectorOut) -> None:
    """Note the first point at which each coefficient would leave zero, if there is one.

    `slopes` has a row for each point.
    """
    lassos, lowers, uppers = terms[LASSO][1:], terms[LOWER][1:], terms[UPPER][1:]
    for point in range(len(l1s) - 1, -1, -1):
        row, l1 = slopes[point], l1s[point] * _TIE
        for at in range(len(firsts)):
            # With no branches, this loop vectorises.
            falls = (row[at] > l1 * lassos[at]) & (lowers[at] < 0)
            rises = (-row[at] > l1 * lassos[at]) & (uppers[at] > 0)
            firsts[at] = min(firsts[at], point if falls | rises else math.inf)
