"""Minimise a quadratic plus the penalty exactly, with the matrix at hand.

The face is the parameters that are neither at a bound nor held at zero. `factor` is the Cholesky
factor U of its block of the matrix plus the ridge, for the first `count` parameters in `order`.
Coordinate descent picks the face, and Newton's step on it makes correlation harmless.
"""

import math
from typing import Any

from .cholesky import back_substitute
from .jit import Indices, IndicesOut, Matrix, MatrixOut, Vector, VectorOut, helper, inner, kernel
from .penalty import LASSO, RIDGE, best_value, fall, is_inside, room, strength
from .simd import load, opaque, store, zeros
from .tile import LANES, multiply_add
from .vectors import add_multiple, clear, copy_multiple, dot_from

_LANES = 2 * LANES
# The rows of `work`. The first marks the face, and lasts from call to call.
ON_FACE, _STEP, _MOVED, _SLOPE = range(4)
WORK_ROWS = 4
# A pivot keeps at least this share of its diagonal entry, whatever rounding says.
_LEAST_PIVOT = 1e-14
# A downdate that shrinks a pivot's square by more than this has lost too many digits.
_MAX_SHRINK = 1e-6
# Rows whose transposed entries share a cache line.
_STRIP = 8
# From this many, parameters join together, in tiles. The factor has a tile's columns to spare.
_CROWD, SPARE_COLUMNS = 8, 8 * LANES


@helper
def _forward_substitute(factor: Any, vector: Any, size: int) -> None:
    for row in range(size):
        vector[row] /= factor[row, row]
        add_multiple(factor, row, -vector[row], vector, row + 1, size)


@helper
def _rotate_in(factor: Any, vector: Any, sign: float, first: int, size: int) -> bool:
    """Add sign * outer(vector) to U.T @ U, from row `first` on. Returns whether that was safe."""
    like = zeros(1, _LANES)
    for row in range(first, size):
        ratio = vector[row] / factor[row, row]
        if not 1 + sign * ratio * ratio > _MAX_SHRINK:
            return False
        growth, at = math.sqrt(1 + sign * ratio * ratio), row + 1
        factor[row, row] *= growth
        shrink = 1 / growth
        while at < size:
            old, rest = (
                load(like, factor, row, at, size - at),
                load(like, vector, None, at, size - at),
            )
            store(multiply_add(rest, sign * ratio, old) * shrink, factor, row, at, size - at)
            store(multiply_add(old, -ratio, rest) * shrink, vector, None, at, size - at)
            at = opaque(at + _LANES)
    return True


@helper
def _join(matrix: Any, factor: Any, order: Any, old: int, count: int, work: Any) -> None:
    """Extend the factor from `old` parameters to `count`. `_MOVED` has their diagonal entries."""
    column, crowded = work[_STEP], count - old >= _CROWD
    for row in range(0 if crowded else old, count):
        source, first = matrix[order[row]], max(row, old)
        own = pivot = work[_MOVED, order[row]]
        if crowded:
            for place in range(first, count):
                column[place] = own if place == row else source[order[place]]
            for at in range(first, count, SPARE_COLUMNS):
                sums, earlier = load(zeros(1, SPARE_COLUMNS), column, None, at, count - at), 0
                while earlier < row:
                    above = load(sums, factor, earlier, at, None)
                    sums, earlier = (
                        multiply_add(above, -factor[earlier, row], sums),
                        opaque(earlier + 1),
                    )
                store(sums, factor, row, at, count - at)
            pivot = factor[row, row]
        else:
            for place in range(row):
                column[place] = source[order[place]]
            _forward_substitute(factor, column, row)
            for place in range(row):
                factor[place, row] = column[place]
            pivot -= dot_from(column, None, column, 0, row)
        if row >= old:
            factor[row, row] = math.sqrt(max(pivot, _LEAST_PIVOT * own))
        shrink = 1 / factor[row, row]
        for place in range(max(row + 1, old), count if crowded else 0):
            factor[row, place] *= shrink


@helper
def _leave(factor: Any, order: Any, count: int, place: int, work: Any) -> None:
    work[ON_FACE, order[place]] = 0.0
    like, vector = zeros(1, _LANES), work[_STEP]
    for at in range(place, count - 1):
        order[at], vector[at] = order[at + 1], factor[place, at + 1]
    for row in range(count - 1):
        source, at = row + (row >= place), max(row, place)
        while at < count - 1:
            rest = count - 1 - at
            store(load(like, factor, source, at + 1, rest), factor, row, at, rest)
            at = opaque(at + _LANES)
    _rotate_in(factor, vector, 1.0, place, count - 1)


@kernel
def minimise_quadratic(
    matrix: Matrix,
    terms: Matrix,
    l1: float,
    l2: float,
    factor: MatrixOut,
    order: IndicesOut,
    count: int,
    sweeps: int,
    most_changes: int,
    work: MatrixOut,
    values: VectorOut,
    slopes: VectorOut,
) -> tuple[int, bool, float]:
    """Move `values`, and keep `slopes`, which is the quadratic's and the ridge's gradient there.

    It starts with `sweeps` of coordinate descent, and gives up if the face needs more than
    `most_changes`; `work` then marks the face that it wants, and the factor is void. Returns the
    face's size, whether it got to the minimum, and the gain.
    """
    size, gain, solved = len(values), 0.0, False
    on_face, step, moved, residual = work[ON_FACE], work[_STEP], work[_MOVED], work[_SLOPE]
    while True:
        # The face is solved before others are asked to join it, so that fewer join in vain.
        for at in range(size if solved or sweeps > 0 else 0):
            if sweeps > 0 or on_face[at] == 0:
                ridge = strength(terms, RIDGE, at, l2)
                own, old = matrix[at, at] + ridge, values[at]
                new = best_value(terms, at, l1, old, slopes[at], own)
                if new != old:
                    gain += fall(terms, at, l1, old, new, slopes[at] + own * (new - old) / 2)
                    add_multiple(matrix, at, new - old, slopes, 0, size)
                    slopes[at] += ridge * (new - old)
                    values[at] = new
        sweeps -= 1
        if sweeps > 0:
            continue

        changes = 0
        for at in range(size):
            moved[at] = is_inside(terms, at, l1, values[at])
            changes += moved[at] != on_face[at]
        if solved and changes == 0:
            return count, True, gain
        most_changes -= changes
        if most_changes < 0:
            copy_multiple(moved[:size], 1.0, on_face[:size])
            return 0, False, gain
        for place in range(count - 1, -1, -1):
            if moved[order[place]] == 0:
                _leave(factor, order, count, place, work)
                count -= 1
        old_count = count
        for at in range(size):
            if moved[at] > on_face[at]:
                moved[at] = matrix[at, at] + strength(terms, RIDGE, at, l2)
                order[count], on_face[at], count = at, 1.0, count + 1
        _join(matrix, factor, order, old_count, count, work)
        for at in range(size):
            moved[at] = 0.0
            residual[at] = slopes[at] + math.copysign(strength(terms, LASSO, at, l1), values[at])

        while count > 0 and most_changes >= 0:
            for place in range(count):
                step[place] = -residual[order[place]]
            _forward_substitute(factor, step, count)
            decrement = dot_from(step, None, step, 0, count)
            back_substitute(factor, step, count)
            length, blocked, edge = 1.0, -1, 0.0
            for place in range(count):
                value = values[order[place]]
                low, high = room(terms, order[place], l1, value)
                limit = high if step[place] > 0 else low
                if abs(limit - value) < length * abs(step[place]):
                    length, blocked, edge = abs((limit - value) / step[place]), place, limit
            gain += decrement * length * (1 - length / 2)
            for place in range(count):
                at = order[place]
                low, high = room(terms, at, l1, values[at])
                new = min(max(values[at] + length * step[place], low), high)
                moved[at] += length * step[place]
                values[at] = edge if place == blocked else new
                residual[at] *= 1 - length
            for place in range(count - 1, -1, -1):
                if not is_inside(terms, order[place], l1, values[order[place]]):
                    _leave(factor, order, count, place, work)
                    count, most_changes = count - 1, most_changes - 1
            if blocked < 0:
                break
        for at in range(size):
            if moved[at] != 0:
                add_multiple(matrix, at, moved[at], slopes, 0, size)
                slopes[at] += strength(terms, RIDGE, at, l2) * moved[at]
        if most_changes < 0:
            return 0, False, gain
        solved = True


@kernel
def least_pivot(factor: Matrix, face: Indices, floors: Vector) -> float:
    """The least ratio of a pivot's square to its parameter's floor."""
    least = math.inf
    for place in range(len(face)):
        least = min(least, factor[place, place] * factor[place, place] / floors[face[place]])
    return least


@kernel
def add_image(matrix: Matrix, step: Vector, out: VectorOut) -> None:
    """out += matrix @ step, for a symmetric matrix and a step with many zeros."""
    for at in range(len(step)):
        if step[at] != 0:
            add_multiple(matrix, at, step[at], out, 0, len(step))


_add_image = inner(add_image)


@kernel
def secant_update(
    matrix: MatrixOut,
    factor: MatrixOut,
    order: IndicesOut,
    count: int,
    work: MatrixOut,
    step: Vector,
    change: Vector,
    least_ratio: float,
) -> tuple[float, bool]:
    """The BFGS update, which makes matrix @ step the `change` of the gradient.

    Returns the ratio of the curvature found to that expected, and whether the factor holds. A ratio
    further from one than `least_ratio` changes nothing.
    """
    size, image, vector = len(step), work[_MOVED], work[_STEP]
    clear(image)
    _add_image(matrix, step, image)
    found, expected = dot_from(step, None, change, 0, size), dot_from(step, None, image, 0, size)
    if not least_ratio * expected < found < expected / least_ratio:
        return found / expected, True
    for row in range(size):
        add_multiple(change, None, change[row] / found, matrix[row], 0, size)
        add_multiple(image, None, -image[row] / expected, matrix[row], 0, size)
    holds = True
    for turn in range(2):
        root = math.sqrt(expected if turn else found)
        for place in range(count):
            vector[place] = (image[order[place]] if turn else change[order[place]]) / root
        holds &= _rotate_in(factor, vector, 1.0 - 2 * turn, 0, count)
    return found / expected, holds


@kernel
def symmetrise(upper: Matrix, spreads: Vector, out: MatrixOut) -> None:
    """The whole matrix from its upper triangle, with each row and column times its spread."""
    for top in range(0, len(spreads), _STRIP):
        for column in range(top, len(spreads)):
            for row in range(top, min(top + _STRIP, column + 1)):
                value = upper[row, column] * spreads[row] * spreads[column]
                out[row, column] = out[column, row] = value
