"""A quadratic model of the loss that is never a matrix: coordinate descent on X's own columns."""

import math

import numpy as np

from .._data.protocol import SelectableData
from .._kernels.coordinates import add_moves, descend
from .._kernels.vectors import dot
from .._linalg import PRECISION, Cholesky, padded_widths
from .._types import Floats
from .objective import Point
from .penalty import Penalty

# Sweeps between extrapolations. Only the first of them asks the zeros whether they would move.
_SWEEPS = 6
_MAX_SWEEPS = 300
# A step is solved until what is left is this share of what it has gained.
_FORCING = 0.05
# In rows' worth of curvature, and typical margins: they bound steps where all rows have saturated.
_DAMPING, _TRUSTED_MOVE = 1e-14, 1e3
_GOLDEN = (math.sqrt(5) - 1) / 2


class ColumnModel:
    cost = 0.0

    def __init__(self, data: SelectableData) -> None:
        self._data = data
        self._columns, self._center = data.by_column()
        self.struggles = False
        # Neighbouring columns tend to be alike, and slow each other's descent.
        size = len(data.columns.scale)
        self._order = np.argsort(np.arange(size) * _GOLDEN % 1)

    def refine(self) -> None:
        pass

    def resolves(self) -> bool:
        return True

    def learn(self, old: Point, new: Point) -> bool:
        return False

    def build(self, point: Point, penalty: Penalty) -> None:
        data = self._data
        self._weights, self._chances = data.row_curvatures(point.parameters)
        self.mass = float(self._weights.sum()) / data.n_outputs
        scale = np.where(data.features.scale > 0, data.features.scale, 1.0)
        excess = penalty.excess(point, data.features.center) * scale
        damping = np.maximum(_DAMPING * self.mass, excess / _TRUSTED_MOVE) / scale / scale
        self._damping = np.tile(np.maximum(damping, 1e-300), data.n_outputs)

    def minimise(self, point: Point, penalty: Penalty, enough: float) -> tuple[Floats, float]:
        """Near the minimum of the model plus the penalty, and its gain over the point."""
        data, start = self._data, point.parameters
        by_class = point.gradient.reshape(data.n_outputs, -1)
        self._gradient = (by_class - self._center * by_class[:, :1]).ravel()
        self._start, values = start, start.copy()
        moves = self._moves(values)
        model = self._columns, self._weights, self._chances, penalty.terms, penalty.l1, penalty.l2
        local = start, self._gradient, self._damping
        gain, last, earlier, iterates = 0.0, 0.0, 0.0, np.empty((_SWEEPS, len(values)))
        for sweep in range(_MAX_SWEEPS):
            if sweep % _SWEEPS == 0:
                order = self._order
            elif sweep % _SWEEPS == 1:
                order = order[(values[order] != 0) | (order == 0)]
            more = descend(*model, order, *local, values, *moves)
            gain, iterates[sweep % _SWEEPS] = gain + more, values
            # Gains fall geometrically at best, so their ratio tells what is left.
            left = more * more / (last - more) if last > more else math.inf if more else 0.0
            # A slow descent hides behind a fast one, so a last step is held to more.
            if left <= (_FORCING * gain if gain > enough else _FORCING**3 * enough):
                break
            last = more
            if sweep % _SWEEPS == _SWEEPS - 1:
                values, moves, gain = self._accelerate(iterates, moves, penalty)
                if gain - earlier <= _FORCING * max(gain, _FORCING * enough):
                    break
                last, earlier = 0.0, gain
        else:
            self.struggles = True
        data.count_passes(1 + sweep)
        step = (values - start).reshape(data.n_outputs, -1)
        values[:: penalty.width] -= (step * self._center).sum(axis=1)
        return values, gain

    def _accelerate(
        self, iterates: Floats, moves: tuple[Floats, Floats], penalty: Penalty
    ) -> tuple[Floats, tuple[Floats, Floats], float]:
        """The better of the last iterate and a guess at their limit, with its moves and gain."""
        values, guess = iterates[-1].copy(), np.clip(_extrapolate(iterates), *penalty.bounds)
        if self._data.n_outputs > 1:
            guess, values = _level(guess, penalty), _level(values, penalty)
        guess_moves = self._moves(guess)
        gain, other = self._gain(values, moves, penalty), self._gain(guess, guess_moves, penalty)
        return (guess, guess_moves, other) if other > gain else (values, moves, gain)

    def _moves(self, values: Floats) -> tuple[Floats, Floats]:
        moves = np.zeros_like(self._weights), np.zeros(self._chances.shape[1])
        add_moves(self._columns, self._chances, values - self._start, *moves)
        return moves

    def _gain(self, values: Floats, moves: tuple[Floats, Floats], penalty: Penalty) -> float:
        step, middle = values - self._start, (values + self._start) / 2
        relative = (moves[0] - moves[1] if len(moves[1]) else moves[0]).ravel()
        bend = dot(self._weights.ravel() * relative, relative) + dot(self._damping * step, step)
        return penalty.along(self._start, values, Point(middle, 0.0, self._gradient))[1] - bend / 2


def _extrapolate(iterates: Floats) -> Floats:
    """Anderson's guess at their limit: the affine combination whose steps cancel best."""
    steps, count = np.diff(iterates, axis=0), len(iterates) - 1
    products = np.zeros((padded_widths(count, np.float64)[0],) * 2)
    products[:count, :count] = np.einsum("ip,jp->ij", steps, steps)
    shares = np.ones(count)
    Cholesky(products, np.zeros(count), PRECISION[np.float64], 1).solve(shares)
    # As a correction to the last, so that what has stopped at zero or a bound stays exactly there.
    guess = iterates[-1] + np.einsum("i,ip->p", shares / shares.sum(), iterates[1:] - iterates[-1])
    return np.where(np.isfinite(guess) & (guess * iterates[-1] > 0), guess, 0.0)


def _level(values: Floats, penalty: Penalty) -> Floats:
    """Shift each column's classes together to their least penalty; single steps would crawl there.

    The best shift is the median of the values and of each gap's stationary point (Li and Osher).
    """
    width = penalty.width
    by_class, (lower, upper) = values.reshape(-1, width), (each[:width] for each in penalty.bounds)
    classes, lassos, ridges = len(by_class), penalty.lassos[:width], penalty.ridges[:width]
    surplus = np.arange(-classes, classes + 1, 2)[:, None] * lassos / classes
    stationary = np.where(surplus == 0, 0.0, surplus / ridges) + by_class.mean(axis=0) * (
        ridges > 0
    )
    shift = np.sort(np.concatenate((by_class, stationary)), axis=0)[classes]
    shift = np.clip(shift, by_class.max(axis=0) - upper, by_class.min(axis=0) - lower)
    return np.clip(by_class - shift, lower, upper).ravel()
