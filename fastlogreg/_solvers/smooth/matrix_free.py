"""Precondition and bound the gap where the whole Hessian is too large to factor."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from ..._data.protocol import Data, LocalCurvature, largest_margin
from ..._kernels.vectors import dot
from ..._threads import parallel_map, threads_for
from ..._types import Floats
from ..objective import Objective, Point
from ..secants import Secants
from .blocks import BlockMaker
from .conjugate_gradients import conjugate_gradients

# The secants do the work that a factor would, so there are as many as are cheap beside a pass.
_SECANTS = (4, 100)
_CYCLES_PER_SECANT_ELEMENT = 40
_SECANT_BYTES = 2**22  # or a third of a byte for each entry of X
# Past this ratio to the gap, the penalty's bound is out of reach, and Newton's estimate serves.
_MAX_LOOSENESS = 1e8
_ESTIMATE_MARGIN, _CLASS_SURPRISE = 4.0, 3.0
# Conjugate gradients end when the squared residual has fallen this far.
_NEWTON_FORCING, _NULL_FORCING = 1e-8, 1e-22
_MAX_PRODUCTS = 1000
# A squared residual this small beside the objective is the gradient's own rounding.
_NOISE = 1e-21
# Newton's quadratic model holds while no margin moves more than this.
_MAX_MOVE = 0.25


class MatrixFree:
    """A stand-in for each class's own block of the Hessian, and nothing between the classes."""

    sloped = False
    full_rank = False  # unknown
    provable = 1.0

    def __init__(
        self,
        objective: Objective,
        parameters: Floats,
        choose: Callable[[int], BlockMaker],
        sample: Data | None = None,
    ) -> None:
        """`choose` says how to make a block, given how many distinct ones there are."""
        self._objective, self._built_at, self._choose = objective, parameters, choose
        data = objective.data
        self._width, marginals = data.columns.width, (sample or data).marginals(parameters)
        # At the null model, classes of about the same size have about the same block.
        keys = [(id(each), round(point[0] - marginals[0][1][0])) for each, point in marginals]
        distinct = dict(zip(keys, marginals, strict=True))
        make, ridges = choose(len(distinct)), objective.ridges[: self._width]
        made = {key: make(*marginal, ridges) for key, marginal in distinct.items()}
        self._blocks = [made[key] for key in keys]
        self.solve_work = sum(block.solve_work for block in self._blocks)
        self._threads = threads_for(self.solve_work, data.n_threads)
        # The ratio of the penalty's bound to the decrement, when last worked out.
        self._looseness = 0.5
        # How far that bound exceeds its estimate, which sees nothing between the classes.
        self._surprise = 1.0 if data.n_outputs == 1 else _CLASS_SURPRISE

    def secants(self) -> Secants:
        data, (fewest, most) = self._objective.data, _SECANTS
        size = len(data.columns.scale)
        affordable = int(data.pass_cycles() / (_CYCLES_PER_SECANT_ELEMENT * size))
        affordable = min(affordable, max(_SECANT_BYTES, data.n_entries // 3) // (16 * size))
        return Secants(size, min(most, max(fewest, affordable)), rescale=True)

    def solve(self, gradient: Floats) -> Floats:
        step, blocks = gradient.copy(), self._blocks
        by_class = step.reshape(-1, self._width)
        parallel_map(lambda at: blocks[at].solve(by_class[at]), len(blocks), self._threads)
        return self._objective.data.columns.level(step)

    def row_scale(self) -> Floats:
        return np.mean([block.row_scale() for block in self._blocks], axis=0)

    def _penalty_bound(self, slopes: Floats) -> float:
        """Strong convexity's bound, for a gradient that has no part in the intercepts."""
        objective = self._objective
        if not objective.penalised:
            return math.inf
        counted = (objective.ridges > 0) & (objective.data.columns.scale > 0)
        return dot(slopes, np.where(counted, slopes / objective.ridges, 0.0)) / 2

    def expected_bound(self, point: Point, decrement: float, allowed: float) -> float:
        if 0 < decrement * self._looseness < 10 * allowed:
            slopes = point.gradient.reshape(-1, self._width)
            centers = np.stack([block.center for block in self._blocks])
            looseness = self._penalty_bound((slopes - centers * slopes[:, :1]).ravel()) / decrement
            looseness *= self._surprise
            self._looseness = looseness if looseness < _MAX_LOOSENESS else 100 * _ESTIMATE_MARGIN
        return decrement * self._looseness

    def gap_bound(self, point: Point, decrement: float) -> float:
        """A bound on the gap, or inf: proven from the penalty, or else from a Newton step."""
        data, gradient = self._objective.data, point.gradient
        curvature = data.curvature(point.parameters)
        if self._objective.penalised:
            # The dual point is a Newton step in the intercepts alone; the penalty takes the rest.
            step = np.zeros_like(gradient)
            if data.fit_intercept:
                step[:: self._width] = curvature.solve_intercepts(gradient[:: self._width])
            if np.abs(step[:: self._width]).max() <= _MAX_MOVE:
                rest = gradient - curvature.product(step) if step.any() else gradient
                if (bound := self._penalty_bound(rest)) <= _MAX_LOOSENESS * decrement:
                    self._surprise *= max(1.0, bound / max(decrement * self._looseness, 1e-300))
                    return bound + dot(gradient, step)
        # Residuals are measured in the blocks' units, and a stale one would hide some.
        fresh = (
            self
            if self._built_at is point.parameters
            else MatrixFree(self._objective, point.parameters, self._choose)
        )
        # An outlier's column can be far from its optimum and still add nothing to a residual.
        if not largest_margin(data, fresh.solve(gradient)) <= _MAX_MOVE:
            return math.inf
        noise = _NOISE * point.value
        step, solved = fresh._conjugate_gradients(curvature, gradient, _NEWTON_FORCING, noise)
        if not (solved and largest_margin(data, step) <= _MAX_MOVE):
            return math.inf
        return _ESTIMATE_MARGIN * dot(gradient, step) / 2

    def null_part(self, parameters: Floats) -> Floats:
        """`parameters`, less a vector with the same margins and no part that lacks curvature."""
        curvature = self._objective.data.curvature(np.zeros_like(parameters))
        image = self._free(curvature.product(parameters))
        return parameters - self._conjugate_gradients(curvature, image, _NULL_FORCING)[0]

    def _free(self, slopes: Floats) -> Floats:
        slopes[:: self._width] *= self._objective.data.fit_intercept
        return slopes

    def _conjugate_gradients(
        self, curvature: LocalCurvature, target: Floats, forcing: float, noise: float = 0.0
    ) -> tuple[Floats, bool]:
        data, ridges = self._objective.data, self._objective.ridges
        most = min(_MAX_PRODUCTS, 2 * data.n_outputs * min(data.n_rows, data.n_features) + 10)
        iterates = conjugate_gradients(
            lambda vector: self._free(curvature.product(vector)) + ridges * vector,
            self.solve,
            target,
        )
        enough = None
        for solution, size in itertools.islice(iterates, most):
            if not size > (enough := enough or max(forcing * size, noise)):
                return solution, True
        return solution, False
