"""Newton's method on a small problem, where the Python around each kernel would outweigh it.

It takes the smooth road alone, and gives up on anything that needs the general solver's care.
Sums here are over the rows, not means.
"""

import math
from typing import Any

from .cholesky import factor_rows, substitute
from .class_pairs import from_pair_products
from .gram import add_outer_products, gather
from .jit import (
    Flag,
    Indices,
    MatrixOut,
    SmallRows,
    Vector,
    VectorOut,
    helper,
    inner,
    kernel,
)
from .simd import opaque
from .small_problem import BLUR, small_loss, small_sweep
from .softmax import PROBABILITIES
from .sweep import CURVATURE, MARGINS
from .thinning import dual_moves
from .vectors import add_multiple, add_ridge, clear, copy_multiple, dot_from

_gather, _add_outer_products = inner(gather), inner(add_outer_products)
_factor_rows, _substitute = inner(factor_rows), inner(substitute)
_add_ridge, _dual_moves = inner(add_ridge), inner(dual_moves)
_from_pair_products = inner(from_pair_products)

# The relative decrement at which the coefficients are right to rounding, and that from which one
# more step takes them there.
POLISHED, NEARLY_POLISHED = 1e-26, 1e-20
# A factor that was made within this relative decrement of the optimum serves to the end.
_NEAR = 1e-7
_SHORTEST_STEP = 0.1


@helper
def _spread_over_classes(panel: Any, chances: Any, width: int) -> None:
    """Turn each row x of the panel into p ⊗ x."""
    for row in range(len(chances)):
        for at in range(chances.shape[1] - 1, -1, -1):
            for column in range(width):
                panel[row, at * width + column] = chances[row, at] * panel[row, column]


@kernel
def newton(
    two: Flag,
    many: Flag,
    rows: SmallRows,
    room: MatrixOut,
    fit_intercept: bool,
    ridges: Vector,
    center: Vector,
    scale: Vector,
    noise: Vector,
    precision: float,
    numbers: Indices,
    per_row: MatrixOut,
    per_column: MatrixOut,
    panel: MatrixOut,
    matrix: MatrixOut,
    chances: MatrixOut,
    path: MatrixOut,
    values: VectorOut,
) -> tuple[int, int, float, float]:
    """Iterate from path[0], writing each iterate to `path` and its objective to `values`.

    The first four arguments are `small_problem`'s, and `numbers` counts the rows. Returns the
    number of iterates (0 if it gave up) and of passes and, for two classes, the `dual_moves` of the
    last step, which is left in per_column[0]. The other outputs come zeroed, as room to work in.
    """
    (table, labels, weights, offsets), size = rows, len(ridges)
    n, width = len(table), 1 + table.shape[1]
    step, diagonal, slack, work = per_column[0], per_column[1], per_column[2], per_column[3]
    gradient, factored, curvatures = per_column[4], per_row[0], per_row[1]
    count = passes = 0
    length, decrement, factored_at = 1.0, math.inf, math.inf

    while count < len(path) - 1 and length > _SHORTEST_STEP:
        parameters, passes = path[count], passes + 1
        value = small_loss(two, many, rows, parameters, room, chances, gradient)
        value += _add_ridge(ridges, parameters, gradient)
        if count > 0 and not value <= values[count - 1] * (1 + BLUR):
            length /= 2
            add_multiple(step, None, length, parameters, 0, size)
            continue
        for first in range(0, 0 if fit_intercept else size, width):
            gradient[first] = 0.0
        copy_multiple(gradient, 1.0, step)
        values[count], length, before = value, 1.0, decrement

        if factored_at > _NEAR:
            if two is not None:
                small_sweep(two, many, opaque(CURVATURE), rows, parameters, room, per_row[:1])
            if many is not None:
                unweighted = table, labels, weights[:0], offsets
                small_sweep(two, many, opaque(PROBABILITIES), unweighted, parameters, room, chances)
                for row in range(n):
                    factored[row] = weights[row] if len(weights) else 1.0
            clear(matrix.reshape(-1))
            for top in range(0, n, len(panel)):
                here = slice(top, top + len(panel))
                units = center[1:width], scale[1:]
                _gather(table, None, numbers[here], factored[here], *units, panel)
                if many is not None:
                    _spread_over_classes(panel, chances[here], width)
                _add_outer_products(panel[: n - top], 0, size, False, matrix)
            if many is not None:
                _from_pair_products(matrix, size // width, width)
            for first in range(0, 0 if fit_intercept else size, width):
                clear(matrix[first][first + 1 :])
                for row in range(first):
                    matrix[row, first] = 0.0
            for row in range(size):
                ridge = ridges[row] * scale[row] * scale[row] if scale[row] > 0 else 1.0
                matrix[row, row] = diagonal[row] = matrix[row, row] + ridge
                slack[row] = -1.0
            _factor_rows(matrix, 0, size, diagonal, precision, noise, slack, work)
            for row in range(size):
                if slack[row] >= 0:
                    return 0, passes, 0.0, 0.0
        _substitute(matrix, slack, center, scale, width, True, step)
        decrement = dot_from(step, None, gradient, 0, size) / value
        factored_at = min(factored_at, decrement)
        count += 1
        if decrement <= POLISHED or before <= NEARLY_POLISHED:
            divergence = move = math.inf
            if two is not None:
                bare = table, labels, weights[:0], offsets[:0]
                small_sweep(two, many, opaque(CURVATURE), rows, parameters, room, per_row[1:2])
                small_sweep(two, many, opaque(MARGINS), bare, step, room, chances)
                divergence, move = _dual_moves(factored, curvatures, chances.reshape(-1))
            return count, passes, divergence, move
        copy_multiple(parameters, 1.0, path[count])
        add_multiple(step, None, -1.0, path[count], 0, size)
    return 0, passes, 0.0, 0.0
