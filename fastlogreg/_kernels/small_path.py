"""Proximal Newton along a path on a small problem, where Python would outweigh each kernel.

Like `newton`, it takes whole steps alone, and stops at the first point that needs more care. Sums
here are over the rows, not means, and the table comes centred. The Hessian covers only the chosen
parameters, which are non-zero or near to it, and serves for several steps.
"""

import math
from typing import Any

import numpy as np

from .active_set import ON_FACE, add_image, minimise_quadratic
from .gram import add_outer_products
from .jit import (
    Flag,
    IndicesOut,
    Matrix,
    MatrixOut,
    SmallRows,
    Vector,
    VectorOut,
    helper,
    inner,
    kernel,
)
from .penalty import LASSO, RIDGE, along_segment, excess_slopes, strength
from .simd import opaque
from .small_problem import BLUR, small_loss, small_sweep
from .softmax import PROBABILITIES
from .sweep import CURVATURE, MARGINS
from .tile import LANES
from .trail import ANCHOR, foresee
from .vectors import add_multiple, clear, copy_multiple

_add_outer_products, _minimise = inner(add_outer_products), inner(minimise_quadratic)
_along, _excess = inner(along_segment), inner(excess_slopes)
_foresee, _add_image = inner(foresee), inner(add_image)

_TILE = 2 * LANES
# A Hessian is void after a step that gains this share of the objective, or of the last step's gain.
_LONG_STEP, _SLOW_STEP = 1e-2, 0.1
# Its gain counts only while no log-odds has moved further than this, the step to come included.
# Newton's step moves a saturating outlier by 1, and gains little though much may be left.
_REACH = 0.9
# And while those left out of it would stay put at this many times the steepest slope of the others.
_CLEARANCE = 2.0
# A factor serves until its ridge is this many times too large.
_STALE_RIDGE = 1.2
# A foreseen step is taken unchecked, so the last must have gained this many times what may be left.
_WORTH_FORESEEING = 10.0


@helper
def _write_blocks(table: Any, by_row: Any, chosen: Any, across: int, rooms: Any, out: Any) -> None:
    """Write the Hessian's blocks within classes, or `across` them, from each class's weights."""
    (panel, room, columns), size, width = rooms, len(chosen), 1 + table.shape[1]
    whole = (size + _TILE - 1) & -_TILE
    upper = room[: whole * whole].reshape(whole, whole)
    clear(upper.reshape(-1))
    for top in range(0, len(table), len(panel)):
        for row in range(min(len(panel), len(table) - top)):
            source, values, output, root = table[top + row], panel[row], 0, 0.0
            for place in range(size):
                if columns[place] == 0:
                    root = values[place] = math.sqrt(by_row[top + row, output])
                    output += 1
                else:
                    values[place] = root * source[np.uint64(columns[place] - 1)]
        _add_outer_products(panel[: len(table) - top], 0, size, across > 0, upper)
    for row in range(size):
        end = chosen[row] - columns[row] + width
        for column in range(row, size):
            if (across > 0) == (chosen[column] >= end):
                out[row, column] = out[column, row] = upper[row, column]


@helper
def _largest_move(two: Any, many: Any, rows: Any, step: Any, room: Any, out: Any) -> float:
    """Of any log-odds of a row that has weight. `out` is room to work in."""
    (table, labels, weights, offsets), largest = rows, 0.0
    bare = table, labels, weights[:0], offsets[:0]
    small_sweep(two, many, opaque(MARGINS), bare, step, room, out)
    for row in range(len(out)):
        low = high = 0.0 if two is not None else out[row, 0]
        for output in range(out.shape[1] if len(weights) == 0 or weights[row] > 0 else 0):
            low, high = min(low, out[row, output]), max(high, out[row, output])
        largest = max(largest, high - low)
    return largest


@kernel
def small_path(
    two: Flag,
    many: Flag,
    rows: SmallRows,
    room: MatrixOut,
    terms: Matrix,
    strengths: Matrix,
    limits: Vector,
    scale: Vector,
    order: IndicesOut,
    chosen: IndicesOut,
    columns: IndicesOut,
    by_row: MatrixOut,
    per_column: MatrixOut,
    panel: MatrixOut,
    upper: VectorOut,
    matrix_room: VectorOut,
    factor: MatrixOut,
    work: MatrixOut,
    trail: MatrixOut,
    path: MatrixOut,
    values: MatrixOut,
) -> int:
    """From path[0], write the optimum for each row (l1, l2) of `strengths` to the next row.

    The first four arguments are `small_problem`'s. `limits` holds the damping, the shares of the
    objective that a point may leave to gain by its model and by one column's slope, the corrections
    that cost as much as a Hessian, and how near to its lasso a zero's slope gets it chosen.
    `values` gets each point's history, and comes filled with NaN. The other outputs are room to
    work in, with `trail` zeroed. Returns the points solved.
    """
    table, labels, weights, offsets = rows
    total, width, rooms = len(scale), 1 + table.shape[1], (panel, upper, columns)
    target, slopes, excess, is_chosen = per_column[0], per_column[1], per_column[2], per_column[3]
    gradient, built_at, moved = per_column[5], per_column[6], per_column[7]
    curvatures, loss = by_row.reshape(-1), 0.0
    # Constants would compile the solver once more.
    size = count = none = opaque(0)
    known, corrections, factored_l2, last = False, math.inf, 0.0, 0.0
    for point in range(len(strengths)):
        l1, l2, parameters = strengths[point, 0], strengths[point, 1], path[point + 1]
        add_multiple(path, point, 1.0, parameters, 0, total)
        foreseen = _foresee(trail, point, parameters, gradient, last, l1 + l2)
        last_gain, last = math.inf, 0.0
        for step in range(values.shape[1] + 1):
            if step == values.shape[1]:
                return point
            if not known:
                loss = small_loss(two, many, rows, parameters, room, by_row, gradient)
            value = _along(terms, l1, l2, parameters, parameters, parameters, gradient)[0]
            value = values[point, step] = value + loss
            if step > 0 and not value <= values[point, step - 1] * (1 + BLUR):
                return point
            _excess(terms, l1, l2, parameters, gradient, per_column[4], excess)
            steepest, nearest = 0.0, -math.inf
            for at in range(total):
                steepest = max(steepest, excess[at] * scale[at])
                if is_chosen[at] == 0 and scale[at] > 0:
                    nearest = max(nearest, excess[at] * scale[at])
            stale = corrections >= limits[3] or nearest > 0

            if stale:
                size, corrections, column = none, 0.0, 0
                copy_multiple(parameters, 1.0, built_at)
                for at in range(total):
                    near = excess[at] > -limits[4] * strength(terms, LASSO, at, l1)
                    is_chosen[at] = near or column == 0 or parameters[at] != 0
                    chosen[size], columns[size] = at, column
                    size, column = size + (is_chosen[at] > 0), (column + 1) * (column + 1 < width)
                if size > len(order):
                    return point
            matrix = matrix_room[: size * size].reshape(size, size)
            own_terms = per_column[8:].reshape(-1)[: 4 * size].reshape(4, size)
            if stale:
                if many is not None:
                    unweighted, mode = (table, labels, weights[:0], offsets), opaque(PROBABILITIES)
                    small_sweep(two, many, mode, unweighted, parameters, room, by_row)
                    for at in range(len(curvatures)):
                        weight = weights[at // by_row.shape[1]] if len(weights) else 1.0
                        curvatures[at] *= weight * curvatures[at]
                    _write_blocks(table, by_row, chosen[:size], opaque(1), rooms, matrix)
                small_sweep(two, many, opaque(CURVATURE), rows, parameters, room, by_row)
                _write_blocks(table, by_row, chosen[:size], none, rooms, matrix)
                for place in range(size):
                    matrix[place, place] += limits[0] * matrix[place, place] + 1e-300
                    for row in range(len(terms)):
                        own_terms[row, place] = terms[row, chosen[place]]
            if stale or factored_l2 > _STALE_RIDGE * l2:
                clear(work[ON_FACE])
                count, factored_l2 = none, l2

            leaps = foreseen and step == 0
            about = trail[ANCHOR, total:] if leaps else gradient
            for place in range(size):
                at = chosen[place]
                target[place] = parameters[at]
                slopes[place] = about[at] + strength(terms, RIDGE, at, l2) * parameters[at]
                moved[place] = parameters[at] - trail[ANCHOR, at]
            if leaps:
                _add_image(matrix, moved[:size], slopes)
            state = factor, order, count, none, 20 * size, work, target[:size], slopes[:size]
            count, done, gain = _minimise(matrix, own_terms, l1, factored_l2, *state)
            if not done:
                return point
            known = gain <= limits[1] * value and steepest**2 <= limits[2] * value * matrix[0, 0]
            known &= not leaps
            if step == 0 and gain > _WORTH_FORESEEING * limits[1] * value:
                last = l1 + l2
            void = gain > min(_LONG_STEP * value, _SLOW_STEP * last_gain)
            if known:
                copy_multiple(parameters, 1.0, moved)
                for place in range(size):
                    moved[chosen[place]] = target[place]
                add_multiple(built_at, None, -1.0, moved, 0, total)
                # The last step could free a parameter that is left out, and with it a level valley.
                clear_cut = stale or nearest <= -_CLEARANCE * steepest
                if clear_cut and _largest_move(two, many, rows, moved, room, by_row) <= _REACH:
                    break
                known, void = False, True
            for place in range(size):
                parameters[chosen[place]] = target[place]
            corrections, last_gain = corrections + (math.inf if void else step > 0), gain
    return len(strengths)
