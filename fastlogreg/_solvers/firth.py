"""Firth's penalised likelihood: the loss, less half the log determinant of its Hessian."""

import functools
import math
from collections.abc import Callable

import numpy as np

from .._data.information import leverage_pull
from .._data.protocol import Data
from .._kernels.vectors import dot
from .._types import Floats
from .descent import NotConvergedError, descend, is_lower
from .likelihood import Expansion, Likelihood
from .objective import Objective, Point
from .plan import Plan
from .quasi_newton import QuasiNewton, approach

# Squared steps in standard errors: for the estimates, and for a fit whose value alone counts.
_POLISHED, _LEVEL = 1e-20, 1e-12
# The start's ridge, in rows' worth of curvature for a typical deviation, is about as strong as the
# penalty. The start is solved to this share of one row's loss.
_PRIOR, _START_GAP, _MAX_START_STEPS = 0.25, 0.1, 30
# Rows of high leverage can give the penalised loss several minima, which differ most in how sure
# they are. A problem whose Hessian takes so few products is solved from multiples of its start too.
_RESTARTED_PRODUCTS, _RESTARTS = 200_000, (0.0, 0.5, 3.0)


def ridge_start(data: Data, init: Floats | None) -> Floats:
    """Parameters near the optimum, separated or not, from passes that need no leverages."""
    scale, count = data.features.scale, min(data.total_weight, data.n_rows)
    objective = Objective(data, _PRIOR / count / np.where(scale > 0, scale, 1.0) ** 2)
    start = objective.at(data.null_model()[0] if init is None else init)
    solver = QuasiNewton(Plan(objective), objective.at_null_or_better(start))
    approach(solver, _START_GAP / count, _MAX_START_STEPS)
    return solver.point.parameters


class Firth(Likelihood):
    convex = False
    # The log determinant where each probability is one half. Penalties from there are positive.
    _greatest = 0.0

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        if data.n_rows * data.features.width**2 <= _RESTARTED_PRODUCTS:
            self.restarts = _RESTARTS

    def at(self, values: Floats) -> Expansion:
        point = super().at(values)
        if point.value < math.inf:
            pull = functools.partial(leverage_pull, self.rows(values), point.inverse.root)
            point.gradient += self.share * self.sum_parts(pull)
            point.value += self.share * (self._greatest - point.inverse.log_determinant) / 2
            self.data.count_passes(1)
        return point

    def minimize(
        self, start: Floats, on_step: Callable[[Point], None]
    ) -> tuple[Expansion, Floats] | None:
        design = self.design()
        self.dropped = design.dropped
        self._greatest = design.log_determinant - math.log(4) * np.count_nonzero(~design.dropped)
        on_step(point := self.at(design.without_dropped(start)))
        best = descend(self, point, Expansion.solve, _POLISHED / self.count, on_step)
        for factor in self.restarts:
            other = self.at(factor * point.parameters)
            found = descend(self, other, Expansion.solve, _POLISHED / self.count)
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

        if not (found := descend(self, self.at(start), along_intercept, _LEVEL / self.count)):
            raise NotConvergedError("Firth's fit of the null model has not converged.")
        return found[0].value - dot(found[0].gradient, found[1]) / 2
