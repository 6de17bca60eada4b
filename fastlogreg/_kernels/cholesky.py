"""A Cholesky factor, H = U.T @ U, that marks the directions where H is lost in rounding.

Such a direction is a column less its regression on the earlier ones. Its pivot is raised to the
rounding level, and the rest of its row is zero.
"""

import math
from typing import Any

from .jit import Matrix, MatrixOut, Vector, VectorOut, helper, kernel
from .vectors import add_multiple, change_units, dot_from

# Under this share of its column's own curvature, a pivot is weighed against rounding.
_SUSPICIOUS = 1e-4
# The curvature assumed of a column that has none, against the intercept's.
_UNSEEN = 1e-4
# Rounding in the factor leaks at most this much of the other slopes into a lost direction.
_LEAK = 1e-3


@helper
def back_substitute(factor: Any, vector: Any, size: int) -> None:
    for row in range(size - 1, -1, -1):
        known = dot_from(factor, row, vector, row + 1, size)
        vector[row] = (vector[row] - known) / factor[row, row]


@kernel
def factor_rows(
    matrix: MatrixOut,
    top: int,
    bottom: int,
    diagonal: Vector,
    precision: float,
    noise: Vector,
    slack: VectorOut,
    work: VectorOut,
) -> float:
    """Turn rows top to bottom into rows of U, once the earlier rows have been subtracted.

    H has the given `diagonal` and relative `precision`, and each column a relative `noise`. For a
    lost direction, `slack` gets the slope that this noise explains; other entries stay negative.
    Returns the least ratio of a suspicious pivot to its rounding error.
    """
    size, weakest = len(diagonal), math.inf
    for row in range(top, bottom):
        values = matrix[row]
        for earlier in range(top, row):
            add_multiple(matrix, earlier, -matrix[earlier, row], values, row, matrix.shape[1])
        pivot, lost = values[row], False
        if not pivot > max(_SUSPICIOUS * diagonal[row], 1e3 * precision * diagonal[0]):
            for earlier in range(row):
                work[earlier] = matrix[earlier, row]
            back_substitute(matrix, work, row)
            work[row] = 1.0
            length = blur = 0.0
            for column in range(row + 1):
                share = work[column] * work[column] * diagonal[column]
                length += share
                blur += share * noise[column] * noise[column]
            error = precision * length + blur
            if length > 0:
                weakest = min(weakest, pivot / error)
            lost = not pivot > error
            if lost:
                slack[row] = math.sqrt(blur)
                pivot = error if error > 0 else _UNSEEN * (diagonal[0] if diagonal[0] > 0 else 1.0)
        root = math.sqrt(pivot)
        inverse = 0.0 if lost else 1 / root
        for column in range(size):
            values[column] = values[column] * inverse if column > row else 0.0
        values[row] = root
    return weakest


@kernel
def substitute(
    factor: Matrix,
    slack: Vector,
    center: Vector,
    scale: Vector,
    width: int,
    forward: bool,
    vector: VectorOut,
) -> bool:
    """Solve with U.T if `forward`, then with U. Returns whether a lost direction has a real slope.

    H is in the units of `change_units`, and the result in the plain ones. A slope
    within its slack is taken for zero, so that collinear columns get no step.
    """
    size, sloped, decrement = len(vector), False, 0.0
    if forward:
        change_units(center, scale, width, True, vector)
        for row in range(size):
            if slack[row] >= 0:
                leak = _LEAK * math.sqrt(decrement) * factor[row, row]
                if abs(vector[row]) <= slack[row] + leak:
                    vector[row] = 0.0
                else:
                    sloped = True
            vector[row] /= factor[row, row]
            decrement += vector[row] * vector[row]
            add_multiple(factor, row, -vector[row], vector, row + 1, size)
    back_substitute(factor, vector, size)
    change_units(center, scale, width, False, vector)
    return sloped
