"""Coordinate descent on the loss's quadratic model, a column of X at a time.

`columns` is laid out as CSR rows are, starts with a column of ones, and has no indices if it is
dense. Vectors over rows have a row for each output. `moves` holds what the step so far adds to each
margin, and with three or more classes `mean_moves` holds their mean under the `chances`.
"""

from typing import Any

import numpy as np

from .jit import Indices, Matrix, MatrixOut, Sparse, Vector, VectorOut, helper, kernel
from .penalty import RIDGE, best_value, fall, strength
from .simd import lane, lane_sums, load, opaque, store, zeros
from .tile import LANES, multiply_add

_LANES = 2 * LANES


@helper
def _span(columns: Any, column: int) -> tuple[Any, Any]:
    return np.uint64(columns[2][column]), np.uint64(columns[2][column + 1])


@helper
def _slope(columns: Any, column: int, weights: Any, moves: Any, mean_moves: Any) -> float:
    """The sum of x * weight * (move - mean move)."""
    start, stop = _span(columns, column)
    center, coupled, total = columns[3][column], len(mean_moves) > 0, 0.0
    if len(columns[1]) > 0:
        for at in range(start, stop):
            row = np.uint64(columns[1][at])
            move = moves[row] - mean_moves[row] if coupled else moves[row]
            total += (columns[0][at] - center) * weights[row] * move
        return total
    sums, first = zeros(1, _LANES), 0
    while first < len(moves):
        count = len(moves) - first
        x = load(sums, columns[0], None, np.int64(start) + first, count) - center
        many = load(sums, moves, None, first, count)
        if coupled:
            many = many - load(sums, mean_moves, None, first, count)
        sums = multiply_add(x * load(sums, weights, None, first, count), many, sums)
        first = opaque(first + _LANES)
    return lane(lane_sums(sums), 0)


@helper
def _move(columns: Any, column: int, by: float, chances: Any, moves: Any, mean_moves: Any) -> None:
    start, stop = _span(columns, column)
    center, coupled = columns[3][column], len(mean_moves) > 0
    if len(columns[1]) > 0:
        for at in range(start, stop):
            row, move = np.uint64(columns[1][at]), (columns[0][at] - center) * by
            moves[row] += move
            if coupled:
                mean_moves[row] += chances[row] * move
        return
    like, first = zeros(1, _LANES), 0
    while first < len(moves):
        count = len(moves) - first
        many = (load(like, columns[0], None, np.int64(start) + first, count) - center) * by
        store(load(like, moves, None, first, count) + many, moves, None, first, count)
        if coupled:
            mean = load(like, mean_moves, None, first, count)
            mean = multiply_add(load(like, chances, None, first, count), many, mean)
            store(mean, mean_moves, None, first, count)
        first = opaque(first + _LANES)


@helper
def _curvature(columns: Any, column: int, weights: Any, chances: Any) -> float:
    start, stop = _span(columns, column)
    total = 0.0
    for at in range(start, stop):
        row = np.uint64(columns[1][at]) if len(columns[1]) > 0 else at - start
        x = columns[0][at] - columns[3][column]
        total += x * x * weights[row] * (1 - chances[row] if len(chances) > 0 else 1.0)
    return total


@kernel
def descend(
    columns: Sparse,
    weights: Matrix,
    chances: Matrix,
    terms: Matrix,
    l1: float,
    l2: float,
    order: Indices,
    start: Vector,
    gradient: Vector,
    damping: Vector,
    diagonal: VectorOut,
    values: VectorOut,
    moves: MatrixOut,
    mean_moves: VectorOut,
) -> float:
    """Minimise in each parameter of `order` in turn, and return the gain.

    The model has the loss's `gradient` at `start`. `diagonal` is negative until it is needed.
    """
    width, gain = len(columns[2]) - 1, 0.0
    for at in order:
        output, column = divmod(at, width)
        old, ridge = values[at], strength(terms, RIDGE, at, l2)
        slope = gradient[at] + ridge * old + damping[at] * (old - start[at])
        slope += _slope(columns, column, weights[output], moves[output], mean_moves)
        if old == 0 and best_value(terms, at, l1, old, slope, 1.0) == 0:
            continue
        if diagonal[at] < 0:
            diagonal[at] = _curvature(columns, column, weights[output], chances[output])
        own = diagonal[at] + ridge + damping[at]
        new = values[at] = best_value(terms, at, l1, old, slope, own)
        if new != old:
            gain += fall(terms, at, l1, old, new, slope + own * (new - old) / 2)
            _move(columns, column, new - old, chances[output], moves[output], mean_moves)
    return gain


@kernel
def add_moves(
    columns: Sparse, chances: Matrix, step: Vector, moves: MatrixOut, mean_moves: VectorOut
) -> None:
    width = len(columns[2]) - 1
    for at in range(len(step)):
        if step[at] != 0:
            output, column = divmod(at, width)
            _move(columns, column, step[at], chances[output], moves[output], mean_moves)
