"""Estimates and profile bounds of a small likelihood, plain or Firth's, each in one compiled call.

It takes the smooth road alone, and gives up on anything that needs the general solver's care.
`columns` has a row for each parameter, so that tiles run along the data's rows however few the
parameters are. Sums are in the units of `_data.information`.
"""

import math
from typing import Any

from . import pointwise
from .cholesky import back_substitute, factor_rows
from .jit import Matrix, MatrixOut, Vector, helper, inner, kernel
from .simd import add_to, lane, lane_sums, load, load_rows, opaque, store, zeros
from .tile import LANES, multiply_add
from .vectors import add_multiple, clear, copy_multiple, dot_from, secant_loop

_factor_rows, _secant_loop = inner(factor_rows), inner(secant_loop)

# The rows of `columns` are padded to whole tiles, and the Hessian's to this many more values.
TILE, SPARE = 4 * LANES, 4
_DOT_LANES = 2 * LANES
# Data rows that stay in L1 for all their products.
_BLOCK = 256
MEMORY = 8
# The rows of `vectors`.
GRADIENT, STEP, _FOLLOW, _FREE, _DIAGONAL, _SLACK, _WORK, _SHARES, _PRODUCTS, _SECANTS = range(10)
VECTORS = _SECANTS + 2 * MEMORY
# A value may rise by this share as rounding, and a step be halved this many times.
_BLUR, _MAX_HALVINGS = 1e-13, 12


@helper
def _combine(columns: Any, factors: Any, count: int, at: int) -> Any:
    """A tile of factors[:count] @ columns[:count]."""
    sums, row = zeros(1, TILE), 0
    while row < count:
        sums = multiply_add(load(sums, columns, row, at, None), factors[row], sums)
        row = opaque(row + 1)
    return sums


@helper
def _add_dots(columns: Any, first: int, start: int, stop: int, vector: Any, out: Any) -> None:
    """out[first:] += columns[first:, start:stop] @ vector[start:stop]"""
    while first < len(columns):
        sums, at = zeros(SPARE, _DOT_LANES), start
        while at < stop:
            values = load_rows(sums, columns, first, None, at, None)
            sums = multiply_add(values, load(sums, vector, None, at, None), sums)
            at = opaque(at + _DOT_LANES)
        add_to(lane_sums(sums), out, None, first)
        first = opaque(first + SPARE)


@helper
def _loss_and_hessian(columns: Any, given: Any, values: Any, room: Any, matrix: Any) -> float:
    """`room` gets each row's residual, curvature, and curvature times p - 1/2."""
    size, count = columns.shape
    loss = zero = zeros(1, TILE)
    clear(matrix.reshape(-1))
    for start in range(0, count, _BLOCK):
        stop = min(start + _BLOCK, count)
        for at in range(start, stop, TILE):
            label, weight = load(zero, given, 0, at, None), load(zero, given, 1, at, None)
            margin = _combine(columns, values, size, at) + load(zero, given, 2, at, None)
            odds = pointwise.minor_odds(margin)
            loss = multiply_add(
                pointwise.hinge(margin, label) + pointwise.log1p(odds), weight, loss
            )
            curvature = weight * pointwise.curvature(odds)
            store(weight * pointwise.residual(margin, label, odds), room, 0, at, None)
            store(curvature, room, 1, at, None)
            store(curvature * (pointwise.sigmoid(margin, odds) - 0.5), room, 2, at, None)
        for row in range(size):
            at = start
            while at < stop:
                weighted = load(zero, columns, row, at, None) * load(zero, room, 1, at, None)
                store(weighted, room, 3, at, None)
                at = opaque(at + TILE)
            _add_dots(columns, row, start, stop, room[3], matrix[row])
    return lane(lane_sums(loss), 0)


@helper
def _invert(matrix: Any, floors: Vector, vectors: Any, inverse: Any) -> float:
    """Fill `inverse` with the inverse factor, transposed. Returns log det, or NaN if it is weak."""
    size, logarithm = len(floors), 0.0
    diagonal, work = vectors[_DIAGONAL][:size], vectors[_WORK]
    for row in range(size):
        diagonal[row] = matrix[row, row] = matrix[row, row] if floors[row] else 1.0
    _factor_rows(matrix, 0, size, diagonal, 0.0, floors, vectors[_SLACK], work)
    for row in range(size):
        column, weakness = inverse[row], 0.0
        clear(column)
        column[row] = 1.0
        back_substitute(matrix, column, row + 1)
        for at in range(row + 1):
            weakness += floors[at] * diagonal[at] * column[at] * column[at]
        logarithm += 2 * math.log(matrix[row, row]) if weakness < 1 else math.nan
        column[row] *= floors[row] > 0
    return logarithm


@helper
def _gradient(columns: Any, inverse: Any, strength: float, room: Any, gradient: Any) -> float:
    """Fill `gradient`. Returns the largest x @ H⁻¹ @ x of any row."""
    size, count = columns.shape
    largest = zero = zeros(1, TILE)
    clear(gradient)
    for start in range(0, count, _BLOCK):
        stop = min(start + _BLOCK, count)
        for at in range(start, stop, TILE):
            lengths, row = zero, 0
            while row < size:
                whitened = _combine(columns, inverse[row], row + 1, at)
                lengths, row = multiply_add(whitened, whitened, lengths), opaque(row + 1)
            largest, tilt = pointwise.larger(lengths, largest), load(zero, room, 2, at, None)
            pull = multiply_add(lengths * strength, tilt, load(zero, room, 0, at, None))
            store(pull, room, 3, at, None)
        _add_dots(columns, 0, start, stop, room[3], gradient)
    most = 0.0
    for at in range(TILE):
        most = max(most, lane(largest, at))
    return most


@inner
def _solve(inverse: Any, vectors: Any, pairs: int, slopes: Any, out: Any) -> None:
    """out = H⁻¹ @ slopes, corrected by the latest of so many secant `pairs`."""
    size, work = len(out), vectors[_WORK][: len(out)]
    steps, changes = vectors[_SECANTS:][:MEMORY], vectors[_SECANTS + MEMORY :]
    products, newest, count = vectors[_PRODUCTS][:MEMORY], pairs - 1, min(pairs, MEMORY)
    copy_multiple(slopes, 1.0, work)
    _secant_loop(steps, changes, products, newest, count, count >= 0, vectors[_SHARES], work)
    clear(out)
    for row in range(size):
        add_multiple(inverse, row, dot_from(inverse, row, work, 0, size), out, 0, size)
    _secant_loop(steps, changes, products, newest, count, count < 0, vectors[_SHARES], out)


@kernel
def descend(
    columns: Matrix,
    given: Matrix,
    floors: Vector,
    strength: float,
    greatest: float,
    normal: Vector,
    target: float,
    enough: float,
    room: MatrixOut,
    matrix: MatrixOut,
    inverse: MatrixOut,
    vectors: MatrixOut,
    path: MatrixOut,
) -> tuple[int, float, float]:
    """Iterate from path[0] on loss + strength / 2 * (greatest - log det H).

    With a zero `normal` that finds a minimum. Otherwise it finds the greatest normal @ parameters
    at which the value is `target` or, if that is zero, a minimum with that product held.

    `given` has the labels, weights and offsets. A column counts as collinear once the others leave
    less than its share in `floors`, which is zero for one that is left out. Each row of `path` gets
    an iterate and then its value. Returns their number (0 if it gave up), and the last one's loss
    and largest x @ H⁻¹ @ x. Its `GRADIENT`, its `STEP` and its `inverse` factor are left behind.
    """
    size = len(columns)
    step, follow, free = vectors[STEP][:size], vectors[_FOLLOW][:size], vectors[_FREE][:size]
    gradient, count, pairs, halvings = vectors[GRADIENT], 0, opaque(0), 0
    allowed, gain, decrement = math.inf, 0.0, math.inf
    while count < len(path) - 1 and halvings <= _MAX_HALVINGS:
        values = path[count]
        loss = _loss_and_hessian(columns, given, values, room, matrix)
        value = loss + strength / 2 * (greatest - _invert(matrix, floors, vectors, inverse))
        if not value - gain <= allowed:
            if not count:
                break
            add_multiple(step, None, -0.5, step, 0, size)
            add_multiple(step, None, 1.0, values, 0, size)
            halvings, gain = halvings + 1, gain / 2
            continue

        slot = pairs % MEMORY
        moved, change = vectors[_SECANTS + slot][:size], vectors[_SECANTS + MEMORY + slot][:size]
        copy_multiple(gradient, -1.0, free)
        largest = _gradient(columns, inverse, strength, room, gradient)
        add_multiple(gradient, None, 1.0, free, 0, size)
        product = -dot_from(step, None, free, 0, size)
        if decrement > strength:  # a long step, or Newton's method
            pairs = opaque(0)
        elif product > 0:
            copy_multiple(step, -1.0, moved)
            copy_multiple(free, 1.0, change)
            vectors[_PRODUCTS, slot], pairs = product, pairs + 1

        _solve(inverse, vectors, pairs, gradient[:size], step)
        _solve(inverse, vectors, pairs, normal, follow)
        # Lagrange's multiplier.
        reach, multiplier = dot_from(normal, None, follow, 0, size), 0.0
        if target:
            headroom = 2 * (target - value) + dot_from(gradient, None, step, 0, size)
            multiplier = math.sqrt(max(0.0, headroom) / reach)
        elif reach:
            multiplier = dot_from(normal, None, step, 0, size) / reach
        add_multiple(follow, None, -multiplier, step, 0, size)
        gain = -multiplier * dot_from(normal, None, step, 0, size)
        decrement = dot_from(gradient, None, step, 0, size) + gain
        values[size], count = value, count + 1
        if decrement <= enough:
            return (count if multiplier or not target else 0), loss, largest
        allowed, halvings = value * (1 + _BLUR), 0
        copy_multiple(values, 1.0, path[count])
        add_multiple(step, None, -1.0, path[count], 0, size)
    return 0, 0.0, 0.0
