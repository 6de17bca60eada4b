"""The penalty and the bounds of every parameter, in the units of the mean loss."""

from dataclasses import dataclass, replace

import numpy as np

from ..._data.protocol import Columns, Data, places_of
from ..._kernels.penalty import LASSO, LOWER, RIDGE, STIFFEST, UPPER, along_segment, excess_slopes
from ..._types import Array, Floats
from ..objective import Point


@dataclass(slots=True)
class Penalty:
    l1: float
    l2: float
    terms: Floats  # as in `_kernels.penalty`
    width: int  # the parameters of one class
    is_bounded: bool

    @classmethod
    def of(
        cls, data: Data, factors: tuple[Floats, Floats], bounds: tuple[Floats, Floats] | None
    ) -> "Penalty":
        """At unit strengths, from each feature's lasso and ridge factors, and its bounds."""
        terms = np.zeros((4, data.features.width))
        for row, values in enumerate((*factors, *(bounds or (-np.inf, np.inf)))):
            terms[row, 1:] = values
        if data.fit_intercept:
            terms[LOWER, 0], terms[UPPER, 0] = -np.inf, np.inf
        # A constant column changes nothing that the intercept cannot.
        if len(constant := np.flatnonzero(data.features.scale == 0)):
            terms[LOWER:, constant] = np.clip(0.0, terms[LOWER, constant], terms[UPPER, constant])
        bounded = bounds is not None and bool(np.isfinite(bounds).any())
        return cls(1.0, 1.0, np.tile(terms, data.n_outputs), data.features.width, bounded)

    def at(self, l1: float, l2: float) -> "Penalty":
        return Penalty(
            min(l1, STIFFEST), min(l2, STIFFEST), self.terms, self.width, self.is_bounded
        )

    def select(self, features: Array) -> "Penalty":
        places = places_of(features, self.width, self.terms.shape[1] // self.width)
        return replace(self, terms=self.terms.take(places, 1), width=1 + len(features))

    @property
    def lassos(self) -> Floats:
        return np.minimum(self.l1 * self.terms[LASSO], STIFFEST)

    @property
    def ridges(self) -> Floats:
        return np.minimum(self.l2 * self.terms[RIDGE], STIFFEST)

    @property
    def bounds(self) -> tuple[Floats, Floats]:
        return self.terms[LOWER], self.terms[UPPER]

    @property
    def penalised(self) -> Array:
        return self.l1 * self.terms[LASSO] + self.l2 * self.terms[RIDGE] > 0

    @property
    def unbounded(self) -> Array:
        return np.isinf(self.terms[LOWER]) & np.isinf(self.terms[UPPER])

    @property
    def is_smooth(self) -> bool:
        return not (self.is_bounded or (self.l1 and self.terms[LASSO].any()))

    def loose_features(self) -> Array:
        """Those whose coefficients nothing keeps from growing for ever."""
        loose = ~self.penalised & np.isinf(self.terms[LOWER:]).any(axis=0)
        return np.flatnonzero(loose[1 : self.width])

    def pinned(self) -> "Penalty":
        """The limit of great strengths: each penalised coefficient is as near zero as allowed."""
        terms, held = self.terms.copy(), self.penalised
        terms[LOWER:, held] = np.clip(0.0, *self.bounds)[held]
        return replace(self, terms=terms, is_bounded=True)

    def feasible(self, parameters: Floats, columns: Columns) -> Floats:
        """The nearest parameters within the bounds, with the same margin at the centre."""
        inside = np.clip(parameters, *self.bounds)
        columns.uncenter(inside, parameters)
        return inside

    def along(self, start: Floats, target: Floats, point: Point) -> tuple[float, float]:
        """The objective at a point of the loss, and its rate of fall from start to target."""
        penalty, descent = along_segment(
            self.terms, self.l1, self.l2, start, target, point.parameters, point.gradient
        )
        return point.value + penalty, descent

    def objective(self, point: Point) -> float:
        return self.along(point.parameters, point.parameters, point)[0]

    def excess(self, point: Point, center: Floats) -> Floats:
        """By how much the intercept and each column miss the optimality conditions."""
        out = np.empty(self.width)
        excess_slopes(self.terms, self.l1, self.l2, point.parameters, point.gradient, center, out)
        return out
