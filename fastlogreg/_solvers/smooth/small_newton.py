"""Plain Newton in one compiled call, for problems whose Hessian costs less than Python does."""

from typing import cast

import numpy as np

from ..._data.protocol import SelectableData, dual_bound
from ..._kernels.newton import newton
from ..._kernels.softmax import BLOCK, EXTRA_ROWS
from ..._kernels.sweep import GRADIENT, NO_NARROW_LABELS, PADDING
from ..._kernels.tile import LANES
from ..._kernels.vectors import dot
from ..._linalg import PRECISION, padded_widths
from ..objective import ROUNDING, Monitor, Objective, Point, Result
from .stopping import judge

_MAX_ITERATES = 16
_PANEL_ROWS = 128
_NO_GRADIENT, _NO_MATRIX = np.empty(0), np.empty((0, 0))


def small_newton(objective: Objective, tol: float, monitor: Monitor) -> Result | None:
    """The optimum to rounding, or None, with `monitor` untold, if the problem needs more care."""
    data = cast("SelectableData", objective.data)
    if data.n_outputs > 1 and not objective.penalised:
        # Its steps would run on under separation, until rounding hid that from the proof.
        return None
    (X, labels, weights, offsets), columns = data.arrays(), data.columns
    size, total, many = len(columns.scale), data.total_weight, data.n_outputs > 1
    width, stride = padded_widths(size, np.float64)
    per_column, path = np.zeros((4, size)), np.zeros((_MAX_ITERATES + 1, size))
    values, ridges = np.empty(_MAX_ITERATES), objective.ridges * total
    path[0] = data.null_model()[0]
    chances = class_room = class_offsets = _NO_MATRIX
    if many:
        height = 2 * (columns.width + BLOCK) + EXTRA_ROWS
        chances = np.empty((data.n_rows, data.n_outputs))
        class_room = np.zeros((height, -(-data.n_outputs // LANES) * LANES))
        class_offsets, offsets = offsets.reshape(-1, data.n_outputs), _NO_GRADIENT
    count, passes, divergence, move = newton(
        not many or None,
        many or None,
        X,
        labels,
        NO_NARROW_LABELS,
        weights,
        offsets,
        class_offsets,
        data.fit_intercept,
        ridges,
        columns.center,
        columns.scale,
        columns.noise,
        PRECISION[np.float64],
        np.arange(data.n_rows),
        np.empty((3, data.n_rows)),
        per_column,
        np.zeros((_PANEL_ROWS, stride)),
        np.zeros((width, width)),
        np.zeros((2, GRADIENT + size + PADDING)),
        chances,
        class_room,
        path,
        values,
    )
    data.count_passes(passes)
    if not count:
        return None
    if many:
        proven = judge(objective, objective.at(path[count - 1]), tol, "converged").converged
    else:
        gap = dual_bound(divergence, move) + dot(ridges * per_column[0], per_column[0]) / 2
        proven = gap <= max(tol, ROUNDING) * values[count - 1]
    if not proven:
        return None
    for at, value in enumerate((values[:count] / total).tolist()):
        point = Point(path[at], value, _NO_GRADIENT)
        if (stop_reason := monitor(point)) == "callback" or (stop_reason and at < count - 1):
            return judge(objective, objective.at(path[at]), tol, stop_reason)
    return Result(point, "converged", converged=True)
