"""Newton's method on a small problem, where the Python around each kernel would outweigh it.

It takes the smooth road alone, and gives up on anything that needs the general solver's care.
Sums here are over the rows, not means.
"""

import math
from typing import Any

from .cholesky import factor_rows, substitute
from .gram import add_outer_products, gather
from .jit import Indices, Matrix, MatrixOut, NarrowVector, Vector, VectorOut, helper, inner, kernel
from .simd import opaque
from .sweep import CURVATURE, GRADIENT, LOSS, LOSS_SUM, MARGINS, sweep
from .thinning import dual_moves
from .vectors import add_multiple, add_ridge, dot_from

_sweep, _gather, _add_outer_products = inner(sweep), inner(gather), inner(add_outer_products)
_factor_rows, _substitute = inner(factor_rows), inner(substitute)
_add_ridge, _dual_moves = inner(add_ridge), inner(dual_moves)

# The relative decrement at which the coefficients are right to rounding, and that from which one
# more step takes them there.
POLISHED, NEARLY_POLISHED = 1e-26, 1e-20
# A factor that was made within this relative decrement of the optimum serves to the end.
_NEAR = 1e-7
_SHORTEST_STEP = 0.1
_BLUR = 1e-14
_BLOCK = 128


@helper
def fill(vector: Any, value: float) -> None:
    at = 0
    while at < len(vector):
        vector[at] = value
        at = opaque(at + 1)


@helper
def small_sweep(table: Any, mode: int, parameters: Any, given: Any, out: Any, sums: Any) -> None:
    """All rows as one chunk. `given` is the labels in both float types, the weights and offsets."""
    fill(sums[0], 0.0)
    n, (labels, narrow_labels, weights, offsets) = len(table), given
    _sweep(
        table,
        None,
        None,
        None,
        None,
        0,
        n,
        opaque(mode),  # a constant would compile the sweep once for each
        parameters,
        n,
        _BLOCK,
        labels,
        narrow_labels,
        weights,
        offsets,
        out,
        sums,
    )


@kernel
def newton(
    table: Matrix,
    labels: Vector,
    narrow_labels: NarrowVector,
    weights: Vector,
    offsets: Vector,
    fit_intercept: bool,
    ridges: Vector,
    center: Vector,
    scale: Vector,
    noise: Vector,
    precision: float,
    rows: Indices,
    per_row: MatrixOut,
    per_column: MatrixOut,
    panel: MatrixOut,
    matrix: MatrixOut,
    sums: MatrixOut,
    path: MatrixOut,
    values: VectorOut,
) -> tuple[int, int, float, float]:
    """Iterate from path[0], writing each iterate to `path` and its objective to `values`.

    Returns the number of iterates (0 if it gave up) and of passes, and the `dual_moves` of the
    last step, which is left in per_column[0]. The other outputs come zeroed, as room to work in.
    """
    n, size, none = len(table), len(ridges), labels[:0]
    step, diagonal, slack, work = per_column[0], per_column[1], per_column[2], per_column[3]
    factored, curvatures, margins = per_row[0], per_row[1], per_row[2]
    gradient = sums[0][GRADIENT : GRADIENT + size]
    fill(slack, -1.0)

    given, bare = (labels, narrow_labels, weights, offsets), (labels, narrow_labels, none, none)
    count = passes = 0
    length, decrement, factored_at = 1.0, math.inf, math.inf
    while count < len(path) - 1 and length > _SHORTEST_STEP:
        parameters = path[count]
        small_sweep(table, LOSS, parameters, given, margins, sums)
        passes += 1
        value = sums[0, LOSS_SUM] + _add_ridge(ridges, parameters, gradient)
        if count > 0 and not value <= values[count - 1] * (1 + _BLUR):
            length /= 2
            add_multiple(step, None, length, parameters, 0, size)
            continue
        fill(step, 0.0)
        add_multiple(gradient, None, 1.0, step, 0 if fit_intercept else 1, size)
        add_multiple(step, None, 1.0, path[count + 1], 0, size)
        values[count], length, before = value, 1.0, decrement

        if factored_at > _NEAR:
            small_sweep(table, CURVATURE, parameters, given, factored, sums)
            for row in range(size):
                fill(matrix[row], 0.0)
            for top in range(0, n, len(panel)):
                here = slice(top, top + len(panel))
                _gather(table, None, rows[here], factored[here], center[1:], scale[1:], panel)
                _add_outer_products(panel[: n - top], 0, size, False, matrix)
            if not fit_intercept:
                fill(matrix[0][1:], 0.0)
            for row in range(size):
                ridge = ridges[row] * scale[row] * scale[row] if scale[row] > 0 else 1.0
                matrix[row, row] = diagonal[row] = matrix[row, row] + ridge
            _factor_rows(matrix, 0, size, diagonal, precision, noise, slack, work)
            for row in range(size):
                if slack[row] >= 0:
                    return 0, passes, 0.0, 0.0
        _substitute(matrix, slack, center, scale, size, True, step)
        decrement = dot_from(step, None, path[count + 1], 0, size) / value
        factored_at = min(factored_at, decrement)
        count += 1
        if decrement <= POLISHED or before <= NEARLY_POLISHED:
            small_sweep(table, CURVATURE, parameters, given, curvatures, sums)
            small_sweep(table, MARGINS, step, bare, margins, sums)
            divergence, move = _dual_moves(rows, factored, 0, curvatures, margins)
            return count, passes, divergence, move
        fill(path[count], 0.0)
        add_multiple(parameters, None, 1.0, path[count], 0, size)
        add_multiple(step, None, -1.0, path[count], 0, size)
    return 0, passes, 0.0, 0.0
