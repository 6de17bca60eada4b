"""Choose a start from the problem's shape, then minimise. A start can only ever cost passes."""

import math

from ..._data.protocol import Data
from ..._types import Floats
from ..objective import Monitor, Objective, Point, Result, StopReason, prior_ridges
from .blocks import Diagonal
from .costs import DEAR, is_small, row_space_passes
from .matrix_free import MatrixFree
from .plan import Plan
from .quasi_newton import QuasiNewton, approach, minimize
from .small_newton import small_newton

# Smaller problems gain less from a sample than its Python costs.
_SAMPLED_ELEMENTS = 200_000
_SAMPLE_ROWS_PER_COLUMN, _LEAST_SAMPLE_ROWS = 8, 1500
# With this many rows for each column, a sample's Hessian is not worth two reads of X to better.
_AMPLE_SAMPLE = 40
# A sample's optimum is off by about d / rows in relative gap; solve it to this share of that.
_SAMPLE_ACCURACY = 0.05
_MAX_SAMPLE_STEPS = 30
# A sample may be separated where the data is not. This ridge, in rows' worth of curvature for a
# typical deviation, holds its rare columns back.
_SAMPLE_PRIOR = 0.25
_ROW_SPACE_MAX_ITER, _LEVEL_STEPS = 1000, 15


def _from_sample(objective: Objective) -> QuasiNewton:
    """Start at the optimum of a sample, with a Hessian from that sample, where there is one."""
    data, plan = objective.data, Plan(objective)
    size, sample = len(data.columns.scale), None
    if data.n_rows * (size + 8) >= _SAMPLED_ELEMENTS and plan.starts_factored():
        sample = data.sample(max(_LEAST_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN * size))
    if sample is None:
        return QuasiNewton(plan, objective.at(data.null_model()[0]))
    prior = prior_ridges(data, _SAMPLE_PRIOR / sample.n_rows)
    rough = _from_sample(Objective(sample, objective.ridges + prior))
    approach(rough, _SAMPLE_ACCURACY * size / sample.n_rows, _MAX_SAMPLE_STEPS)
    warm = objective.at(rough.point.parameters)
    if (start := objective.at_null_or_better(warm)) is not warm:
        return QuasiNewton(plan, start)
    source = sample if sample.n_rows >= min(plan.n_rows, _AMPLE_SAMPLE * size) else data
    return QuasiNewton(plan, start, plan.factor(source, start, rough.model))


def _until_level() -> Monitor:
    """Stop once the objective no longer falls: a start needs no proof."""
    values: list[float] = []

    def monitor(point: Point) -> StopReason | None:
        values.append(point.value)
        level = len(values) > _LEVEL_STEPS and point.value > values[-_LEVEL_STEPS] * (1 - 1e-14)
        return "max_iter" if level or len(values) > _ROW_SPACE_MAX_ITER else None

    return monitor


def _from_row_space(objective: Objective, tol: float, best: Point | None = None) -> QuasiNewton:
    """Start at the row space's optimum, where the diagonal is enough for the proof."""
    space = objective.data.row_space(objective.ridges)
    # The bound over all columns is far looser than the gap, so this goes well past `tol`.
    reduced = solve(space.data, space.ridge, None, tol * 1e-5, _until_level())
    start = objective.at_null_or_better(objective.at(space.expand(reduced.point.parameters)))
    start = best if best and best.value < start.value else start
    diagonal = MatrixFree(objective, start.parameters, lambda _: Diagonal)
    return QuasiNewton(Plan(objective), start, diagonal)


def solve(
    data: Data, ridge: float | Floats, init: Floats | None, tol: float, monitor: Monitor
) -> Result:
    objective = Objective(data, ridge)
    if init is None and is_small(data) and (result := small_newton(objective, tol, monitor)):
        return result
    patience = row_space_passes(data)
    if init is not None:
        given = objective.at(init)
        start = objective.at_null_or_better(given)
        if start is not given and (stop_reason := monitor(given)) is not None:
            return Result(given, stop_reason)
        solver = QuasiNewton(Plan(objective), start)
    elif patience <= DEAR or (patience < math.inf and not objective.penalised):
        return minimize(_from_row_space(objective, tol), tol, monitor)
    else:
        solver = _from_sample(objective)
    if patience == math.inf:
        return minimize(solver, tol, monitor)

    # The row space is dear, so it waits until the diagonal has proved slower still.
    stopped: list[StopReason | None] = []

    def impatient(point: Point) -> StopReason | None:
        stopped.append(monitor(point))
        slow = solver.steps_to(tol * point.value) > patience and len(stopped) > patience / 3
        return stopped[-1] or ("stalled" if slow or len(stopped) > 2 * patience + DEAR else None)

    result = minimize(solver, tol, impatient)
    if result.stop_reason != "stalled" or stopped[-1] or result.separating is not None:
        return result
    return minimize(_from_row_space(objective, tol, result.point), tol, monitor)
