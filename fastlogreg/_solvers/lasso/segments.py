"""A path on a small X, or a two-class lasso path on a wide one, several points at a time.

Each segment of a wide X is solved on the likeliest columns. One product then checks all its points
against all columns, which costs far less than a pass for each.
"""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from ..._data.protocol import Data, TwoClassData, places_of
from ..._kernels.active_set import SPARE_COLUMNS, WORK_ROWS
from ..._kernels.newton import NEARLY_POLISHED
from ..._kernels.penalty import first_violations
from ..._kernels.small_path import small_path
from ..._kernels.small_problem import BLOCK_ROWS
from ..._kernels.trail import trail_shape
from ..._linalg import PRECISION, gram_row_cycles, padded_widths
from ..._types import Array, Floats
from ..objective import ROUNDING, Objective, Point
from ..small_problem import small_problem
from .matrix_model import DAMPING
from .penalty import Penalty
from .proximal import SAFETY, SLOPE_ALLOWANCE
from .stretch import Limits, Stretch
from .working_set import most_pressing, nonzero_features, point_by_point

# Points in a segment, and in a compiled call on all columns, for which Ctrl-C must wait.
_POINTS, _MOST_POINTS = 16, 128
# The residuals of a segment stay in cache up to this many rows.
_MOST_ROWS = 8192
# A segment's columns: a multiple of the non-zero ones, and some spare. A pass over one column in
# twelve costs little beside the check, but few rows leave room for few to enter.
_SET_MULTIPLE, _LEAST_SPARE, _SPARE_SHARE, _SPARE_PER_ROW = 2, 150, 1 / 12, 4
# Up to these costs of a Hessian, the compiled loop beats the general solver's Python: on a path,
# where one serves for several points, and on one fit.
_SMALL_HESSIAN, _ONE_FIT_SHARE = 6e6, 0.5
# Up to this cost, a pass over all columns is cheaper than the Python that would avoid it.
_SMALL_PASS = 600e3
# The Hessian takes in about this many parameters for each that is not zero, and a few.
_CHOSEN_MULTIPLE, _CHOSEN_SPARE = 1.5, 24
# A Hessian costs as much as this many corrections, and this many more for each of its parameters.
_PATIENCE = 3, 0.05
# It takes in zeros whose slope is within this share of their lasso, of which a wide X has many.
_SLACK = 0.05, 0.15
# The loss is level where all classes move together, so rounding must not be followed there.
_CLASS_DAMPING = 100
_MAX_STEPS = 16


def _hessian_cycles(data: Data, size: int) -> float:
    products = 1 + (data.n_outputs > 1)
    return products * data.n_rows * gram_row_cycles(size, False) + size**2 * (6 + size / 30)


def _likely_size(parameters: Floats) -> int:
    size = int(_CHOSEN_MULTIPLE * np.count_nonzero(parameters)) + _CHOSEN_SPARE
    return min(size, len(parameters))


def _is_small(data: Data, share: float = 1.0) -> bool:
    return _hessian_cycles(data, len(data.columns.scale)) <= share * _SMALL_HESSIAN


def _is_wide(data: Data) -> bool:
    many_columns = data.n_rows <= min(_MOST_ROWS, data.n_features)
    return data.n_outputs == 1 and not data.sparse and many_columns


def _stays_whole(data: Data) -> bool:
    """Whether the compiled loop should sweep all the columns."""
    quick = data.pass_cycles() <= _SMALL_PASS and not (data.sparse or _is_wide(data))
    return quick or _is_small(data)


def suits_segments(data: Data, penalties: Sequence[Penalty], tol: float) -> bool:
    if len(penalties[-1].loose_features()) or tol < 1e3 * ROUNDING:
        return False
    return _is_small(data) or (penalties[-1].l1 > 0 and (_stays_whole(data) or _is_wide(data)))


def _solve_small(
    data: Data, penalties: Sequence[Penalty], start: Floats, limits: Limits
) -> Stretch | None:
    """As many of the points as plain Newton steps reach."""
    columns, size, total, many = data.features, len(start), data.total_weight, data.n_outputs > 1
    room = 1 + bisect.bisect(range(1, size), _SMALL_HESSIAN, key=partial(_hessian_cycles, data))
    width, stride = padded_widths(room, np.float64)
    damping = DAMPING * PRECISION[np.float64] * (_CLASS_DAMPING if many else 1)
    patience = _PATIENCE[0] + _PATIENCE[1] * _likely_size(start)
    # The Hessian may be several points old, which calls for twice the safety.
    allowed = limits.tol / (2 * SAFETY), 2 * SLOPE_ALLOWANCE * limits.tol
    path = np.zeros((1 + len(penalties), size))
    path[0], by_class = start, path.reshape(len(path), data.n_outputs, -1)
    by_class[0, :, 0] += (by_class[0] * columns.center).sum(axis=1)
    values = np.full((len(penalties), 1 + min(limits.max_iter, _MAX_STEPS)), np.nan)
    # As three arrays, these would go back to the system and fault in again for each segment.
    pitch = room + SPARE_COLUMNS | 1
    squares = np.empty(width * width + room * (room + pitch))
    factor = squares[-room * pitch :].reshape(room, pitch)
    factor[:] = 0.0
    count = small_path(
        *small_problem(data, centred=True),
        penalties[0].terms,
        np.array([(each.l1, each.l2) for each in penalties]) * total,
        np.array([damping, *allowed, patience, _SLACK[data.n_rows > data.n_features]]),
        data.columns.scale,
        np.empty(room, np.int64),
        np.empty(size, np.int64),
        np.empty(size, np.int64),
        np.empty((data.n_rows, data.n_outputs)),
        np.zeros((12, size)),
        np.zeros((min(BLOCK_ROWS, data.n_rows), stride)),
        squares[: width * width],
        squares[width * width : -factor.size],
        factor,
        np.zeros((WORK_ROWS, room)),
        np.zeros(trail_shape(size)),
        path,
        values,
    )
    by_class[..., 0] -= np.einsum("pkj,j->pk", by_class, columns.center)
    lengths = np.count_nonzero(~np.isnan(values), axis=1).tolist()
    histories = [
        row[:length] for row, length in zip((values / total).tolist(), lengths, strict=True)
    ]
    data.count_passes(sum(lengths[:count]) - count + 1)
    return Stretch.converged(path[1 : 1 + count], histories[:count]) if count else None


def small_optimum(data: Data, penalty: Penalty, max_iter: int) -> Stretch | None:
    """One fit to rounding, if it is small and needs no more than plain Newton steps."""
    if not _is_small(data, _ONE_FIT_SHARE) or len(penalty.loose_features()):
        return None
    start = penalty.feasible(data.null_model()[0], data.columns)
    return _solve_small(data, [penalty], start, Limits(NEARLY_POLISHED, max_iter))


def _solve(
    data: Data, penalties: Sequence[Penalty], start: Floats, limits: Limits
) -> list[Stretch]:
    """The first of the points, if not all."""
    small = None
    if _hessian_cycles(data, _likely_size(start)) <= _SMALL_HESSIAN:
        small = _solve_small(data, penalties, start, limits)
    solved = [small] if small else []
    # One hard point may stop the compiled loop. If it can run out of room, it would stop again.
    if rest := penalties[len(small or ()) :][: 1 if _is_small(data) else None]:
        point = Objective(data, 0.0).at(small.parameters[-1] if small else start)
        solved += point_by_point(data, rest, point, limits)
    return solved


def _first_points(solved: list[Stretch], count: int, features: Array) -> Iterator[Stretch]:
    for stretch in solved:
        if count > 0:
            whole = count >= len(stretch)
            some = stretch.parameters[:count], stretch.histories[:count]
            yield replace(stretch if whole else Stretch.converged(*some), features=features)
        count -= len(stretch)


def in_segments(
    whole: Data, penalties: Sequence[Penalty], start: Point, limits: Limits
) -> Iterator[Stretch]:
    data, parameters = cast("TwoClassData", whole), start.parameters
    if _stays_whole(data):
        while penalties:
            yield from (solved := _solve(data, penalties[:_MOST_POINTS], parameters, limits))
            penalties, parameters = penalties[sum(map(len, solved)) :], solved[-1].parameters[-1]
        return

    columns, width = data.features, data.features.width
    gradient = start.gradient - columns.center * start.gradient[0]
    gradient[0], missed, failures = 0.0, np.zeros(width - 1, bool), 0
    spare = max(_LEAST_SPARE, min(int(_SPARE_SHARE * width), _SPARE_PER_ROW * data.n_rows))
    while penalties:
        segment = penalties[:_POINTS]
        excess = segment[-1].excess(Point(parameters, 0.0, gradient), columns.center)
        excess *= columns.scale
        kept = nonzero_features(parameters, width)
        count = int(np.count_nonzero(kept))
        size = _SET_MULTIPLE * count + spare
        # Those that the last segment missed come first. A segment that fails at once doubles.
        excess[1:][missed] = np.finfo(np.float64).max
        features = most_pressing(excess[1:], kept, size << failures)
        part, places = cast("TwoClassData", data.select(features)), places_of(features, width, 1)
        unit = segment[0].select(features)
        solved = _solve(
            part, [unit.at(each.l1, each.l2) for each in segment], parameters[places], limits
        )

        points = np.concatenate([stretch.parameters for stretch in solved])
        slopes = data.column_slopes(part.residuals(points))
        l1s = np.array([each.l1 for each in segment[: len(points)]])
        firsts = np.full(width - 1, float(len(points)))
        first_violations(segment[0].terms, l1s, slopes, firsts)
        firsts[features] = len(points)
        missed, passed = firsts < len(points), int(firsts.min())
        yield from _first_points(solved, passed, features)
        if passed:
            parameters, gradient[1:] = np.zeros(width), slopes[passed - 1]
            parameters[places] = points[passed - 1]
        penalties, failures = penalties[passed:], 0 if passed else failures + 1
