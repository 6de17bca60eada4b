"""Check the options that shape a penalty, and turn them into the solvers' terms."""

import math
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ._alignment import require_column_order
from ._data.in_memory import InMemoryData
from ._data.table import describe
from ._inputs import as_real
from ._options import as_flag
from ._problem import Bounds, Problem
from ._run import Init, Run
from ._solvers.lasso.path import solve_any
from ._solvers.lasso.penalty import Penalty
from ._solvers.lasso.segments import small_optimum
from ._solvers.objective import Result
from ._solvers.smooth.costs import can_factor
from ._types import Array, Floats

# A deviation under this share of its column's mean is that mean's rounding.
_FLAT = 1e-14


def _per_column(name: str, value: Any, problem: Problem) -> Floats:
    require_column_order(name, value, problem.feature_names)
    values, count = as_real(name, value).astype(np.float64), problem.data.n_features
    if values.shape not in ((), (count,)):
        raise ValueError(
            f"{name} must be a number or have one for each of X's {count} columns, but its shape "
            f"is {values.shape}."
        )
    return np.broadcast_to(values, count)


def _require(name: str, values: Floats, valid: Array, rule: str, problem: Problem) -> None:
    if not valid.all():
        at, names = int(np.argmin(valid)), problem.feature_names
        column = repr(names[at]) if names else at
        raise ValueError(
            f"{name} must be {rule}, but is {describe(values[at])} at column {column}."
        )


def _read_bounds(pair: Any, problem: Problem) -> tuple[Floats, Floats]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError("bounds must be a pair (lower, upper), of numbers or one for each column.")
    if isinstance(pair, list) and [np.shape(each) for each in pair] == [(2,), (2,)]:
        raise TypeError("bounds could be a pair for each column. Pass the tuple (lower, upper).")
    sides = []
    for name, side, end in zip(("lower", "upper"), pair, (-math.inf, math.inf), strict=True):
        if isinstance(side, tuple | list):
            side = [end if each is None else each for each in side]  # noqa: PLW2901
        sides.append(
            values := _per_column(f"bounds' {name}", end if side is None else side, problem)
        )
        valid = np.isfinite(values) | (values == end)
        _require(f"bounds' {name}", values, valid, f"finite, {end} or None", problem)
    _require("bounds' lower", sides[0], sides[0] <= sides[1], "at most the upper", problem)
    return sides[0], sides[1]


class PenaltyShape:
    """How the strengths fall on each column."""

    def __init__(
        self,
        problem: Problem,
        penalty_factor: ArrayLike | None,
        scale_penalty: bool,
        bounds: Bounds,
    ) -> None:
        self._factors: Any = 1.0
        if penalty_factor is not None:
            self._factors = _per_column("penalty_factor", penalty_factor, problem)
            valid = (self._factors >= 0) & (self._factors < math.inf)
            _require("penalty_factor", self._factors, valid, "finite and not negative", problem)
        self._scaled = as_flag("scale_penalty", scale_penalty)
        self._bounds = None if bounds is None else _read_bounds(bounds, problem)

    def penalty(self, problem: Problem) -> Penalty:
        """At unit strengths, with any scales taken from that problem's rows and weights."""
        lasso = ridge = self._factors
        if self._scaled:
            moments = cast("InMemoryData", problem.data).moments(always_centred=True)
            deviations = np.sqrt(moments.variance[1:])
            deviations *= deviations > _FLAT * np.abs(moments.mean[1:])
            lasso, ridge = lasso * deviations, ridge * deviations * deviations
        return Penalty.of(problem.data, (lasso, ridge), self._bounds)


def solve_penalised(run: Run, penalty: Penalty, init: Init, tol: float) -> Result:
    problem, data = run.problem, run.problem.data
    if not (problem.in_memory or can_factor(data)):
        raise ValueError(
            f"l1 needs X in this process's memory when there are as many as "
            f"{data.n_outputs * data.n_features} coefficients."
        )
    # The compiled loop keeps no iterates for a callback.
    plain = problem.in_memory and init is None and run.callback is None and not penalty.is_smooth
    if plain and (small := small_optimum(data, penalty, problem.max_iter)):
        run.history.values += small.histories[0]
        return small.result
    return solve_any(data, penalty, run.start(init), tol, run.monitor, problem.in_memory)
