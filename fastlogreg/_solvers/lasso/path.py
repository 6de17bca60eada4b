"""Fits with a lasso or bounds, alone or along a path of strengths."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._data.protocol import Data
from ..._kernels.penalty import LASSO
from ..._types import Floats
from ..objective import History, Monitor, Objective, Point, Result
from ..smooth.route import solve
from .penalty import Penalty
from .proximal import prefers_matrix
from .segments import in_segments, suits_segments
from .stretch import Limits, Stretch
from .working_set import WorkingSet, point_by_point

# Smaller problems gain less from a sample than its Python costs.
_SAMPLED_ELEMENTS = 2_000_000
_SAMPLE_ROWS_PER_COLUMN, _LEAST_SAMPLE_ROWS, _MAX_SAMPLE_STEPS = 20, 2000, 30
# The relative gap to which a sample is solved, for each parameter and over its rows.
_SAMPLE_ACCURACY = 0.2
# A slope this small, in a column's typical deviations, is rounding.
_LEVEL = 1e-14


def first_point(data: Data, penalty: Penalty, init: Floats | None) -> Point:
    """The loss at the best of the null model and `init`, or else a sample's optimum."""
    loss, size = Objective(data, 0.0), len(data.columns.scale)
    if init is None and data.n_entries >= _SAMPLED_ELEMENTS and penalty.l1 + penalty.l2:
        sample = data.sample(max(_LEAST_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN * size))
        if sample is not None and prefers_matrix(sample):
            rough = WorkingSet(sample, first_point(sample, penalty, None), in_memory=False)
            tol = _SAMPLE_ACCURACY * size / sample.n_rows
            found = rough.minimise(penalty, tol, History(_MAX_SAMPLE_STEPS), careful=False)
            init = found.point.parameters
    null, value = data.null_model()
    inside = penalty.feasible(null, data.columns)
    if init is None:
        return loss.at(inside)
    warm = loss.at(penalty.feasible(init, data.columns))
    if value is not None and (inside == null).all() and penalty.objective(warm) <= value:
        return warm
    return min(warm, loss.at(inside), key=penalty.objective)


def solve_any(
    data: Data, penalty: Penalty, init: Floats | None, tol: float, monitor: Monitor, in_memory: bool
) -> Result:
    if penalty.is_smooth:
        return solve(data, penalty.ridges, init, tol, monitor)
    solver = WorkingSet(data, first_point(data, penalty, init), in_memory=in_memory)
    return solver.minimise(penalty, tol, monitor, careful=True)


def top_of_path(data: Data, penalty: Penalty, max_iter: int) -> tuple[Point, Floats]:
    """The loss where the path starts, and the lasso strength at which each feature would leave."""
    pinned = penalty.pinned()
    solver = WorkingSet(data, first_point(data, pinned, None))
    if (pinned.excess(solver.point, data.features.center) * data.features.scale).max() > _LEVEL:
        solver.minimise(pinned, 0.0, History(max_iter), careful=True)
    slopes = penalty.at(0.0, 0.0).excess(solver.point, data.features.center)[1:]
    factors = penalty.terms[LASSO, 1 : penalty.width]
    return solver.point, np.where((slopes > 0) & (factors > 0), slopes / factors, 0.0)


def follow_path(
    data: Data, penalties: Sequence[Penalty], start: Point, limits: Limits
) -> Iterator[Stretch]:
    """Each optimum in turn. `start` holds the loss and its gradient."""
    if suits_segments(data, penalties, limits.tol):
        yield from in_segments(data, penalties, start, limits)
    elif not penalties[0].is_smooth or prefers_matrix(data):
        yield from point_by_point(data, penalties, start, limits)
    else:
        for penalty in penalties:
            history = limits.history()
            result = solve(data, penalty.ridges, start.parameters, limits.tol, history)
            start = result.point
            yield Stretch.lone(result, history)
