"""Plain Newton in one compiled call, for problems whose Hessian costs less than Python does."""

from typing import cast

import numpy as np

from .._data.protocol import TwoClassData, dual_bound
from .._kernels.newton import newton
from .._kernels.sweep import GRADIENT, NO_NARROW_LABELS, PADDING
from .._kernels.vectors import dot
from .._linalg import PRECISION, padded_widths
from .objective import ROUNDING, Monitor, Objective, Point, Result
from .stopping import judge

_MAX_ITERATES = 16
_PANEL_ROWS = 128
_NO_GRADIENT = np.empty(0)


def small_newton(objective: Objective, tol: float, monitor: Monitor) -> Result | None:
    """The optimum to rounding, or None, with `monitor` untold, if the problem needs more care."""
    data = cast("TwoClassData", objective.data)
    (X, labels, weights, offsets), columns = data.arrays(), data.columns
    size, total = 1 + data.n_features, data.total_weight
    width, stride = padded_widths(size, np.float64)
    per_column, path = np.zeros((4, size)), np.zeros((_MAX_ITERATES + 1, size))
    values, ridges = np.empty(_MAX_ITERATES), objective.ridges * total
    path[0] = data.null_model()[0]
    count, passes, divergence, move = newton(
        X,
        labels,
        NO_NARROW_LABELS,
        weights,
        offsets,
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
        path,
        values,
    )
    data.count_passes(passes)
    gap = dual_bound(divergence, move) + dot(ridges * per_column[0], per_column[0]) / 2
    if not (count and gap <= max(tol, ROUNDING) * values[count - 1]):
        return None
    for at, value in enumerate((values[:count] / total).tolist()):
        point = Point(path[at], value, _NO_GRADIENT)
        if (stop_reason := monitor(point)) == "callback" or (stop_reason and at < count - 1):
            return judge(objective, objective.at(path[at]), tol, stop_reason)
    return Result(point, "converged", converged=True)
