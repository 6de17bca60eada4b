"""Firth's penalised likelihood: the loss, less half the log determinant of its Hessian."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..._data.information import leverage_pull, to_standard
from ..._data.protocol import Data
from ..._kernels.vectors import dot
from ..._types import Floats
from ..objective import Objective, Point, prior_ridges
from ..smooth.plan import Plan
from ..smooth.quasi_newton import QuasiNewton, approach
from .descent import NotConvergedError, descend, is_lower
from .likelihood import Expansion, Likelihood
from .small_likelihood import FOR_SEARCHES, small_likelihood

# The last squared step, in standard errors, of a fit whose value alone counts.
_LEVEL = 1e-12
# The start's ridge, in rows' worth of curvature for a typical deviation, is about as strong as the
# penalty. The start is solved to this share of one row's loss.
_PRIOR, _START_GAP, _MAX_START_STEPS = 0.25, 0.1, 30
# Rows of high leverage can give the penalised loss several minima, which differ most in how sure
# they are. A problem whose Hessian takes so few products is solved from multiples of its start too.
_RESTARTED_PRODUCTS, _RESTARTS = 200_000, (0.0, 3.0, 5.0, 10.0)
# Another start is near the minimum under this share of the penalty, which ranks the rows otherwise.
_WEAKENED, _NEAR = 0.3, 1e-2
# While no margin's variance is over 2, the loss with the penalty's tangent in the curvatures is a
# convex bound from below, which proves a minimum global. Of 39,000 seeded minima of 1 to 6 columns,
# 1,150 were local, and all of those had a variance over 5.
_SURE_VARIANCE = 4.0


def _ridge_start(data: Data, init: Floats | None) -> Floats:
    """Parameters near the optimum, separated or not, from passes that need no leverages."""
    count = min(data.total_weight, data.n_rows)
    objective = Objective(data, prior_ridges(data, _PRIOR / count))
    start = objective.at(data.null_model()[0] if init is None else init)
    solver = QuasiNewton(Plan(objective), objective.at_null_or_better(start))
    approach(solver, _START_GAP / count, _MAX_START_STEPS)
    return solver.point.parameters


class Firth(Likelihood):
    convex = False

    def restarts(self, variance: float = math.inf) -> tuple[float, ...]:
        cheap = self.data.n_rows * len(self.dropped) ** 2 <= _RESTARTED_PRODUCTS
        return _RESTARTS if cheap and variance > _SURE_VARIANCE else ()

    def at(self, values: Floats) -> Expansion:
        point = super().at(values)
        if point.value < math.inf:
            pull = functools.partial(leverage_pull, self.rows(values), point.inverse.root)
            point.gradient += self.share * self.sum_parts(pull)
            point.value += self.share * (self.greatest - point.inverse.log_determinant) / 2
            self.data.count_passes(1)
        return point

    def minimize(
        self, start: Floats | None, on_step: Callable[[Point], None]
    ) -> tuple[Expansion, Floats] | None:
        small = small_likelihood(self, FOR_SEARCHES)
        if not (design := small and small.design()):
            self.leave_out(design := self.design())
            small = small_likelihood(self, FOR_SEARCHES)
        self.greatest = design.log_determinant - math.log(4) * np.count_nonzero(~design.dropped)
        data, enough = self.data, self.exact

        def standard(parameters: Floats) -> Floats:
            return design.without_dropped(to_standard(data.features, parameters))

        best = None
        if small:
            first = standard(data.null_model()[0] if start is None else start)
            best = small.descend(first, enough, on_step)
        if not best:
            on_step(point := self.at(standard(_ridge_start(data, start))))
            best, small = descend(self, point, Expansion.solve, enough, on_step), None
        center = best[0] if best else point
        others = [factor * center.parameters for factor in self.restarts(center.variance)]
        if small and others:
            weak = small.descend(0 * center.parameters, _NEAR * self.share, penalty=_WEAKENED)
            others += [weak[0].parameters] if weak else []
        for other in others:
            if small:
                found = small.descend(other, enough)
            else:
                found = descend(self, self.at(other), Expansion.solve, enough)
            if found and is_lower(found, best):
                on_step((best := found)[0])
        return best

    def null_value(self, null_loss: float) -> float:
        """The least penalised loss with no coefficients. The penalty stays that of all columns."""
        start, loss = self.data.null_model()
        if loss is not None and self.data.fit_intercept:
            # Without offsets, the penalty is half a row of each class for each estimate.
            added = self.share * int((~self.dropped).sum()) / 2
            masses = 1 / (1 + np.exp(start[0] * np.array([1, -1]))) + added
            return float(-(masses * np.log(masses / masses.sum())).sum()) - added * math.log(4)

        def along_intercept(point: Expansion, gradient: Floats) -> Floats:
            step = np.zeros_like(gradient)
            step[0] = gradient[0] * point.inverse.root[0, 0] ** 2
            return step

        surface = small_likelihood(self, FOR_SEARCHES) or self
        if not (found := descend(surface, surface.at(start), along_intercept, _LEVEL / self.count)):
            raise NotConvergedError("Firth's fit of the null model has not converged.")
        return found[0].value - dot(found[0].gradient, found[1]) / 2
