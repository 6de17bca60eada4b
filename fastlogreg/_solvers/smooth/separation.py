"""Prove that no optimum exists, by finding a direction in which no row loses and some gain.

Rows that the fit has saturated may be running away; the others hold it in place. A separating
direction leaves the holding rows' margins alone, so it lies in the null space of those rows.
Working from that rank, and not from sizes, tells separation from strong signal or an outlier.
"""

from collections.abc import Callable
from typing import cast

import numpy as np

from ..._data.protocol import Data, Part, SelectableData, gain_range, places_of
from ..._types import Array, Floats
from ..objective import Objective, Point
from .block_plan import BlockPlan
from .costs import can_factor
from .factored import Factored

# A row with this margin on its own side has a loss under 5e-5.
_SATURATED = 10.0
# A direction must gain this much on some row, and lose no more than rounding on any.
_REAL_GAIN, _ROUNDING_LOSS = 1e-3, 1e-6
_ROUNDING_SHARE = 1e-9
# The linear programme starts with no rows, and takes in the worst losers a round at a time.
_MAX_ROUNDS, _ROWS_PER_ROUND = 50, 200
_MAX_FREE_DIRECTIONS = 500


def _contests(data: Data, point: Point, limit: float, *, holding: bool) -> Data:
    """Those whose gain is under the limit, or else the others."""

    def restricted(part: Part) -> Part:
        runs = part.map_gains(lambda gains, _: gains < limit, point.parameters, offsets=True)
        return part.restricted(np.concatenate(runs) == holding)

    return data.map_parts(restricted)


def _unit_hessian(data: Data) -> Factored:
    held = Objective(data, 0.0)
    origin = np.zeros_like(data.columns.scale)
    return Factored(
        held,
        held.data.hessian(origin, data.n_rows, data.columns.scale[: data.columns.width], False),
    )


def _cleaned(data: Data, directions: Floats) -> Floats:
    """Without the parts that are rounding, which an outlier would turn into a gain."""
    scale = data.columns.scale
    sizes = np.abs(directions) / np.where(scale > 0, scale, np.inf)
    sizes[..., :: data.columns.width] = 0.0
    rounding = sizes < _ROUNDING_SHARE * sizes.max(axis=-1, keepdims=True)
    rounding[..., :: data.columns.width] = False
    return np.where(rounding, 0.0, directions)


def _separates(data: Data, direction: Floats) -> bool:
    least, greatest = gain_range(data, direction)
    return greatest >= _REAL_GAIN and least >= -_ROUNDING_LOSS


def _worst(*runs: tuple[Floats, Array]) -> tuple[Floats, Array]:
    """The gains that lose most, and what goes with each."""
    gains, rows = map(np.concatenate, zip(*runs, strict=True))
    losing = np.flatnonzero(gains < -_ROUNDING_LOSS)
    losing = losing[np.argsort(gains[losing], kind="stable")[:_ROWS_PER_ROUND]]
    return gains[losing], rows[losing]


def _worst_losers(data: Data, direction: Floats) -> Floats:
    """The gradients of their gains."""

    def of_part(part: Part) -> tuple[Floats, Array]:
        runs = part.map_gains(lambda at, row: _worst((at, row + np.arange(len(at)))), direction)
        gains, contests = _worst(*runs)
        none = np.empty((0, len(direction)))
        return gains, part.gain_gradients(contests, direction) if len(gains) else none

    return data.sum_parts(of_part, _worst)[1]


def _search(data: Data, basis: Floats, moving: Data) -> Floats | None:
    """Maximise the moving rows' total gain over the span of the basis, with no row losing."""
    pull = -2 * moving.total_weight * moving.loss_and_gradient(np.zeros(basis.shape[1]))[1]
    totals = np.einsum("kj,j->k", basis, pull)
    if np.abs(totals).sum() < _REAL_GAIN or len(basis) > _MAX_FREE_DIRECTIONS:
        return None
    shares, limits = np.sign(totals), np.empty((0, len(basis)))
    for _ in range(_MAX_ROUNDS):
        direction = np.einsum("k,kj->j", shares, basis)
        if not len(losers := _worst_losers(data, direction)):
            return direction if _separates(data, direction) else None
        from scipy.optimize import linprog  # slow to import, and seldom needed

        limits = np.vstack((limits, np.einsum("ij,kj->ik", losers, basis)))
        solved = linprog(-totals, -limits, np.zeros(len(limits)), bounds=(-1, 1), method="highs-ds")
        if solved.x is None or -solved.fun < _REAL_GAIN:
            break
        shares = solved.x
    return None


def sparsest(data: Data, direction: Floats) -> Floats:
    """The same margins from few columns, so that a rare level is named and its siblings are not."""
    scale = data.columns.scale
    every = data.map_parts(
        lambda part: part.restricted(np.ones(part.n_rows * part.n_outputs, bool))
    )
    for null in _unit_hessian(every).null_basis():
        involved = np.abs(null) > _ROUNDING_LOSS * scale
        involved[:: data.columns.width] = False
        if involved.any():
            ratios = np.sort(direction[involved] / null[involved])
            direction = direction - ratios[len(ratios) // 2] * null
    return direction


def separates_completely(objective: Objective, point: Point) -> bool:
    """Whether the parameters themselves are such a direction. A pass is spent only on a loss
    so small that no row of average weight can be on the wrong side."""
    if objective.free is not None or point.value * objective.data.n_rows > 0.5:
        return False
    least, greatest = gain_range(objective.data, point.parameters)
    return least >= 0 and greatest > _REAL_GAIN


def separating_direction(
    data: Data, point: Point, free: Array | None = None, *, thorough: bool = False
) -> Floats | None:
    """A direction in the intercepts and the `free` features, or in all for None.

    A `thorough` search trusts no row to hold, as rows of tiny weight may never saturate.
    """
    limit = -np.inf if thorough else _SATURATED
    if gain_range(data, point.parameters, offsets=True)[1] < limit:
        return None

    def contests(holding: bool) -> Data:
        return _contests(data, point, limit, holding=holding)

    if free is None or len(free) == data.n_features:
        return _in_null_space(data, point.parameters, contests)
    part, places = (
        cast("SelectableData", data).select(free),
        places_of(free, data.features.width, data.n_outputs),
    )
    found = _in_null_space(
        part,
        point.parameters[places],
        lambda holding: cast("SelectableData", contests(holding)).select(free),
    )
    if found is None:
        return None
    direction = np.zeros_like(point.parameters)
    direction[places] = found
    return direction


def _in_null_space(
    data: Data, parameters: Floats, contests: Callable[[bool], Data]
) -> Floats | None:
    """`contests` gives those that hold the fit in place, or for False the others."""
    holding = contests(True)
    if not can_factor(data):
        held = BlockPlan(Objective(holding, 0.0)).at(np.zeros_like(parameters))
        guess = _cleaned(data, held.null_part(parameters))
        return guess if _separates(data, guess) else None
    hessian = _unit_hessian(holding)
    if hessian.full_rank:
        return None
    # The fit has usually run some way along the direction, which then shows in its parameters.
    if _separates(data, guess := _cleaned(data, hessian.null_part(parameters))):
        return sparsest(data, guess)
    basis = _cleaned(data, hessian.null_basis())
    basis[:, :: data.columns.width] *= data.fit_intercept
    direction = _search(data, basis, contests(False))
    return None if direction is None else sparsest(data, direction)
