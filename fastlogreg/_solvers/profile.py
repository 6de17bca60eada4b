"""Profile-likelihood bounds: how far a parameter goes before the best fit has lost so much."""

import contextlib
import copy
import functools
import math
from dataclasses import dataclass

import numpy as np

from .._kernels.vectors import dot
from .._types import Floats
from .descent import NotConvergedError, descend
from .likelihood import Expansion, Likelihood
from .lockstep import SumParts, in_lockstep
from .objective import ROUNDING, Point
from .roots import find_root

# In standard errors: a bound's last step, which leaves its square, and an inner fit's, squared.
_TOLERANCE, _INNER = 1e-5, 1e-11
_RETRIES = 4
# The bytes of sums that one read returns for searches that need Hessians.
_SHARED_BYTES = 2**23
# Data that moves the loss, or the estimates in standard errors, by less is the same data.
_SAME_LOSS, _SAME_ESTIMATES = 1e-12, 1e-5


@dataclass(slots=True)
class _Held(Point):
    slope: float  # along the axis that is held


@dataclass(slots=True)
class _Section:
    """The likelihood around its optimum, in whitened units, with no moves along a unit `axis`."""

    likelihood: Likelihood
    optimum: Floats
    root: Floats
    axis: Floats

    def at(self, moves: Floats) -> _Held:
        point = self.likelihood.slope_at(self.optimum + np.einsum("ij,j->i", self.root, moves))
        gradient = np.einsum("i,ij->j", point.gradient, self.root)
        slope = dot(gradient, self.axis)
        return _Held(moves, point.value, gradient - slope * self.axis, slope)

    def outward(self, moves: Floats) -> Floats:
        """The further move that comes nearest to doubling the parameters."""
        whitened = np.zeros_like(moves)
        for at in np.flatnonzero(self.root.diagonal())[::-1]:
            whitened[at] = (self.optimum[at] - dot(self.root[at], whitened)) / self.root[at, at]
        whitened += moves
        return whitened - dot(whitened, self.axis) * self.axis


class _Search:
    """Follows the best fit along a section's axis, in standard errors, out to the bound."""

    def __init__(self, section: _Section, least: float, quantile: float) -> None:
        self._section, self._least, self._quantile = section, least, quantile
        self._share = section.likelihood.share
        # The furthest distance known to be inside, and the moves for each unit of it.
        self._inside, self._path = 0.0, math.sqrt(self._share) * section.axis

    def _excess(self, distance: float, moves: Floats | None = None) -> tuple[float, float]:
        """The root of the rise in deviance, which is nearly linear, less the quantile."""
        section, share, least = self._section, self._share, self._least
        start = section.at(distance * self._path if moves is None else moves)
        if not (found := descend(section, start, lambda _, slopes: slopes, _INNER * share)):
            return math.inf, 0.0
        point, step = found
        rise = 2 * (point.value - least) - dot(point.gradient, step)
        root = math.sqrt(max(rise, 0.0) / share)
        if root < self._quantile or not (self._inside or section.likelihood.restarts):
            self._path = (point.parameters - step) / distance
            self._inside = distance if root < self._quantile else 0.0
        if abs(rise - self._quantile**2 * share) <= 10 * ROUNDING * least:
            return 0.0, 0.0
        return root - self._quantile, point.slope / (math.sqrt(share) * root) if root else 0.0

    def _root(self, start: float) -> float:
        # A long step may land by a worse local minimum, which bounds the search falsely.
        for _ in range(_RETRIES):
            with contextlib.suppress(NotConvergedError):
                return find_root(self._excess, start, _TOLERANCE, low=0.0)
            start = self._inside or start / 2
        return find_root(self._excess, start, _TOLERANCE, low=0.0)

    def bound(self) -> float:
        distance = self._root(self._quantile)
        for factor in self._section.likelihood.restarts:
            moves = distance * self._path
            moves += (factor - 1) * self._section.outward(moves)
            if self._excess(distance, moves)[0] < -_TOLERANCE:
                distance = self._root(distance)
        return distance


@dataclass(slots=True)
class Profile:
    likelihood: Likelihood
    last: Expansion  # within rounding of the optimum
    optimum: Floats
    in_memory: bool

    def _rows_are_unchanged(self) -> bool:
        try:
            now, last = self.likelihood.at(self.last.parameters), self.last
        except ValueError:  # they are no longer even valid
            return False
        change = now.gradient - last.gradient
        return (
            abs(now.value - last.value) <= _SAME_LOSS * last.value
            and dot(change, last.solve(change)) <= _SAME_ESTIMATES**2 * self.likelihood.share
            and np.allclose(now.inverse.root.diagonal(), last.inverse.root.diagonal(), 1e-6, 0)
        )

    def _distance(self, axis: Floats, quantile: float, sum_parts: SumParts) -> float:
        likelihood = copy.copy(self.likelihood)
        likelihood.sum_parts = sum_parts
        section = _Section(likelihood, self.optimum, self.last.inverse.root, axis)
        return _Search(section, self.last.value, quantile).bound() if quantile else 0.0

    def distances(self, axes: Floats, quantile: float) -> Floats:
        """How many standard errors the bound lies along each of those whitened unit vectors."""
        if not self._rows_are_unchanged():
            raise ValueError(
                "X, y, sample_weight or offset has changed since the fit, and profile intervals "
                "need them as they were. Call infer again."
            )
        searches = [functools.partial(self._distance, axis, quantile) for axis in axes]
        sum_parts = self.likelihood.sum_parts
        if self.in_memory:
            return np.array([search(sum_parts) for search in searches])
        size = len(self.optimum) ** (1 if type(self.likelihood) is Likelihood else 2)
        step = max(1, _SHARED_BYTES // (8 * size))
        groups = (searches[at : at + step] for at in range(0, len(searches), step))
        return np.concatenate([in_lockstep(sum_parts, group) for group in groups])
