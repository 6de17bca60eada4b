"""A two-class lasso path on a small or a wide X, several points at a time.

Each segment is solved on the likeliest columns. One product then checks all its points against
all columns, which on a wide X costs far less than a pass for each.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from .._data.protocol import Data, TwoClassData, places_of
from .._kernels.active_set import WORK_ROWS
from .._kernels.newton import NEARLY_POLISHED
from .._kernels.penalty import first_violation
from .._kernels.small_path import small_path
from .._kernels.sweep import GRADIENT, NO_NARROW_LABELS, PADDING
from .._linalg import PRECISION, gram_row_cycles, padded_widths
from .._types import Floats
from .matrix_model import DAMPING
from .objective import ROUNDING, Objective, Point, Result
from .penalty import Penalty
from .proximal import SAFETY, SLOPE_ALLOWANCE
from .working_set import most_pressing, nonzero_features

Traced = tuple[Result, list[float]]
# Solves each penalty in turn, from a point that holds the loss and its gradient.
Follower = Callable[[Data, Sequence[Penalty], Point], Iterator[Traced]]

_POINTS = 16
# The residuals of a segment stay in cache up to this many rows.
_MOST_ROWS = 8192
# A segment's columns: a multiple of the non-zero ones, and some more. A small one has a Hessian
# over them all at each step, so it takes fewer.
_SMALL_SET, _WIDE_SET = (2, 24), (2, 300)
# Small sets need room to grow. A pass over one column in this many costs little beside the check.
_SMALL_ROOM, _WIDE_SHARE = 100, 12
# Up to this cost, a Hessian at every step beats the general solver's Python.
_SMALL_HESSIAN = 250e3
_MAX_STEPS, _PANEL_ROWS = 12, 128
_NO_GRADIENT = np.empty(0)


def _is_small(n_rows: int, n_features: int) -> bool:
    return n_rows * gram_row_cycles(n_features, False) + 10 * n_features**2 <= _SMALL_HESSIAN


def suits_segments(data: Data, penalties: Sequence[Penalty], tol: float) -> bool:
    if data.n_outputs > 1 or len(penalties[-1].loose_features()) or tol < 1e3 * ROUNDING:
        return False
    wide = not data.sparse and data.n_rows <= min(_MOST_ROWS, data.n_features)
    return _is_small(data.n_rows, data.n_features) or (wide and penalties[-1].l1 > 0)


def _solve_small(
    data: TwoClassData, penalties: Sequence[Penalty], start: Floats, tol: float, max_iter: int
) -> list[Traced]:
    """As many of the points as plain Newton steps reach."""
    (X, labels, weights, offsets), columns = data.arrays(), data.columns
    size, total = 1 + data.n_features, data.total_weight
    width, stride = padded_widths(size, np.float64)
    path = np.zeros((1 + len(penalties), size))
    path[0] = start
    path[0, 0] += (start * columns.center).sum()
    values = np.full((len(penalties), 1 + min(max_iter, _MAX_STEPS)), np.nan)
    count = small_path(
        X - columns.center[1:],
        labels,
        NO_NARROW_LABELS,
        weights,
        offsets,
        penalties[0].terms,
        np.array([(each.l1, each.l2) for each in penalties]) * total,
        np.array([DAMPING * PRECISION[np.float64], tol / SAFETY, 2 * SLOPE_ALLOWANCE * tol]),
        np.array([np.zeros(size), np.ones(size), columns.scale]),
        np.arange(data.n_rows),
        np.empty(size, np.int64),
        np.empty((1, data.n_rows)),
        np.empty((3, size)),
        np.zeros((min(_PANEL_ROWS, data.n_rows), stride)),
        np.empty((width, width)),
        np.empty((size, size)),
        np.empty((size, size)),
        np.zeros((WORK_ROWS, size)),
        np.zeros((2, GRADIENT + size + PADDING)),
        path,
        values,
    )
    path[:, 0] -= (path * columns.center).sum(axis=1)
    lengths = np.count_nonzero(~np.isnan(values), axis=1).tolist()
    histories = [
        row[:length] for row, length in zip((values / total).tolist(), lengths, strict=True)
    ]
    data.count_passes(sum(lengths[:count]) - count + 1)
    return [
        (Result(Point(path[1 + at], history[-1], _NO_GRADIENT), "converged", True), history)
        for at, history in enumerate(histories[:count])
    ]


def small_optimum(data: Data, penalty: Penalty, max_iter: int) -> Traced | None:
    """One fit to rounding, if it is small and needs no more than plain Newton steps."""
    if data.n_outputs > 1 or not _is_small(data.n_rows, data.n_features):
        return None
    if len(penalty.loose_features()):
        return None
    start = penalty.feasible(data.null_model()[0], data.columns)
    solved = _solve_small(cast("TwoClassData", data), [penalty], start, NEARLY_POLISHED, max_iter)
    return solved[0] if solved else None


def _solve(
    data: TwoClassData,
    penalties: Sequence[Penalty],
    start: Floats,
    limits: tuple[float, int],
    follow: Follower,
) -> list[Traced]:
    """The first of the points, if not all."""
    if _is_small(data.n_rows, data.n_features):
        if solved := _solve_small(data, penalties, start, *limits):
            return solved
        penalties = penalties[:1]
    return list(follow(data, penalties, Objective(data, 0.0).at(start)))


def in_segments(
    whole: Data,
    penalties: Sequence[Penalty],
    start: Point,
    limits: tuple[float, int],
    follow: Follower,
) -> Iterator[Traced]:
    """`limits` is the tolerance and the most steps, which `follow` keeps too."""
    data, parameters = cast("TwoClassData", whole), start.parameters
    if _is_small(data.n_rows, data.n_features):
        while penalties:
            yield from (solved := _solve(data, penalties, parameters, limits, follow))
            penalties, parameters = penalties[len(solved) :], solved[-1][0].point.parameters
        return

    columns, width = data.features, data.features.width
    gradient, missed = start.gradient - columns.center * start.gradient[0], np.zeros(width - 1)
    gradient[0], failures = 0.0, 0
    while penalties:
        segment = penalties[:_POINTS]
        excess = (
            segment[-1].excess(Point(parameters, 0.0, gradient), columns.center) * columns.scale
        )
        kept = nonzero_features(parameters, width)
        count = int(np.count_nonzero(kept))
        size = _SMALL_SET[0] * count + _SMALL_SET[1]
        if not _is_small(data.n_rows, max(size, _SMALL_ROOM)):
            size = _WIDE_SET[0] * count + max(_WIDE_SET[1], width // _WIDE_SHARE)
        # Those that the last segment missed come first. A segment that fails at once doubles.
        excess[1:][missed > 0] = np.finfo(np.float64).max
        features = most_pressing(excess[1:], kept, size << failures)
        part, places = cast("TwoClassData", data.select(features)), places_of(features, width, 1)
        unit = segment[0].select(features)
        solved = _solve(
            part,
            [unit.at(each.l1, each.l2) for each in segment],
            parameters[places],
            limits,
            follow,
        )

        slopes = data.column_slopes(part.residuals([each.point.parameters for each, _ in solved]))
        missed[:], missed[features] = 0.0, -1.0
        l1s = np.array([each.l1 for each in segment[: len(solved)]])
        passed = first_violation(segment[0].terms, l1s, slopes, missed)
        for result, history in solved[:passed]:
            parameters = np.zeros(width)
            parameters[places] = result.point.parameters
            result.point = Point(parameters, result.point.value, _NO_GRADIENT)
            yield result, history
        if passed:
            gradient[1:] = slopes[passed - 1]
        penalties, failures = penalties[passed:], 0 if passed else failures + 1
