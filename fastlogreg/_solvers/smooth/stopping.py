"""The one stopping rule: a fit has converged when its gap over all rows is bounded by `tol`."""

import math

from ..._data.protocol import gain_range
from ..._kernels.vectors import dot
from ..objective import ROUNDING, Objective, Point, Result, StopReason
from .factored import Factored
from .plan import Plan, Preconditioner
from .separation import separating_direction

# A fit leaves a row this far on its wrong side only if it has next to no weight, and holds nothing.
_IGNORED_GAIN = -20.0


def verdict(
    objective: Objective, model: Preconditioner, point: Point, decrement: float, tol: float
) -> Result | None:
    """Converged, separated, or None where this preconditioner proves neither."""
    bound = model.gap_bound(point, decrement)
    within = bound <= max(tol, ROUNDING) * point.value
    # Any bound shows that an optimum exists, but is silent on directions without curvature, and a
    # runaway one ends among those.
    if not objective.penalised and not (bound < math.inf and model.full_rank):
        direction = separating_direction(objective.data, point, objective.free)
        if direction is not None:
            return Result(point, "separation", separating=direction)
    return Result(point, "converged", converged=True) if within else None


def rechecked(objective: Objective, result: Result) -> Result:
    """A converged result, unless a search that trusts no row to hold finds separation."""
    if objective.penalised:
        return result
    if gain_range(objective.data, result.point.parameters, offsets=True)[0] > _IGNORED_GAIN:
        return result
    direction = separating_direction(objective.data, result.point, objective.free, thorough=True)
    return result if direction is None else Result(result.point, "separation", separating=direction)


def stalled(objective: Objective, model: Preconditioner, point: Point, tol: float) -> Result:
    """The end of a fit whose steps gain nothing, though no bound holds."""
    direction = None
    if not objective.penalised:
        direction = separating_direction(objective.data, point, objective.free, thorough=True)
    if direction is None and isinstance(model, Factored) and model.literal:
        # With separation ruled out, a lost direction whose slope is rounding has no more to give.
        model.trusts_lost = True
        if model.gap_bound(point, 0.0) <= max(tol, ROUNDING) * point.value:
            return Result(point, "converged", converged=True)
    return Result(point, "stalled" if direction is None else "separation", separating=direction)


def judge(objective: Objective, point: Point, tol: float, stop_reason: StopReason) -> Result:
    """The state of a point where some other rule has stopped the loop."""
    # Bounds pass over constant columns, whose whole penalty is part of the gap.
    idle = point.parameters * (objective.data.columns.scale == 0)
    if dot(objective.ridges * idle, idle) > tol * point.value:
        return Result(point, stop_reason)
    plan = Plan(objective)
    model = plan.first(point)
    decrement = dot(point.gradient, model.solve(point.gradient))
    found = None
    if decrement / 4 <= max(tol, ROUNDING) * point.value:
        if plan.factors and not (plan.exact and isinstance(model, Factored)):
            plan.grow(objective.data.n_rows)
            model = plan.build(point, model)
        found = verdict(objective, model, point, decrement, tol)
    elif not objective.penalised:
        return Result(
            point,
            stop_reason,
            separating=separating_direction(objective.data, point, objective.free),
        )
    if found is None:
        return Result(point, stop_reason)
    return Result(point, stop_reason, found.converged, found.separating)
