"""The mean loss with its exact Hessian, in the standard units of `_data.information`."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._data.columns import out_of_range
from ..._data.information import Rows, Weigh, from_standard, gram_products, gram_sums, to_standard
from ..._data.protocol import Data
from ..._data.tally import intercept_sums
from ..._types import Array, Floats
from ..objective import Point
from .descent import descend
from .lockstep import SumParts
from .roots import find_root
from .whitening import Products, Whitening, null_of_constants, whiten

# The squared length, in standard errors, of a step that leaves the Hessian as it is. Newton's step
# from there is right to rounding. Any other needs the second, which cheap steps can afford too.
_POLISHED, _EXACT = 1e-15, 1e-20
# A pivot this large, in standard units, shows an outlier. Steps then go on until none changes by
# this share, which leaves its square.
_OUTLYING, _SETTLED, _MAX_SETTLING = 1e3, 1e-5, 30
# The null model's intercept is found to this many standard errors, and its loss to the square.
_NULL_TOLERANCE = 1e-5


@dataclass(slots=True)
class Expansion(Point):
    loss: float  # the value, less any penalty
    inverse: Whitening
    variance: float = math.inf  # the greatest of any row's margin, where that is known

    def solve(self, gradient: Floats) -> Floats:
        return self.inverse.solve(gradient)

    @property
    def has_outlier(self) -> bool:
        """Whether some column has far more curvature than its typical values could give it."""
        inverse = self.inverse
        return bool((inverse.root.diagonal()[~inverse.dropped] ** 2 < 1 / _OUTLYING).any())

    def agrees_with(self, other: "Expansion", share: float) -> bool:
        """Whether the two Hessians have the same pivots."""
        ours, theirs = self.inverse.root.diagonal(), other.inverse.root.diagonal()
        return bool((np.abs(ours - theirs) <= share * theirs).all())


class Likelihood:
    convex = True
    # Firth's log determinant where each probability is one half. Penalties from there are positive.
    greatest = 0.0

    def __init__(self, data: Data, in_memory: bool) -> None:
        self.data, self.in_memory = data, in_memory
        self.sum_parts: SumParts = data.sum_parts
        self.share = 1 / data.total_weight
        # Times a decrement, this gives squared standard errors, or more.
        self.count = max(data.total_weight, data.n_rows)
        self.polished, self.exact = _POLISHED / self.count, _EXACT / self.count
        self.dropped: Array = data.features.scale == 0
        self.dropped[0] = not data.fit_intercept
        self.null = null_of_constants(self.dropped)

    def restarts(self, variance: float = math.inf) -> tuple[float, ...]:
        """Multiples of a minimum with that `variance` to search from too; none if convex."""
        return ()

    def leave_out(self, inverse: Whitening) -> None:
        """From now on, drop the columns that it has dropped."""
        self.dropped, self.null = inverse.dropped, inverse.null

    def rows(self, values: Floats) -> Rows:
        return Rows(from_standard(self.data.features, values), self.share)

    def products(self, weigh: Weigh) -> Products:
        def products(vectors: Floats) -> Floats:
            sums = self.sum_parts(functools.partial(gram_products, weigh, vectors))
            return sums.reshape(vectors.shape)

        return products

    def gram(self, weigh: Weigh, rows: Rows | None = None) -> tuple[Floats, Floats]:
        """The loss and gradient of `rows`, if given, and the upper triangle of a Gram matrix."""
        size = self.data.features.width
        before = rows.loss_and_gradient if rows else None
        sums = self.sum_parts(functools.partial(gram_sums, weigh, before))
        upper = sums[-size * size :].reshape(size, size)
        if not (finite := np.isfinite(upper.diagonal())).all():
            raise out_of_range(int(finite.argmin()) - 1)
        return sums[: -size * size].copy(), upper

    def invert(self, upper: Floats, weigh: Weigh) -> Whitening:
        noise, n_threads = self.data.features.noise, self.data.n_threads
        return whiten(upper, self.dropped, noise, self.products(weigh), n_threads)

    def design(self) -> Whitening:
        """Of the Gram matrix under the rows' own weights."""
        weigh = self.rows(np.zeros(len(self.dropped))).weights
        return self.invert(self.gram(weigh)[1], weigh)

    def at(self, values: Floats) -> Expansion:
        """The value is inf where the Hessian has lost a column that it had at the start."""
        point = self.expand(values)
        if (point.inverse.dropped != self.dropped).any() or math.isnan(point.value):
            point.value = math.inf
        return point

    def expand(self, values: Floats) -> Expansion:
        rows = self.rows(values)
        sums, upper = self.gram(rows.curvatures, rows)
        self.data.count_passes(1)
        loss = float(sums[0])
        return Expansion(values, loss, sums[1:], loss, self.invert(upper, rows.curvatures))

    def slope_at(self, values: Floats) -> Point:
        """The loss and its gradient alone."""
        sums = self.sum_parts(self.rows(values).loss_and_gradient)
        return Point(values, math.inf if math.isnan(sums[0]) else float(sums[0]), sums[1:])

    def minimize(
        self, start: Floats, on_step: Callable[[Point], None]
    ) -> tuple[Expansion, Floats] | None:
        """`start` is as solvers hold it."""
        point = self.expand(start := to_standard(self.data.features, start))
        self.leave_out(point.inverse)
        if start[self.dropped].any():
            point = self.at(point.inverse.without_dropped(start))
        found = descend(self, point, Expansion.solve, self.polished, on_step, newton=True)
        return self._settled(*found) if found and found[0].has_outlier else found

    def _settled(self, point: Expansion, step: Floats) -> tuple[Expansion, Floats] | None:
        """Go on until the Hessian stays put. A step of no standard errors can move an outlier."""
        for _ in range(_MAX_SETTLING):
            before, point = point, self.at(point.parameters - step)
            if not point.value <= before.value * (1 + _SETTLED):
                break
            step = point.solve(point.gradient)
            if point.agrees_with(before, _SETTLED):
                return point, step
        return None

    def null_loss(self) -> float:
        """The least mean loss with no coefficients."""
        parameters, loss = self.data.null_model()
        if loss is not None:
            return loss
        losses = []

        def standard_slope(intercept: float) -> tuple[float, float]:
            sums = self.sum_parts(functools.partial(intercept_sums, intercept))
            loss, slope, curvature = (self.share * sums).tolist()
            losses.append(loss)
            if not self.data.fit_intercept or abs(slope) <= 1e-15 * loss / (1 + abs(intercept)):
                return 0.0, 0.0
            unit = math.sqrt(self.count / max(curvature, 1e-200))
            return slope * unit, curvature * unit

        find_root(standard_slope, float(parameters[0]), _NULL_TOLERANCE)
        return losses[-1]

    def null_value(self, null_loss: float) -> float:
        """The same for the value that `at` gives."""
        return null_loss
