"""Coordinate descent on the loss's quadratic model, a column of X at a time.

`columns` is laid out as CSR rows are, starts with a column of ones, and has no indices if it is
dense. Vectors over rows have a row for each output. `moves` holds what the step so far adds to each
margin, and with three or more classes `mean_moves` holds their mean under the `chances`.
"""

import math
from typing import Any

import numpy as np

from .jit import Indices, Matrix, MatrixOut, Sparse, Vector, VectorOut, helper, kernel
from .penalty import RIDGE, UPPER, best_value, fall, strength
from .simd import lane, lane_sums, load, opaque, prefetch, store, zeros
from .tile import LANES, multiply_add

_LANES = 2 * LANES
# The rows of a sparse column are too scattered for the CPU to predict.
_AHEAD = 24
# Centring by subtraction leaves rounding under this share of the sum of squares.
_LEAST_VARIANCE = 1e-12


@helper
def _span(columns: Any, column: int) -> tuple[Any, Any]:
    return np.uint64(columns[2][column]), np.uint64(columns[2][column + 1])


@helper
def _sums(
    columns: Any, column: int, weights: Any, chances: Any, moves: Any, mean_moves: Any
) -> tuple[float, float, float]:
    """The column's sums of weight * x times each of: the move less the mean move, 1, and x.

    With three or more classes, the second is void and the third has 1 - chance as a factor.
    """
    start, stop = _span(columns, column)
    center, coupled = columns[3][column], len(mean_moves) > 0
    if len(columns[1]) > 0:
        slope = first = second = 0.0
        last = np.uint64(len(columns[1]) - 1)
        for at in range(start, stop):
            ahead = np.int64(columns[1][min(at + np.uint64(_AHEAD), last)])
            prefetch(weights, None, ahead)
            prefetch(moves, None, ahead)
            row, x = np.uint64(columns[1][at]), columns[0][at] - center
            weighted, move = x * weights[row], moves[row]
            if coupled:
                move, x = move - mean_moves[row], x * (1 - chances[row])
            slope, first, second = slope + weighted * move, first + weighted, second + weighted * x
        return slope, first, second
    slopes = firsts = seconds = like = zeros(1, _LANES)
    top = 0
    while top < len(moves):
        count = len(moves) - top
        xs = load(like, columns[0], None, np.int64(start) + top, count) - center
        many, steps = (
            xs * load(like, weights, None, top, count),
            load(like, moves, None, top, count),
        )
        if coupled:
            steps = steps - load(like, mean_moves, None, top, count)
            xs = xs - xs * load(like, chances, None, top, count)
        slopes, seconds = multiply_add(many, steps, slopes), multiply_add(many, xs, seconds)
        firsts, top = firsts + many, opaque(top + _LANES)
    return lane(lane_sums(slopes), 0), lane(lane_sums(firsts), 0), lane(lane_sums(seconds), 0)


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
    values: VectorOut,
    moves: MatrixOut,
    mean_moves: VectorOut,
) -> float:
    """Minimise in each parameter of `order` in turn, and return the gain.

    The model has the loss's `gradient` at `start`. With two classes, an intercept that comes first
    follows each later step, which centres sparse columns without filling them.
    """
    width, gain, mass, followed = len(columns[2]) - 1, 0.0, math.inf, 0.0
    for at in order:
        output, column = divmod(at, width)
        old, ridge = values[at], strength(terms, RIDGE, at, l2)
        slope, first, second = _sums(
            columns, column, weights[output], chances[output], moves[output], mean_moves
        )
        slope += gradient[at] + ridge * old + damping[at] * (old - start[at]) + followed * first
        own = max(second - first * first / mass, _LEAST_VARIANCE * second) + ridge + damping[at]
        new = values[at] = best_value(terms, at, l1, old, slope, own)
        if new != old:
            gain += fall(terms, at, l1, old, new, slope + own * (new - old) / 2)
            _move(columns, column, new - old, chances[output], moves[output], mean_moves)
            followed -= (new - old) * first / mass
        if at == 0 and len(mean_moves) == 0 and terms[UPPER, 0] > 0:
            mass = own
    if followed != 0:
        values[0] += followed
        _move(columns, opaque(0), followed, chances[0], moves[0], mean_moves)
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
