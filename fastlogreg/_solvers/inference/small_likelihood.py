"""A likelihood on a copy of few rows, whose searches cost less than the Python around one pass."""

import copy
import math
from collections.abc import Callable
from typing import cast

import numpy as np

from ..._data.information import is_mostly_zeros
from ..._data.protocol import SelectableData
from ..._kernels.likelihood import GRADIENT, MEMORY, SPARE, STEP, TILE, VECTORS, descend
from ..._linalg import aligned
from ..._types import Floats
from ..objective import NO_GRADIENT, Point
from .likelihood import Expansion, Likelihood
from .whitening import Whitening, least_shares

# The most multiply-adds in a step, where the general solver would take few Hessians, and many.
FOR_NEWTON, FOR_SEARCHES = 2**22, 2**25
# The pointwise maths of a row costs about as much as this many more columns.
_ROW_COLUMNS = 8
_MAX_ITERATES = 50
# Where a margin's variance is greater, a step of no standard errors can still move that row far.
# Such a row is an outlier, or on its way to separation. Firth's penalty would pull it back.
_MOST_VARIANCE = 1e5
# With no offsets and four times the weights, the curvatures at zero are the weights.
_LEVEL = np.array([[1.0], [4.0], [0.0]])


def step_cost(likelihood: Likelihood) -> int:
    return likelihood.data.n_rows * (len(likelihood.dropped) + _ROW_COLUMNS) ** 2


class SmallLikelihood:
    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood, data = likelihood, cast("SelectableData", likelihood.data)
        (X, labels, weights, offsets), dropped = data.arrays(), likelihood.dropped
        size, count, features = len(dropped), len(X), data.features
        padded = aligned(np.zeros, size + 3, -(-count // TILE) * TILE)
        self._columns, self._given = padded[:size], padded[size:]
        columns, given = self._columns[:, :count], self._given[:, :count]
        columns[0] = 1.0
        np.subtract(X.T, features.center[1:, None], out=columns[1:])
        columns *= (features.scale * ~dropped)[:, None]
        given[0], given[1], given[2] = labels, likelihood.share, offsets if len(offsets) else 0.0
        if len(weights):
            given[1] *= weights
            columns *= weights > 0
        self._floors = np.maximum(*least_shares(features.noise)) * ~dropped

    def at(self, values: Floats) -> Expansion:
        found = self.descend(values, math.inf)
        return found[0] if found else self._likelihood.at(values)

    def design(self) -> Whitening | None:
        """As `Likelihood.design`, unless columns are collinear, or nearly."""
        level = copy.copy(self)
        level._given = self._given * _LEVEL
        found = level.descend(np.zeros(len(self._floors)), math.inf)
        return found[0].inverse if found else None

    def descend(
        self,
        start: Floats,
        enough: float,
        on_step: Callable[[Point], None] | None = None,
        normal: Floats | None = None,
        target: float = 0.0,
        penalty: float = 1.0,
    ) -> tuple[Expansion, Floats] | None:
        """As `descent.descend`, or None, with `on_step` untold, if the problem needs more care.

        `normal` and `target` are the kernel's, and `penalty` is a factor on Firth's.
        """
        likelihood, size = self._likelihood, len(start)
        path, inverse = np.zeros((_MAX_ITERATES + 1, size + 1)), np.empty((size, size))
        vectors, path[0, :size] = np.zeros((VECTORS, size + max(SPARE, MEMORY))), start
        count, loss, largest = descend(
            self._columns,
            self._given,
            self._floors,
            0.0 if likelihood.convex else penalty * likelihood.share,
            likelihood.greatest,
            np.zeros(size) if normal is None else normal,
            target,
            enough,
            np.empty((4, self._given.shape[1])),
            np.empty((size, size + SPARE)),
            inverse,
            vectors,
            path,
        )
        if not count or (likelihood.convex and largest > _MOST_VARIANCE * likelihood.count):
            return None
        if on_step:
            likelihood.data.count_passes(count if likelihood.convex else 2 * count)
            for at, value in enumerate(path[:count, size].tolist()):
                on_step(Point(path[at, :size], value, NO_GRADIENT))
        root = Whitening(inverse.T, likelihood.dropped, np.zeros(size, bool), likelihood.null)
        last, gradient, step = path[count - 1], vectors[GRADIENT, :size], vectors[STEP, :size]
        variance = largest * likelihood.share
        return Expansion(last[:size], last.item(size), gradient, loss, root, variance), step


def small_likelihood(likelihood: Likelihood, most_cost: int) -> SmallLikelihood | None:
    if is_mostly_zeros(likelihood.data):
        most_cost = min(most_cost, FOR_NEWTON)
    small = likelihood.in_memory and step_cost(likelihood) <= most_cost
    return SmallLikelihood(likelihood) if small else None
