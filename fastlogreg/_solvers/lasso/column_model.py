"""A quadratic model of the loss that is never a matrix.

Coordinate descent on X's own columns minimises it, with a momentum that makes up for correlation.
"""

from dataclasses import replace

import numpy as np

from ..._data.protocol import SelectableData
from ..._kernels.coordinates import MOMENTUM, NEAR, STATE_ROWS, STEPS, descend
from ..._types import Array, Floats
from ..objective import Point
from .penalty import Penalty

# A step is solved when its last third of sweeps gains a share of the whole within these limits: the
# less, the nearer the optimum. A slow descent hides behind a fast one, so a step that would end the
# fit is held to a share of what matters.
_FORCING, _LAST_FORCING = (0.02, 0.1), 1e-4
# Sweeps between two looks at the parameters that were passed over.
_ROUND, _MAX_SWEEPS = 10, 1000
# A step that gains under this share of the objective leaves the curvatures much as they were.
_SHORT_STEP = 0.02
# In rows' worth of curvature, and typical margins: they bound steps where all rows have saturated.
_DAMPING, _TRUSTED_MOVE = 1e-14, 1e3


class ColumnModel:
    cost = 0.0

    def __init__(self, data: SelectableData) -> None:
        self._data = data
        self._columns, self._center = data.by_column()
        self.passes = 0  # over the columns, for the last minimum
        self._state = np.zeros((STATE_ROWS, len(data.columns.scale)))
        self._moves = np.zeros((STEPS, data.n_outputs + (data.n_outputs > 1), data.n_rows))
        self._scale = np.where(data.features.scale > 0, data.features.scale, 1.0)
        self._random = np.random.default_rng(0).random

    def refine(self) -> None:
        pass

    def resolves(self, gain: float) -> bool:
        return True

    def learn(self, old: Point, new: Point) -> bool:
        return False

    def build(self, point: Point, penalty: Penalty) -> None:
        data, scale = self._data, self._scale
        weights, chances = data.row_curvatures(point.parameters)
        self._rows = weights, chances, weights
        if data.n_outputs > 1:
            self._rows = weights, chances, weights * (1 - chances)
            self._moves[1, -1] = np.einsum("ki,ki->i", self._moves[1, :-1], chances)
        self.mass = float(weights.sum()) / data.n_outputs
        excess = penalty.excess(point, data.features.center) * scale
        damping = np.maximum(_DAMPING * self.mass, excess / _TRUSTED_MOVE) / scale / scale
        _, start, gradient, dampings = self._state[:MOMENTUM].reshape(MOMENTUM, -1, penalty.width)
        start[:], dampings[:] = point.parameters.reshape(start.shape), np.maximum(damping, 1e-300)
        by_class = point.gradient.reshape(gradient.shape)
        np.subtract(by_class, self._center * by_class[:, :1], out=gradient)

    def minimise(
        self, point: Point, penalty: Penalty, enough: float, anchor: Point | None
    ) -> tuple[Floats, float]:
        """Near the minimum of the model plus the penalty, and its gain over the point.

        It takes no `anchor`, since it is exact at each point and only roughly minimised.
        """
        state, (values, start, gradient, _) = self._state, self._state[:MOMENTUM]
        values[:], state[MOMENTUM + 1 :] = start, 0.0
        model = self._columns, *self._rows, penalty.terms, penalty.l1, penalty.l2
        near, gains, solved = np.abs(gradient) >= NEAR * penalty.lassos, [0.0], False
        moves = self._moves.reshape(-1, self._data.n_rows)
        while not solved and len(gains) <= _MAX_SWEEPS:
            order = np.flatnonzero(near | (values != 0) | (state[MOMENTUM] != 0))
            for _ in range(_ROUND):
                # Dense columns tend to be alike, and slow a descent in any fixed order. Sparse ones
                # are too short to be read out of turn.
                order = order if self._data.sparse else self._shuffled(order)
                kept, gain = descend(*model, order, state, moves)
                order = order[:kept]
                gains.append(gains[-1] + gain)
                if solved := _is_solved(gains, point.value, enough):
                    break
            if self._data.n_outputs > 1:
                gains[-1] += _level(values, penalty)
        self.passes = len(gains) - 1
        self._data.count_passes(self.passes)
        step = values - start
        # What was slow to settle will be so again, so the next descent starts out along this step.
        # Saturated rows' moves are mere rounding, which a long step could bring to life.
        short = gains[-1] <= _SHORT_STEP * point.value
        state[MOMENTUM], self._moves[1] = (step, self._moves[0]) if short else (0.0, 0.0)
        target, self._moves[0] = values.copy(), 0.0
        target[:: penalty.width] -= np.einsum("kj,j", step.reshape(-1, penalty.width), self._center)
        return target, gains[-1]

    def _shuffled(self, order: Array) -> Array:
        """Within each class, behind its intercept."""
        output, column = np.divmod(order, len(self._center))
        return order[np.argsort(output + self._random(len(order)) * (column > 0))]


def _is_solved(gains: list[float], value: float, enough: float) -> bool:
    """From the gain so far after each sweep."""
    gain, recent = gains[-1], gains[-1] - gains[(len(gains) - 1) * 2 // 3]
    if gain <= enough:
        return not recent > max(_LAST_FORCING * enough, _FORCING[0] * gain)
    return not recent > gain * min(max((gain / value) ** 0.5, _FORCING[0]), _FORCING[1])


def _level(values: Floats, penalty: Penalty) -> float:
    """Shift each column's classes together to their least penalty; single steps would crawl there.

    The best shift is the median of the values and of each gap's stationary point (Li and Osher).
    Returns the gain.
    """
    whole = values.reshape(-1, penalty.width)
    # Under a lasso alone, a column stays where it is while half its classes are zero.
    classes, least = len(whole), 0 if penalty.l2 else len(whole) // 2
    if not len(used := np.flatnonzero(np.count_nonzero(whole, axis=0) > least)):
        return 0.0
    part = replace(penalty, terms=penalty.terms[:, used])
    old, (lower, upper), lassos, ridges = whole[:, used], part.bounds, part.lassos, part.ridges
    surplus = np.arange(-classes, classes + 1, 2)[:, None] * lassos / classes
    stationary = np.where(surplus == 0, 0.0, surplus / ridges) + old.mean(axis=0) * (ridges > 0)
    shift = np.sort(np.concatenate((old, stationary)), axis=0)[classes]
    shift = np.clip(shift, old.max(axis=0) - upper, old.min(axis=0) - lower)
    new = whole[:, used] = np.clip(old - shift, lower, upper)
    return float(
        (lassos * (np.abs(old) - np.abs(new)) + ridges * (old - new) * (old + new) / 2).sum()
    )
