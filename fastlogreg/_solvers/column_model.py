"""A quadratic model of the loss that is never a matrix.

Coordinate descent on X's own columns finds the non-zero parameters. Where it slows down, conjugate
gradients move them together.
"""

import functools
import math

import numpy as np

from .._data.protocol import SelectableData
from .._kernels.coordinates import add_moves, descend
from .._kernels.thinning import GOLDEN
from .._kernels.vectors import dot
from .._types import Floats
from .conjugate_gradients import Operator, conjugate_gradients
from .objective import Point
from .penalty import Penalty

Moves = tuple[Floats, Floats]

# Descent goes on for this many sweeps while each gains under this share of the last one's.
_SWEEPS, _SLOW = 12, 0.7
# A step is solved when this share of its gain is left. A slow descent hides behind a fast one, so
# a step that would end the fit is held to a smaller share of what matters.
_FORCING, _LAST_FORCING = 0.05, 1e-4
# Conjugate gradients know no kinks, so their runs grow only while their steps succeed whole.
_PRODUCTS, _LENGTHS = (10, 160), (1.0, 0.5, 0.2, 0.05)
_MAX_PASSES = 1000
# In rows' worth of curvature, and typical margins: they bound steps where all rows have saturated.
_DAMPING, _TRUSTED_MOVE = 1e-14, 1e3


class ColumnModel:
    cost = 0.0

    def __init__(self, data: SelectableData) -> None:
        self._data = data
        self._columns, self._center = data.by_column()
        self.passes = 0  # over the columns, for the last minimum
        # Dense neighbours tend to be alike, and slow each other's descent. Sparse columns are too
        # short to be read out of turn.
        places = np.arange(len(data.columns.scale))
        self._order = places if data.sparse else np.argsort(places * GOLDEN % 1)

    def refine(self) -> None:
        pass

    def resolves(self, gain: float) -> bool:
        return True

    def learn(self, old: Point, new: Point) -> bool:
        return False

    def build(self, point: Point, penalty: Penalty) -> None:
        data, self._start = self._data, point.parameters
        self._weights, self._chances = data.row_curvatures(point.parameters)
        self.mass = float(self._weights.sum()) / data.n_outputs
        scale = np.where(data.features.scale > 0, data.features.scale, 1.0)
        excess = penalty.excess(point, data.features.center) * scale
        damping = np.maximum(_DAMPING * self.mass, excess / _TRUSTED_MOVE) / scale / scale
        self._damping = np.tile(np.maximum(damping, 1e-300), data.n_outputs)
        self._gradient = _centred(point.gradient, self._center)
        vars(self).pop("_operators", None)

    def minimise(self, point: Point, penalty: Penalty, enough: float) -> tuple[Floats, float]:
        """Near the minimum of the model plus the penalty, and its gain over the point."""
        values, gain, products, self.passes = self._start.copy(), 0.0, _PRODUCTS[0], 0
        moves = np.zeros_like(self._weights), np.zeros(self._chances.shape[1])
        while self.passes < _MAX_PASSES:
            before = gain
            gain, solved = self._descend(values, moves, penalty, gain, enough)
            if solved and (before == 0 or gain <= enough):
                break
            if self._data.n_outputs > 1:
                values = _level(values, penalty)
            gain, step = (
                self._gain(values, moves, penalty),
                self._face_step(values, penalty, products),
            )
            for length in _LENGTHS:
                guess = np.clip(values + length * step, *penalty.bounds)
                guess[(guess * values <= 0) & (penalty.lassos > 0)] = 0.0
                guess_moves = np.zeros_like(moves[0]), np.zeros_like(moves[1])
                add_moves(self._columns, self._chances, guess - self._start, *guess_moves)
                if (other := self._gain(guess, guess_moves, penalty)) > gain:
                    values, moves, gain = guess, guess_moves, other
                    break
            products = int(np.clip(products * (2 if length == 1 else 0.5), *_PRODUCTS))
            if gain - before <= _FORCING * max(gain, _FORCING * enough):
                break
        step = (values - self._start).reshape(-1, penalty.width)
        values[:: penalty.width] -= (step * self._center).sum(axis=1)
        return values, gain

    def _descend(
        self, values: Floats, moves: Moves, penalty: Penalty, gain: float, enough: float
    ) -> tuple[float, bool]:
        """Returns the gain so far, and whether that seems to be all."""
        model = self._columns, self._weights, self._chances, penalty.terms, penalty.l1, penalty.l2
        order, last = self._order, 0.0
        for sweep in range(_SWEEPS):
            more = descend(
                *model, order, self._start, self._gradient, self._damping, values, *moves
            )
            self._data.count_passes(1)
            gain, self.passes = gain + more, self.passes + 1
            # Gains fall geometrically at best, so their ratio tells the least that is left.
            left = more * more / (last - more) if last > more else math.inf if more else 0.0
            if left <= (_FORCING * gain if gain > enough else _LAST_FORCING * enough):
                return gain, True
            if sweep > 1 and more > _SLOW * last:
                break
            order, last = order[(values[order] != 0) | (order == 0)], more
        return gain, False

    @functools.cached_property
    def _operators(self) -> tuple[Operator, Floats, Floats]:
        """The model's product with a vector, and the means and diagonal that precondition it."""
        curvature = self._data.curvature(self._start)
        moments = [each.curvature_moments(at) for each, at in self._data.marginals(self._start)]

        def product(vector: Floats) -> Floats:
            self.passes += 1
            image = curvature.product(_uncentred(vector, self._center))
            return _centred(image, self._center) + self._damping * vector

        diagonal = np.concatenate([each.mass * each.variance for each in moments]) + self._damping
        return product, np.array([each.mean for each in moments]) - self._center, diagonal

    def _face_step(self, values: Floats, penalty: Penalty, most: int) -> Floats:
        """Towards the minimum in the parameters that are neither at a bound nor held at zero."""
        (lower, upper), lassos, ridges = penalty.bounds, penalty.lassos, penalty.ridges
        face = (lower < values) & (values < upper) & ((values != 0) | (lassos == 0))
        product, means, diagonal = self._operators
        slopes = self._gradient + product(values - self._start) + ridges * values
        target, inverse = -(slopes + lassos * np.sign(values)) * face, face / (diagonal + ridges)
        gains = []
        for step, _ in conjugate_gradients(
            lambda vector: (product(vector) + ridges * vector) * face,
            lambda vector: _uncentred(_centred(vector, means) * inverse, means),
            target,
        ):
            gains.append(gain := dot(target, step))
            if len(gains) > most or gain - gains[(len(gains) - 1) * 2 // 3] < _FORCING * gain:
                break
        return step

    def _gain(self, values: Floats, moves: Moves, penalty: Penalty) -> float:
        step, middle = values - self._start, (values + self._start) / 2
        relative = (moves[0] - moves[1] if len(moves[1]) else moves[0]).ravel()
        bend = dot(self._weights.ravel() * relative, relative) + dot(self._damping * step, step)
        return penalty.along(self._start, values, Point(middle, 0.0, self._gradient))[1] - bend / 2


def _centred(gradient: Floats, center: Floats) -> Floats:
    by_class = gradient.reshape(-1, center.shape[-1])
    return (by_class - center * by_class[:, :1]).ravel()


def _uncentred(step: Floats, center: Floats) -> Floats:
    by_class = step.reshape(-1, center.shape[-1]).copy()
    by_class[:, 0] -= (by_class * center).sum(axis=1)
    return by_class.ravel()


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
