"""What stands in for each class's block of the Hessian, where the whole is not factored."""

import math
from functools import cached_property, partial

import numpy as np

from ..._data.fields import Fields, find_fields
from ..._linalg import gram_row_cycles
from ..._types import Floats
from ..objective import Objective, Point
from .blocks import BlockMaker, Diagonal, Sketch, Square
from .costs import DEAR, SINGLE_WIDTH, factor_cycles, step_cycles
from .matrix_free import MatrixFree

# A preconditioner holds at most this many elements, or one for each so many of X.
_SPARE_ELEMENTS, _SHARE_OF_X = 2**22, 12
# A sketch of m rows costs m² / 10n passes to build and 2m / n to apply. Classes share a pass and
# have a sketch each, which makes theirs dearer.
_SKETCH_SQUARE, _CLASS_SKETCH_SQUARE, _LEAST_SKETCH = 40, 12, 8
# A sketch that is far smaller than this many rows is condensed from them, to at most this rank.
_CONDENSED_ROWS, _CONDENSED_RANK = 480, 96
# Sparser rows show their own rare entries, and nothing that the others share.
_SKETCH_DENSITY = 0.08
# The classes' own factors take as many rows as cost this many passes, within these limits.
_SQUARE_PASSES, _SQUARE_ROWS_PER_COLUMN = 3, (4, 40)
# Any new blocks take a few sweeps, and the secants are lost.
_LEAST_COST = 12
# A Hessian is round if, in its diagonal's units, the rest of a usual row's squares sum to no more.
_ROUND = 1.0
# It has no rare column, so this many rows show its diagonal.
_ROUND_SAMPLE = 2000
# Fields are sought in this many rows, times the loss over a usual column's ridge.
_FIELD_ROWS, _PROBED_COLUMNS = 0.4, 1000


class BlockPlan:
    def __init__(self, objective: Objective) -> None:
        self._objective, self._data = objective, objective.data
        self._fields: Fields | None = None

    def first(self, point: Point) -> MatrixFree:
        """It is rough, since it serves only until the fit nears its optimum."""
        self._fields = self._find_fields(point)
        sample = self._data.sample(_ROUND_SAMPLE) if self.is_round else None
        return MatrixFree(self._objective, point.parameters, partial(self._choose, True), sample)

    def at(self, parameters: Floats) -> MatrixFree:
        return MatrixFree(self._objective, parameters, partial(self._choose, False))

    def _choose(self, rough: bool, count: int) -> BlockMaker:
        if n_rows := self._squares(rough, count)[0]:
            return partial(Square, n_rows=n_rows, single=self._data.n_features >= SINGLE_WIDTH)
        sketch = None if self.is_round else self._sketch(rough)
        return partial(Diagonal, fields=self._fields, sketch=sketch)

    @cached_property
    def cost(self) -> float:
        """The passes that new blocks would cost."""
        return _LEAST_COST + self._squares(False, self._data.n_outputs)[1]

    @cached_property
    def is_round(self) -> bool:
        """Whether the probed rows show a Hessian that is nearly its own diagonal."""
        features, centred = self._data.features, self._data.fit_intercept
        if features.probe is None:
            return False
        varying = np.flatnonzero(features.scale[1:])
        scale, values = features.scale[1:][varying], features.probe[:, varying]
        values = (values - values.mean(axis=0) * centred) * scale
        variance = np.mean(values * values, axis=0)
        if not (variance > 0).all():
            return False  # a rare column, of which the probe says nothing
        curvature = (1 - 1 / (classes := max(2, self._data.n_outputs))) / classes  # at even odds
        diagonal = variance + self._objective.ridges[1 + varying] * scale * scale / curvature
        values /= np.sqrt(len(values) * diagonal)
        # The rows' products have the same sum of squares as the columns'.
        shares, products = variance / diagonal, np.einsum("ij,kj->ik", values, values)
        own = np.sum(shares * shares)
        by_chance = (shares.sum() ** 2 - own) / (len(values) - centred)
        return bool(np.sum(products * products) - own - by_chance <= _ROUND * len(shares))

    def _squares(self, rough: bool, count: int) -> tuple[int, float]:
        """The rows for each of `count` classes' own factors, and the passes that they cost.

        Both are zero where such factors are of no use, or too dear.
        """
        data, width = self._data, self._data.features.width
        if data.n_outputs == 1 or data.sparse or not self._objective.penalised:
            return 0, 0.0
        fewest, most = (min(data.n_rows, each * width) for each in _SQUARE_ROWS_PER_COLUMN)
        passes = count / step_cycles(data)
        row = passes * gram_row_cycles(width, data.n_features >= SINGLE_WIDTH)
        n_rows = max(fewest, min(most, int(_SQUARE_PASSES / row)))
        cost = n_rows * row + passes * factor_cycles(width)
        large = count * width**2 > max(_SPARE_ELEMENTS, data.n_entries / _SHARE_OF_X)
        if large or width > data.n_rows / 2 or cost > (DEAR / 2 if rough else DEAR):
            return 0, 0.0
        return n_rows, cost

    def _sketch(self, rough: bool) -> Sketch | None:
        data = self._data
        # As many full rows as hold X's entries, which for a dense X is its rows.
        rows = data.n_entries // max(1, data.n_features)
        square = _SKETCH_SQUARE if data.n_outputs == 1 else _CLASS_SKETCH_SQUARE
        rank = min(math.isqrt(square * rows), rows // _SHARE_OF_X, data.n_features // 2)
        if rank < _LEAST_SKETCH or rows < _SKETCH_DENSITY * data.n_rows:
            return None
        sampled = min(_CONDENSED_ROWS, rows, _SPARE_ELEMENTS // data.n_features)
        if rough or 2 * sampled < 5 * rank:
            return Sketch(rank, None)
        return Sketch(sampled, min(rank, _CONDENSED_RANK))

    def _find_fields(self, point: Point) -> Fields | None:
        """A level matters once its rows outweigh its ridge, so a weak ridge takes more rows."""
        data = self._data
        if not data.sparse:
            return None
        varying = np.flatnonzero(data.features.scale > 0)[1:]
        some = varying[:: 1 + len(varying) // _PROBED_COLUMNS]
        ridges = np.sort(self._objective.ridges[some] * data.features.scale[some] ** 2)
        if not len(ridges) or not (usual := ridges[len(ridges) // 2]) > 0:
            return None
        return find_fields(data, int(min(data.n_rows, _FIELD_ROWS * point.value / usual)))
