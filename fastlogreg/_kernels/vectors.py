"""Vector operations whose bits, unlike BLAS's, never depend on a thread count."""

from typing import Any

from .jit import (
    Matrix,
    Vector,
    VectorOut,
    helper,
    kernel,
)
from .simd import lane, lane_sums, load, opaque, store, zeros
from .tile import LANES, multiply_add

_LANES = 2 * LANES


@helper
def clear(vector: Any) -> None:
    for at in range(len(vector)):
        vector[at] = 0.0


@helper
def copy_multiple(values: Any, factor: float, out: Any) -> None:
    clear(out)
    add_multiple(values, None, factor, out, 0, len(out))


@helper
def dot_from(matrix: Any, row: Any, vector: Any, start: int, stop: int) -> float:
    """matrix[row, start:stop] @ vector[start:stop]"""
    sums = zeros(1, _LANES)
    while start < stop:
        count = stop - start
        left, right = load(sums, matrix, row, start, count), load(sums, vector, None, start, count)
        sums = multiply_add(left, right, sums)
        start = opaque(start + _LANES)
    return lane(lane_sums(sums), 0)


@helper
def add_multiple(matrix: Any, row: Any, factor: float, vector: Any, start: int, stop: int) -> None:
    """vector[start:stop] += factor * matrix[row, start:stop]"""
    like = zeros(1, _LANES)
    while start < stop:
        count = stop - start
        values, before = (
            load(like, matrix, row, start, count),
            load(like, vector, None, start, count),
        )
        store(multiply_add(values, factor, before), vector, None, start, count)
        start = opaque(start + _LANES)


@kernel
def dot(first: Vector, second: Vector) -> float:
    return dot_from(first, None, second, 0, len(first))


@kernel
def add_scaled(values: Vector, factor: float, vector: VectorOut) -> None:
    add_multiple(values, None, factor, vector, 0, len(vector))


@kernel
def add_ridge(ridges: Vector, parameters: Vector, gradient: VectorOut) -> float:
    """Add the penalty's gradient, and return its value."""
    sums, at = zeros(1, _LANES), 0
    while at < len(ridges):
        count = len(ridges) - at
        values = load(sums, parameters, None, at, count)
        pulls = load(sums, ridges, None, at, count) * values
        store(load(sums, gradient, None, at, count) + pulls, gradient, None, at, count)
        sums, at = multiply_add(pulls, values, sums), opaque(at + _LANES)
    return lane(lane_sums(sums), 0) / 2


@helper
def change_units(center: Any, scale: Any, width: int, inward: bool, vector: Any) -> None:
    """Take a gradient `inward` to the columns (x - center) * scale, or a step back from them.

    Each class has `width` parameters, with its intercept first.
    """
    for first in range(0, len(vector), width):
        like, at = zeros(1, _LANES), first + 1
        moved, slope = like, -vector[first] if inward else 0.0
        while at < first + width:
            count = first + width - at
            middle = load(like, center, None, at, count)
            values = multiply_add(middle, slope, load(like, vector, None, at, count))
            values = values * load(like, scale, None, at, count)
            moved = multiply_add(middle, values, moved)
            store(values, vector, None, at, count)
            at = opaque(at + _LANES)
        if not inward:
            vector[first] -= lane(lane_sums(moved), 0)


@kernel
def in_units(center: Vector, scale: Vector, width: int, inward: bool, vector: VectorOut) -> None:
    change_units(center, scale, width, inward, vector)


@kernel
def move_intercepts(
    center: Vector, width: int, sign: float, old: Vector, new: Vector, out: VectorOut
) -> None:
    """Add to each intercept of `out` the sign times what a step adds to the centre's margin."""
    for first in range(0, len(out), width):
        moved = 0.0
        for at in range(first + 1, first + width):
            moved += (new[at] - old[at]) * center[at]
        out[first] += sign * moved


@kernel
def secant_loop(
    steps: Matrix,
    changes: Matrix,
    products: Vector,
    newest: int,
    count: int,
    outward: bool,
    shares: VectorOut,
    vector: VectorOut,
) -> None:
    """One loop of the L-BFGS recursion (Nocedal and Wright, algorithm 7.4) over a ring of pairs."""
    size = len(vector)
    measured, added = (steps, changes) if outward else (changes, steps)
    for turn in range(count):
        at = (newest - (turn if outward else count - 1 - turn)) % len(products)
        share = dot_from(measured, at, vector, 0, size) / products[at]
        if outward:
            shares[at] = share
        add_multiple(added, at, -share if outward else shares[at] - share, vector, 0, size)
