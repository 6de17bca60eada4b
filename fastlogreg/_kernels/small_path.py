"""Proximal Newton along a path on a small problem, where Python would outweigh each kernel.

Like `newton`, it takes whole steps alone, and stops at the first point that needs more care. Sums
here are over the rows, not means, and the table comes centred. The Hessian covers only the chosen
parameters, which are non-zero or near to it, and serves for several steps.
"""

import math
from typing import Any

import numpy as np

from .active_set import ON_FACE, minimise_quadratic, symmetrise
from .gram import add_outer_products
from .jit import (
    IndicesOut,
    Matrix,
    MatrixOut,
    NarrowVector,
    Vector,
    VectorOut,
    helper,
    inner,
    kernel,
)
from .newton import fill, small_sweep
from .penalty import LASSO, RIDGE, along_segment, excess_slopes, strength
from .simd import opaque
from .sweep import CURVATURE, GRADIENT, LOSS, LOSS_SUM
from .tile import LANES
from .vectors import add_multiple

_add_outer_products = inner(add_outer_products)
_symmetrise, _minimise = inner(symmetrise), inner(minimise_quadratic)
_along, _excess = inner(along_segment), inner(excess_slopes)

_BLUR = 1e-14
_TILE = 2 * LANES
# A zero is chosen if its slope is within this share of its lasso.
_SLACK = 0.05
# A Hessian is void after a step that gains this share of the objective, or of the last step's gain.
_LONG_STEP, _SLOW_STEP = 1e-2, 0.1


@helper
def _hessian(table: Any, curvatures: Any, chosen: Any, ones: Any, rooms: Any, out: Any) -> None:
    """In the chosen parameters, of which the intercept is the first."""
    size, panel, whole = len(chosen), rooms[0], (len(chosen) + _TILE - 1) & -_TILE
    upper = rooms[1][: whole * whole].reshape(whole, whole)
    fill(upper.reshape(-1), 0.0)
    for top in range(0, len(table), len(panel)):
        for row in range(min(len(panel), len(table) - top)):
            root = panel[row, 0] = math.sqrt(curvatures[top + row])
            source, values = table[top + row], panel[row]
            for place in range(1, size):
                values[place] = root * source[np.uint64(chosen[place] - 1)]
        _add_outer_products(panel[: len(table) - top], 0, size, False, upper)
    _symmetrise(upper, ones[:size], out)


@kernel
def small_path(
    table: Matrix,
    labels: Vector,
    narrow_labels: NarrowVector,
    weights: Vector,
    offsets: Vector,
    terms: Matrix,
    strengths: Matrix,
    limits: Vector,
    units: Matrix,
    order: IndicesOut,
    chosen: IndicesOut,
    per_row: MatrixOut,
    per_column: MatrixOut,
    panel: MatrixOut,
    upper: VectorOut,
    matrix_room: VectorOut,
    factor: MatrixOut,
    work: MatrixOut,
    sums: MatrixOut,
    path: MatrixOut,
    values: MatrixOut,
) -> int:
    """From path[0], write the optimum for each row (l1, l2) of `strengths` to the next row.

    `limits` holds the damping, the shares of the objective that a point may leave to gain by its
    model and by one column's slope, and the corrections that cost as much as a Hessian. `units`
    holds zeros, ones and the columns' scales. `values` gets each point's history, and comes filled
    with NaN. Returns the number of points solved.
    """
    width, curvatures = len(chosen), per_row[0]
    target, slopes, excess, is_chosen = per_column[0], per_column[1], per_column[2], per_column[3]
    given, gradient = (
        (labels, narrow_labels, weights, offsets),
        sums[0][GRADIENT : GRADIENT + width],
    )
    # Constants would compile the solver once more.
    size = count = none = opaque(0)
    known, corrections = False, math.inf
    for point in range(len(strengths)):
        l1, l2, parameters = strengths[point, 0], strengths[point, 1], path[point + 1]
        add_multiple(path, point, 1.0, parameters, 0, width)
        last_gain = math.inf
        for step in range(values.shape[1] + 1):
            if step == values.shape[1]:
                return point
            if not known:
                small_sweep(table, opaque(LOSS), parameters, given, curvatures, sums)
            value = _along(terms, l1, l2, parameters, parameters, parameters, gradient)[0]
            value = values[point, step] = value + sums[0, LOSS_SUM]
            if step > 0 and not value <= values[point, step - 1] * (1 + _BLUR):
                return point
            _excess(terms, l1, l2, parameters, gradient, units[0], excess)
            stale, steepest = corrections >= limits[3], 0.0
            for at in range(width):
                stale |= excess[at] > 0 and is_chosen[at] == 0
                steepest = max(steepest, excess[at] * units[2, at])

            if stale:
                size, corrections = none, 0.0
                for at in range(width):
                    near = excess[at] > -_SLACK * strength(terms, LASSO, at, l1)
                    chosen[size], is_chosen[at] = at, near or at == 0 or parameters[at] != 0
                    size += is_chosen[at] > 0
                if size > len(order):
                    return point
            matrix = matrix_room[: size * size].reshape(size, size)
            own_terms = per_column[4:].reshape(-1)[: 4 * size].reshape(4, size)
            if stale:
                small_sweep(table, opaque(CURVATURE), parameters, given, curvatures, sums[2:])
                _hessian(table, curvatures, chosen[:size], units[1], (panel, upper), matrix)
                for place in range(size):
                    matrix[place, place] += limits[0] * matrix[place, place] + 1e-300
                    for row in range(len(terms)):
                        own_terms[row, place] = terms[row, chosen[place]]
            if stale or (l2 > 0 and step == 0):
                fill(work[ON_FACE], 0.0)
                count = none

            for place in range(size):
                at = chosen[place]
                target[place] = parameters[at]
                slopes[place] = gradient[at] + strength(terms, RIDGE, at, l2) * parameters[at]
            state = factor, order, count, none, 20 * size, work, target[:size], slopes[:size]
            count, done, gain = _minimise(matrix, own_terms, l1, l2, *state)
            if not done:
                return point
            known = gain <= limits[1] * value and steepest**2 <= limits[2] * value * matrix[0, 0]
            if known:
                break
            for place in range(size):
                parameters[chosen[place]] = target[place]
            void = gain > min(_LONG_STEP * value, _SLOW_STEP * last_gain)
            corrections, last_gain = corrections + (math.inf if void else step > 0), gain
    return len(strengths)
