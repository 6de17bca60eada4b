"""Profile-likelihood bounds: how far a parameter goes before the best fit has lost so much."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..._kernels.vectors import dot
from ..._threads import parallel_map, threads_for
from ..._types import Floats
from ..objective import ROUNDING, Point
from .descent import NotConvergedError, Surface, descend
from .likelihood import Expansion, Likelihood
from .lockstep import SumParts, in_lockstep
from .roots import find_root
from .small_likelihood import FOR_SEARCHES, SmallLikelihood, small_likelihood, step_cost
from .whitening import Whitening

# In standard errors: a bound's last step, which leaves its square, and an inner fit's, squared.
_TOLERANCE, _INNER = 1e-5, 1e-11
# The optimum's Hessian serves an inner fit that starts within this many times the wanted rise, and
# ends in so many steps.
_MILD_RISE, _MILD_STEPS = 10, 25
_ATTEMPTS = 4
# An outlier can make the deviance leap within this share of the distance.
_LEAP = 1e-9
# A compiled bound takes as long as sweeping this many elements, for each multiply-add of a step.
_STEP_ELEMENTS = 0.25
# The bytes of sums that one read may return, if each search wants a Hessian.
_SHARED_BYTES = 2**25
# Data that moves the loss, or the estimates in standard errors, by less is the same data.
_SAME_LOSS, _SAME_ESTIMATES = 1e-12, 1e-5


@dataclass(slots=True)
class _Slopes:
    at: Callable[[Floats], Point]


def _scaled(values: Floats, factor: float, normal: Floats, follow: Floats) -> Floats:
    """As near to `factor` times the values as keeps their product with the normal."""
    return factor * values - (factor - 1) * dot(values, normal) / dot(follow, normal) * follow


class _Search:
    """Follows the best fit as `normal @ parameters` grows, in standard errors, to the bound."""

    def __init__(self, profile: "Profile", normal: Floats, quantile: float) -> None:
        self._likelihood, self._last = profile.likelihood, profile.last
        self._optimum, self._quantile = profile.optimum, quantile
        self._normal = normal
        self._exact = self._last.has_outlier or not self._likelihood.convex
        # The furthest distance known to be inside, and the parameters' move for each unit of it.
        self._inside, self._path = 0.0, self._last.solve(self._normal)
        self._pivot = np.abs(self._path * self._normal).argmax()
        self._path *= math.sqrt(self._likelihood.share / dot(self._path, self._normal))

    def _inverse(self, point: Point) -> Whitening:
        return (point if isinstance(point, Expansion) else self._last).inverse

    def _multiplier(self, point: Point, gradient: Floats) -> float:
        """Lagrange's: the slope along the normal, once the other parameters have followed."""
        follow = self._inverse(point).solve(self._normal)
        return dot(follow, gradient) / dot(follow, self._normal)

    def _held(self, move: Floats) -> Floats:
        """Take rounding's part along the normal out of the one parameter that can bear it."""
        move[self._pivot] -= dot(move, self._normal) / self._normal[self._pivot]
        return move

    def _held_step(self, point: Point, gradient: Floats) -> Floats:
        free = gradient - self._multiplier(point, gradient) * self._normal
        return self._held(self._inverse(point).solve(free))

    def _refit(self, start: Floats) -> tuple[Point, Floats] | None:
        likelihood = self._likelihood
        enough, rise = _INNER * likelihood.share, self._quantile**2 * likelihood.share / 2
        if not self._exact:
            point, slopes = likelihood.slope_at(start), _Slopes(likelihood.slope_at)
            if point.value < self._last.value * (1 + 10 * ROUNDING) + _MILD_RISE * rise and (
                found := descend(slopes, point, self._held_step, enough, max_steps=_MILD_STEPS)
            ):
                return found
            self._exact = True
        point = likelihood.at(start)
        return descend(likelihood, point, self._held_step, enough, newton=likelihood.convex)

    def _excess(self, distance: float, start: Floats | None = None) -> tuple[float, float]:
        """The root of the rise in deviance, which is nearly linear, less the quantile."""
        share, least = self._likelihood.share, self._last.value
        found = self._refit(self._optimum + distance * self._path if start is None else start)
        if not found:
            return math.inf, 0.0
        point, step = found
        rise = 2 * (point.value - least) - dot(point.gradient, step)
        root = math.sqrt(max(rise, 0.0) / share)
        slope = self._multiplier(point, point.gradient) * dot(self._path, self._normal)
        if root < self._quantile or not (self._inside or self._exact):
            moved = (point.parameters - step - self._optimum) / distance - self._path
            self._path = self._path + self._held(moved)
            self._inside = distance if root < self._quantile else 0.0
        if abs(rise - self._quantile**2 * share) <= 10 * ROUNDING * least:
            return 0.0, 0.0
        return root - self._quantile, slope / (share * root) if root else 0.0

    def _root(self, start: float) -> float:
        # A long step may land by a worse local minimum, which bounds the search falsely.
        for _ in range(_ATTEMPTS):
            with contextlib.suppress(NotConvergedError):
                return find_root(self._excess, start, _TOLERANCE, low=0.0)
            if not (start := self._inside):
                break
            if 0 <= self._excess(start * (1 + _LEAP))[0] < math.inf:
                return start
        raise NotConvergedError(
            "A profile bound was not found: rounding hides the likelihood's shape, as with huge "
            "outliers. Leave that term out with terms, or use method='wald'."
        )

    def bound(self) -> float:
        distance = self._root(self._quantile)
        for factor in self._likelihood.restarts():
            here, follow = self._optimum + distance * self._path, self._last.solve(self._normal)
            if self._excess(distance, _scaled(here, factor, self._normal, follow))[0] < -_TOLERANCE:
                distance = self._root(distance)
        return distance


@dataclass(slots=True)
class Profile:
    likelihood: Likelihood
    last: Expansion  # within rounding of the optimum
    optimum: Floats

    def _is_last(self, now: Expansion) -> bool:
        last, change = self.last, now.gradient - self.last.gradient
        return (
            abs(now.value - last.value) <= _SAME_LOSS * last.value
            and dot(change, last.solve(change)) <= _SAME_ESTIMATES**2 * self.likelihood.share
            and now.agrees_with(last, _SAME_ESTIMATES)
        )

    def _rows_are_unchanged(self, small: SmallLikelihood | None) -> bool:
        # The two round differently, and either may have found the optimum.
        surfaces: list[Surface[Expansion]] = [each for each in (small, self.likelihood) if each]
        try:
            return any(self._is_last(each.at(self.last.parameters)) for each in surfaces)
        except ValueError:  # they are no longer even valid
            return False

    def _normals(self, indices: list[int]) -> Floats:
        """For the lower and the upper bound of each parameter, the direction in which it lies."""
        data, normals = self.likelihood.data, np.zeros((len(indices), len(self.optimum)))
        if 0 in indices:  # the caller's intercept, where each column is zero
            normals[indices.index(0)] -= (data.features.center + data.shift) * data.features.scale
        normals[range(len(indices)), indices] = 1.0
        normals /= np.hypot.reduce(normals, axis=1, keepdims=True)
        return np.concatenate((-normals, normals))

    def _small_distances(self, small: SmallLikelihood, normals: Floats, quantile: float) -> Floats:
        """NaN where a bound needs a `_Search`."""
        likelihood, share, root = self.likelihood, self.likelihood.share, self.last.inverse.root
        whitened = np.einsum("ki,ij->kj", normals, root)
        follows, lengths = np.einsum("kj,ij->ki", whitened, root), np.hypot.reduce(whitened, axis=1)
        walds = self.optimum + quantile * math.sqrt(share) / lengths[:, None] * follows
        enough, target = _INNER * share, self.last.value + quantile**2 * share / 2

        def bound(at: int) -> float:
            normal = normals[at]
            found = small.descend(walds[at], enough, None, normal, target)
            for factor in likelihood.restarts(found[0].variance) if found else ():
                if not found:
                    break
                start = _scaled(found[0].parameters, factor, normal, follows[at])
                other = small.descend(start, enough, None, normal)
                if other and other[0].value < target - _TOLERANCE * share:
                    found = small.descend(other[0].parameters, enough, None, normal, target)
            return dot(normal, found[0].parameters - found[1] - self.optimum) if found else math.nan

        work = _STEP_ELEMENTS * step_cost(likelihood) * len(normals)
        threads = threads_for(work, likelihood.data.n_threads)
        return np.divide(parallel_map(bound, len(normals), threads), lengths * math.sqrt(share))

    def _distance(self, normal: Floats, quantile: float, sum_parts: SumParts) -> float:
        own = Profile(copy.copy(self.likelihood), self.last, self.optimum)
        own.likelihood.sum_parts = sum_parts
        return _Search(own, normal, quantile).bound() if quantile else 0.0

    def distances(self, indices: list[int], quantile: float) -> Floats:
        """How many standard errors under and over each of those parameters its bounds lie."""
        likelihood, normals = self.likelihood, self._normals(indices)
        small = small_likelihood(likelihood, FOR_SEARCHES)
        if not self._rows_are_unchanged(small):
            raise ValueError(
                "X, y, sample_weight or offset has changed since the fit, and profile intervals "
                "need them as they were. Call infer again."
            )
        found = np.full(len(normals), np.nan)
        if small:
            found = self._small_distances(small, normals, quantile)
        missing = np.isnan(found)
        searches = [functools.partial(self._distance, each, quantile) for each in normals[missing]]
        if likelihood.in_memory:
            found[missing] = [search(likelihood.sum_parts) for search in searches]
        else:
            step = max(1, _SHARED_BYTES // (8 * len(self.optimum) ** 2))
            groups = (searches[at : at + step] for at in range(0, len(searches), step))
            found = np.concatenate([in_lockstep(likelihood.sum_parts, each) for each in groups])
        return found.reshape(2, -1).T
