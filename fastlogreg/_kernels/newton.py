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
    Matrix,
    MatrixOut,
    NarrowVector,
    Vector,
    VectorOut,
    helper,
    inner,
    kernel,
)
from .simd import opaque
from .softmax import BLOCK, PROBABILITIES, softmax_sweep
from .sweep import CURVATURE, GRADIENT, LOSS, LOSS_SUM, MARGINS, sweep
from .thinning import dual_moves
from .vectors import add_multiple, add_ridge, dot_from, fill

_sweep, _gather, _add_outer_products = inner(sweep), inner(gather), inner(add_outer_products)
_factor_rows, _substitute = inner(factor_rows), inner(substitute)
_add_ridge, _dual_moves = inner(add_ridge), inner(dual_moves)
_softmax_sweep, _from_pair_products = inner(softmax_sweep), inner(from_pair_products)

# The relative decrement at which the coefficients are right to rounding, and that from which one
# more step takes them there.
POLISHED, NEARLY_POLISHED = 1e-26, 1e-20
# A factor that was made within this relative decrement of the optimum serves to the end.
_NEAR = 1e-7
_SHORTEST_STEP = 0.1
_BLUR = 1e-14
_BLOCK = 128


@helper
def small_sweep(table: Any, mode: int, parameters: Any, given: Any, out: Any, sums: Any) -> None:
    """All rows as one chunk. `given` is the labels in both float types, the weights and offsets.

    Callers make the mode `opaque`: a constant would compile the sweep once for each.
    """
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
        mode,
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


@helper
def class_sweep(
    table: Any, mode: int, parameters: Any, given: Any, chances: Any, room: Any
) -> None:
    """The same for more classes. `room` holds the parameters, two blocks and then the sums."""
    (labels, weights, offsets), classes, width = given, chances.shape[1], 1 + table.shape[1]
    laid_out, blocks, sums = room[:width], room[width:], room[width + 2 * BLOCK :]
    for column in range(width):
        for at in range(room.shape[1]):
            spare = 0.0 if column else -math.inf
            laid_out[column, at] = parameters[at * width + column] if at < classes else spare
    fill(sums.reshape(-1), 0.0)
    n, margins, odds = len(table), blocks[:BLOCK], blocks[BLOCK : 2 * BLOCK]
    per_row = labels, weights, offsets, offsets
    _softmax_sweep(
        table, None, mode, classes, laid_out, n, n, *per_row, chances, margins, odds, sums
    )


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
    table: Matrix,
    labels: Vector,
    narrow_labels: NarrowVector,
    weights: Vector,
    offsets: Vector,
    class_offsets: Matrix,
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
    chances: MatrixOut,
    class_room: MatrixOut,
    path: MatrixOut,
    values: VectorOut,
) -> tuple[int, int, float, float]:
    """Iterate from path[0], writing each iterate to `path` and its objective to `values`.

    There are `two` classes or `many`, and the other flag is None. Returns the number of iterates
    (0 if it gave up) and of passes and, for two, the `dual_moves` of the last step, which is left
    in per_column[0]. The other outputs come zeroed, as room to work in.
    """
    n, size, none = len(table), len(ridges), labels[:0]
    width, by_class = 1 + table.shape[1], (labels, weights, class_offsets)
    step, diagonal, slack, work = per_column[0], per_column[1], per_column[2], per_column[3]
    factored, curvatures, margins = per_row[0], per_row[1], per_row[2]
    gradient = sums[0][GRADIENT : GRADIENT + size]
    fill(slack, -1.0)

    given, bare = (labels, narrow_labels, weights, offsets), (labels, narrow_labels, none, none)
    count = passes = 0
    length, decrement, factored_at = 1.0, math.inf, math.inf
    while count < len(path) - 1 and length > _SHORTEST_STEP:
        parameters = path[count]
        if two is not None:
            small_sweep(table, opaque(LOSS), parameters, given, margins, sums)
        if many is not None:
            class_sweep(table, opaque(LOSS), parameters, by_class, chances, class_room)
            found = class_room[width + 2 * BLOCK :]
            sums[0, LOSS_SUM] = found[0, LOSS_SUM]
            for at in range(size):
                gradient[at] = found[1 + at % width, at // width]
        passes += 1
        value = sums[0, LOSS_SUM] + _add_ridge(ridges, parameters, gradient)
        if count > 0 and not value <= values[count - 1] * (1 + _BLUR):
            length /= 2
            add_multiple(step, None, length, parameters, 0, size)
            continue
        fill(step, 0.0)
        for first in range(0, size, width):
            add_multiple(gradient, None, 1.0, step, first + (not fit_intercept), first + width)
        add_multiple(step, None, 1.0, path[count + 1], 0, size)
        values[count], length, before = value, 1.0, decrement

        if factored_at > _NEAR:
            if two is not None:
                small_sweep(table, opaque(CURVATURE), parameters, given, factored, sums)
            if many is not None:
                unweighted, mode = (labels, none, class_offsets), opaque(PROBABILITIES)
                class_sweep(table, mode, parameters, unweighted, chances, class_room)
                for row in range(n):
                    factored[row] = weights[row] if len(weights) else 1.0
            for row in range(size):
                fill(matrix[row], 0.0)
            for top in range(0, n, len(panel)):
                here = slice(top, top + len(panel))
                _gather(table, None, rows[here], factored[here], center[1:width], scale[1:], panel)
                if many is not None:
                    _spread_over_classes(panel, chances[here], width)
                _add_outer_products(panel[: n - top], 0, size, False, matrix)
            if many is not None:
                _from_pair_products(matrix, size // width, width)
            for first in range(0, 0 if fit_intercept else size, width):
                fill(matrix[first][first + 1 :], 0.0)
                for row in range(first):
                    matrix[row, first] = 0.0
            for row in range(size):
                ridge = ridges[row] * scale[row] * scale[row] if scale[row] > 0 else 1.0
                matrix[row, row] = diagonal[row] = matrix[row, row] + ridge
            _factor_rows(matrix, 0, size, diagonal, precision, noise, slack, work)
            for row in range(size):
                if slack[row] >= 0:
                    return 0, passes, 0.0, 0.0
        _substitute(matrix, slack, center, scale, width, True, step)
        decrement = dot_from(step, None, path[count + 1], 0, size) / value
        factored_at = min(factored_at, decrement)
        count += 1
        if decrement <= POLISHED or before <= NEARLY_POLISHED:
            divergence = move = math.inf
            if two is not None:
                small_sweep(table, opaque(CURVATURE), parameters, given, curvatures, sums)
                small_sweep(table, opaque(MARGINS), step, bare, margins, sums)
                divergence, move = _dual_moves(rows, factored, 0, curvatures, margins)
            return count, passes, divergence, move
        fill(path[count], 0.0)
        add_multiple(parameters, None, 1.0, path[count], 0, size)
        add_multiple(step, None, -1.0, path[count], 0, size)
    return 0, passes, 0.0, 0.0
