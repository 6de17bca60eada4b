"""Proximal Newton along a path on a small problem, where Python would outweigh each kernel.

Like `newton`, it takes whole steps alone, and stops at the first point that needs more care. Sums
here are over the rows, not means, and the table comes centred.
"""

from .active_set import ON_FACE, minimise_quadratic, symmetrise
from .gram import add_outer_products, gather
from .jit import Indices, IndicesOut, Matrix, MatrixOut, NarrowVector, Vector, inner, kernel
from .newton import fill, small_sweep
from .penalty import RIDGE, along_segment, excess_slopes, strength
from .simd import opaque
from .sweep import CURVATURE, GRADIENT, LOSS, LOSS_SUM
from .vectors import add_multiple

_gather, _add_outer_products = inner(gather), inner(add_outer_products)
_symmetrise, _minimise = inner(symmetrise), inner(minimise_quadratic)
_along, _excess = inner(along_segment), inner(excess_slopes)

_BLUR = 1e-14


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
    rows: Indices,
    order: IndicesOut,
    per_row: MatrixOut,
    per_column: MatrixOut,
    panel: MatrixOut,
    upper: MatrixOut,
    matrix: MatrixOut,
    factor: MatrixOut,
    work: MatrixOut,
    sums: MatrixOut,
    path: MatrixOut,
    values: MatrixOut,
) -> int:
    """From path[0], write the optimum for each row (l1, l2) of `strengths` to the next row.

    `limits` holds the damping, and the shares of the objective that a point may leave to gain by
    its model and by one column's slope. `units` holds zeros, ones and the columns' scales. `values`
    gets each point's history, and comes filled with NaN. Returns the number of points solved.
    """
    n, size, zero, one = len(table), len(order), units[0], units[1]
    target, slopes, excess = per_column[0], per_column[1], per_column[2]
    gradient, curvatures = sums[0][GRADIENT : GRADIENT + size], per_row[0]
    # Constants would compile the solver once more.
    known, count, none = False, opaque(0), opaque(0)
    for point in range(len(strengths)):
        l1, l2, parameters = strengths[point, 0], strengths[point, 1], path[point + 1]
        add_multiple(path, point, 1.0, parameters, 0, size)
        for step in range(values.shape[1] + 1):
            if step == values.shape[1]:
                return point
            if not known:
                given = labels, narrow_labels, weights, offsets
                small_sweep(table, opaque(CURVATURE), parameters, given, curvatures, sums)
                small_sweep(table, opaque(LOSS), parameters, given, curvatures, sums)
                for row in range(size):
                    fill(upper[row], 0.0)
                for top in range(0, n, len(panel)):
                    here = slice(top, top + len(panel))
                    _gather(table, None, rows[here], curvatures[here], zero[1:], one[1:], panel)
                    _add_outer_products(panel[: n - top], 0, size, False, upper)
                _symmetrise(upper, one, matrix)
                for at in range(size):
                    matrix[at, at] += limits[0] * matrix[at, at] + 1e-300
            if not known or l2 > 0:
                fill(work[ON_FACE], 0.0)
                known, count = True, none
            value = _along(terms, l1, l2, parameters, parameters, parameters, gradient)[0]
            value = values[point, step] = value + sums[0, LOSS_SUM]
            if step > 0 and not value <= values[point, step - 1] * (1 + _BLUR):
                return point
            for at in range(size):
                target[at] = parameters[at]
                slopes[at] = gradient[at] + strength(terms, RIDGE, at, l2) * parameters[at]
            count, done, gain = _minimise(
                matrix, terms, l1, l2, factor, order, count, none, 20 * size, work, target, slopes
            )
            if not done:
                return point
            level = gain <= limits[1] * value
            if level:
                _excess(terms, l1, l2, parameters, gradient, zero, excess)
                for at in range(size):
                    slope = max(excess[at], 0.0) * units[2, at]
                    level &= not slope * slope > limits[2] * value * matrix[0, 0]
            if level:
                break
            fill(parameters, 0.0)
            add_multiple(target, None, 1.0, parameters, 0, size)
            known = False
    return len(strengths)
