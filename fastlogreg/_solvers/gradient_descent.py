"""Full-batch gradient descent, at a fixed rate or with Barzilai-Borwein steps."""

import math

import numpy as np

from .._kernels.vectors import dot, in_units
from .._types import Floats
from .line_search import line_search
from .objective import Monitor, Objective, Point, Result, StopReason
from .smooth.separation import separates_completely
from .smooth.stopping import judge

# A large rate may throw the cost up for a while and still settle, but not for this many steps.
_MAX_STEPS_ABOVE_START = 100


def _diverged(learning_rate: float, start: Point, point: Point) -> ValueError:
    return ValueError(
        f"learning_rate={learning_rate:g} diverges: the cost rose from {start.value:.4g} to "
        f"{point.value:.4g}. Lower it, or leave it as None."
    )


def descend(
    objective: Objective,
    init: Floats,
    center: Floats,
    scale: Floats,
    learning_rate: float | None,
    step_tol: float,
    gap_tol: float,
    monitor: Monitor,
) -> Result:
    """Descend in the coordinates of the columns (x - center) * scale."""

    units = center, scale, objective.data.columns.width

    def slope_at(point: Point) -> Floats:
        in_units(*units, True, slope := point.gradient.copy())
        return slope

    start = point = objective.at(init)
    slope, rate = slope_at(point), learning_rate or 1.0
    steps_above_start = 0
    stop_reason: StopReason | None = monitor(point)
    while stop_reason is None:
        in_units(*units, False, step := rate * slope)
        if learning_rate is not None:
            point, length = objective.at(point.parameters - step), 1.0
            steps_above_start = steps_above_start + 1 if point.value > start.value * 1.0001 else 0
            if point.value == math.inf or steps_above_start > _MAX_STEPS_ABOVE_START:
                raise _diverged(learning_rate, start, point)
        elif found := line_search(objective, point, step, dot(point.gradient, step)):
            point, length = found
        else:
            stop_reason = "small_step"
            break
        moved, before, slope = rate * length * slope, slope, slope_at(point)
        stop_reason = monitor(point)
        if stop_reason != "callback" and np.abs(moved).sum() < step_tol:
            stop_reason = "small_step"
        if learning_rate is None:
            if not objective.penalised and separates_completely(objective, point):
                return Result(point, "separation", separating=point.parameters)
            change = before - slope
            if (bend := dot(moved, change)) > 0:
                rate = bend / dot(change, change)
    if learning_rate is not None and steps_above_start and stop_reason != "callback":
        raise _diverged(learning_rate, start, point)
    return judge(objective, point, gap_tol, stop_reason)
