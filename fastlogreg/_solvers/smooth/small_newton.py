"""Plain Newton in one compiled call, for problems whose Hessian costs less than Python does."""

import numpy as np

from ..._data.protocol import dual_bound
from ..._kernels.newton import newton
from ..._kernels.small_problem import BLOCK_ROWS
from ..._kernels.vectors import dot
from ..._linalg import PRECISION, padded_widths
from ..objective import NO_GRADIENT, ROUNDING, Monitor, Objective, Point, Result
from ..small_problem import small_problem
from .stopping import judge

_MAX_ITERATES = 16


def small_newton(objective: Objective, tol: float, monitor: Monitor) -> Result | None:
    """The optimum to rounding, or None, with `monitor` untold, if the problem needs more care."""
    data = objective.data
    if data.n_outputs > 1 and not objective.penalised:
        # Its steps would run on under separation, until rounding hid that from the proof.
        return None
    columns = data.columns
    size, total, many = len(columns.scale), data.total_weight, data.n_outputs > 1
    width, stride = padded_widths(size, np.float64)
    per_column, path = np.zeros((5, size)), np.zeros((_MAX_ITERATES + 1, size))
    values, ridges = np.empty(_MAX_ITERATES), objective.ridges * total
    path[0] = data.null_model()[0]
    count, passes, divergence, move = newton(
        *small_problem(data, centred=False),
        data.fit_intercept,
        ridges,
        columns.center,
        columns.scale,
        columns.noise,
        PRECISION[np.float64],
        np.arange(data.n_rows),
        np.empty((2, data.n_rows)),
        per_column,
        np.zeros((min(BLOCK_ROWS, data.n_rows), stride)),
        np.zeros((width, width)),
        np.empty((data.n_rows, data.n_outputs)),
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
        point = Point(path[at], value, NO_GRADIENT)
        if (stop_reason := monitor(point)) == "callback" or (stop_reason and at < count - 1):
            return judge(objective, objective.at(path[at]), tol, stop_reason)
    return Result(point, "converged", converged=True)
