"""Proximal Newton: step to the minimum of a quadratic model of the loss plus the exact penalty."""

import math
from typing import cast

import numpy as np

from ..._data.protocol import Data, SelectableData, largest_margin
from ..._kernels.newton import POLISHED
from ..._types import Floats
from ..line_search import search
from ..objective import ROUNDING, Monitor, Objective, Point, StopReason
from ..smooth.separation import separating_direction
from .column_model import ColumnModel
from .matrix_model import MatrixModel
from .penalty import Penalty

# A matrix always serves up to the first size. Up to the second, it must have few entries for each
# cycle of a pass; up to the third, its factor must be cheap too. Beyond that there is none.
_CHEAP_MATRIX, _QUICK_FACTOR, _LARGEST_MATRIX = 300, 640, 4096
_ENTRIES_PER_CYCLE, _CUBE_PER_CYCLE = 3, 200
# Sparse columns descend quickly, so a matrix that serves one strength alone must be smaller still.
_LONE_SPARSE_SHARE = 0.15
# Up to this size, a dense path repays a matrix, and one takes over any fit once a step without it
# has cost as much.
_BEARABLE_MATRIX, _PASS_OVERHEAD = 2048, 50e3
# A descent that has needed more passes than this may hide a slow gain behind the next quick one.
_TRUSTED_PASSES = 150
# The gap is taken to be at most this many times what the model expects to gain.
SAFETY = 4.0
# Slow gains shrink the allowed one, down to this share.
_LEAST_PACE = 0.02
# Curvatures are within a factor e^move of the model's while no margin has moved more than that.
_MAX_MOVE = 0.5
# A column's own slope may promise this many times the allowed gap, by its typical curvature.
SLOPE_ALLOWANCE = 30.0
# A line search that cuts a step to less than this shows curvature missing from the model.
_SHORT_STEP = 0.2
# A current model shrinks the gain by the first factor in a step. At the second, many are to come.
_GOOD_RATE, _SLOW_RATE = 0.01, 0.4
# Under this relative gain the Hessian barely moves, so a slow one has too few rows.
_SETTLED = 1e-5
# Rare columns' curvatures fall in step with the strength, and steps in the others do not show it.
# Nor do foreseen steps, which land well under any Hessian.
_STALE_STRENGTH = 2.0
# Sets of up to this many entries are polished to rounding, whatever `tol` is.
_POLISHED_ELEMENTS = 500_000
# Each step under rounding adds about 1 to a margin, and the largest value allowed needs 345.
_MAX_IDLE = 400


def prefers_matrix(data: Data, *, lasting: bool = False) -> bool:
    """A `lasting` matrix would keep its factor along a path."""
    size, cycles = len(data.columns.scale), data.pass_cycles()
    quick = _BEARABLE_MATRIX if lasting and not data.sparse else _QUICK_FACTOR
    largest = max(quick, min((_CUBE_PER_CYCLE * cycles) ** (1 / 3), _LARGEST_MATRIX))
    entries = _ENTRIES_PER_CYCLE * (_LONE_SPARSE_SHARE if data.sparse and not lasting else 1)
    return size <= _CHEAP_MATRIX or (size <= largest and size**2 <= entries * cycles)


def _passes_for_matrix(data: Data) -> float:
    """After a step of this many, an exact matrix and its factor are worth their cost."""
    if (size := len(data.columns.scale)) > _BEARABLE_MATRIX:
        return math.inf
    cycles = data.n_rows * data.hessian_row_cycles(True) + size**2 * (size / 40 + 30)
    return min(_TRUSTED_PASSES, cycles / (data.pass_cycles() + _PASS_OVERHEAD))


class ProximalNewton:
    """Works on every column of its data. Its model lasts from one penalty to the next."""

    def __init__(self, data: Data, point: Point, *, in_memory: bool, lasting: bool) -> None:
        """`point` holds the loss and its gradient, with no penalty."""
        self.data, self.point, self._loss = data, point, Objective(data, 0.0)
        self.separating: Floats | None = None
        self._model: MatrixModel | ColumnModel = (
            ColumnModel(cast("SelectableData", data))
            if in_memory and not prefers_matrix(data, lasting=lasting)
            else MatrixModel(data, lasting=lasting)
        )
        self._built_at: Floats | None = None
        self._built_for, self._corrections = 0.0, 0

    def _aim(
        self, penalty: Penalty, enough: float, anchor: Point | None = None
    ) -> tuple[Floats, float]:
        model, strength = self._model, penalty.l1 + penalty.l2
        if isinstance(model, ColumnModel) and model.passes > _passes_for_matrix(self.data):
            self._model, self._built_at = MatrixModel(self.data), None
        aged = (penalty.l1 or anchor) and self._built_for > _STALE_STRENGTH * strength
        if aged and self._built_at is not None:
            self._built_for = strength
            if largest_margin(self.data, self.point.parameters - self._built_at) > _MAX_MOVE:
                self._built_at = None
        if self._built_at is None:
            self._model.build(self.point, penalty)
            self._built_at, self._built_for, self._corrections = self.point.parameters, strength, 0
        target, gain = self._model.minimise(self.point, penalty, enough, anchor)
        if self._model.resolves(gain):
            return target, gain
        self._built_at = None
        return self._aim(penalty, enough, anchor)

    def _advance(self, penalty: Penalty, target: Floats, *, learns: bool = True) -> bool:
        """Go towards the target, if that lowers the objective."""
        old = self.point
        start, step = old.parameters, target - old.parameters

        def trial(length: float) -> tuple[Point, float, float]:
            # The target itself, since a sum would miss its bounds by rounding.
            point = self._loss.at(target if length == 1 else start + length * step)
            return point, *penalty.along(start, target, point)

        value, descent = penalty.along(start, target, old)
        found = search(trial, value, descent, extend=False) if descent > ROUNDING * value else None
        if found is None and (whole := trial(1.0))[1] <= value * (1 + 100 * ROUNDING):
            # Under rounding a step is taken on trust: a huge outlier lets go by no other sign.
            found = whole[0], 1.0
        if found is None:
            return False
        self.point, length = found
        if length < _SHORT_STEP:
            self._model.refine()
        if length < _SHORT_STEP or (learns and not self._model.learn(old, self.point)):
            self._built_at = None
        return True

    def _slopes_are_level(self, penalty: Penalty, allowed: float) -> bool:
        """The optimality conditions. An outlier's curvature can hide a slope from the model."""
        columns = self.data.features
        steepest = np.fmax.reduce(penalty.excess(self.point, columns.center) * columns.scale)
        return not steepest > math.sqrt(2 * SLOPE_ALLOWANCE * allowed * self._model.mass)

    def _is_optimal(
        self, penalty: Penalty, target: Floats, allowed: float, gain: float, careful: bool
    ) -> bool | None:
        """The verdict on a point whose gain is within bounds; None if it needs a new model."""
        level = self._slopes_are_level(penalty, allowed)
        if self.separating is not None or (level and not careful):
            return True
        assert self._built_at is not None
        fresh = self._built_at is self.point.parameters
        if (level or fresh) and largest_margin(self.data, target - self._built_at) <= _MAX_MOVE:
            return True
        if not fresh:
            return None
        # Steps that gain nothing and still move margins: those rows have saturated.
        self.separating = bounded_runaway(self.data, self.point, penalty)
        return self.separating is not None or (level and gain <= ROUNDING * self.point.value)

    def minimise(
        self,
        penalty: Penalty,
        tol: float,
        monitor: Monitor,
        stop_reason: StopReason | None,
        *,
        careful: bool,
        share: float = 0.0,
        anchor: Point | None = None,
    ) -> tuple[bool, StopReason | None]:
        """Returns whether it got within `tol`, and any other reason to stop, as `monitor` gave it.

        A `careful` fit checks that its model is current and that an optimum exists. With a `share`,
        it ends unchecked after a step that gains that share of its first. An `anchor` from
        `_kernels.trail` steers the first step, and has no say in when to stop.
        """
        value, idle, steps, floor, last_gain = penalty.objective(self.point), 0, 0, 0.0, math.inf
        if anchor and not stop_reason and isinstance(self._model, MatrixModel):
            target, gain = self._aim(penalty, 0.0, anchor)
            # The trail knows this direction already, so the model has nothing to learn from it.
            if tol * value < SAFETY * gain < math.inf and self._advance(
                penalty, target, learns=False
            ):
                value, last_gain = penalty.objective(self.point), gain
                stop_reason = monitor(Point(self.point.parameters, value, self.point.gradient))
        while True:
            allowed = max(tol, ROUNDING) * value
            target, gain = self._aim(penalty, allowed / SAFETY)
            if share and SAFETY * gain <= allowed:
                return False, stop_reason
            floor = floor or (share * gain if gain < math.inf else 0.0)
            if (careful or self.separating is not None) and value * self.data.n_rows < 0.5:
                # So small a loss may be on its way to zero, which no relative gain would show.
                if self.separating is None:
                    self.separating = bounded_runaway(self.data, self.point, penalty)
                if self.separating is not None:
                    return True, stop_reason
            # Where gains fall slowly, many more like this one are to come.
            if SAFETY * gain <= allowed * max(_LEAST_PACE, 1 - gain / last_gain):
                if (optimal := self._is_optimal(penalty, target, allowed, gain, careful)) is None:
                    self._built_at = None
                    continue
                if optimal:
                    if careful and not stop_reason:
                        stop_reason = self._polish(penalty, target, gain, monitor, tol)
                    return True, stop_reason
            if stop_reason is not None:
                return False, stop_reason

            fresh = self._built_at is self.point.parameters
            if not self._advance(penalty, target):
                if fresh:
                    return False, "stalled"
                self._built_at = None
                continue
            before, value = value, penalty.objective(self.point)
            stop_reason = monitor(Point(self.point.parameters, value, self.point.gradient))
            if share and gain <= floor:
                return False, stop_reason
            idle = (idle + 1) * (value >= before * (1 - ROUNDING))
            if idle > _MAX_IDLE:
                stop_reason = stop_reason or "stalled"
            # A new model is due once the steps that it would have saved have cost as much.
            self._corrections += gain > _GOOD_RATE * last_gain
            slow = steps > 2 and gain > _SLOW_RATE * last_gain
            steps, last_gain = steps + 1, gain or math.inf
            if self._corrections * (1 + 2 * slow) > self._model.cost and gain > 100 * allowed:
                if steps > self._model.cost and gain < _SETTLED * value:
                    self._model.refine()
                self._built_at = None

    def _polish(
        self, penalty: Penalty, target: Floats, gain: float, monitor: Monitor, tol: float
    ) -> StopReason | None:
        """On a small problem, go on from a converged point while steps still gain digits."""
        small = self.data.n_entries <= _POLISHED_ELEMENTS and isinstance(self._model, MatrixModel)
        while (small or tol < ROUNDING) and self.separating is None:
            if gain <= POLISHED * self.point.value or not self._advance(penalty, target):
                break
            value = penalty.objective(self.point)
            if stop_reason := monitor(Point(self.point.parameters, value, self.point.gradient)):
                return stop_reason
            before = gain
            target, gain = self._aim(penalty, 0.0)
            if gain > before / 4:
                break
        return None


def bounded_runaway(data: Data, point: Point, penalty: Penalty) -> Floats | None:
    """A separating direction in the columns with no penalty, on the sides with no bound."""
    free, (lower, upper) = penalty.loose_features(), penalty.bounds
    if data.n_outputs > 1:
        # All classes can move together, so one open side is as good as two.
        return separating_direction(data, point, free) if len(free) else None
    free = free[((lower < point.parameters) & (point.parameters < upper))[1 + free]]
    while len(free) and (direction := separating_direction(data, point, free)) is not None:
        barred = np.isfinite(np.where(direction > 0, upper, lower)) & (direction != 0)
        if not barred[1 + free].any():
            return direction
        free = free[~barred[1 + free]]
    return None
