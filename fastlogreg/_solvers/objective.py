"""The penalised objective, and what a solver returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from .._data.protocol import Data
from .._kernels.vectors import add_ridge
from .._types import Array, Floats

StopReason = Literal["converged", "small_step", "max_iter", "separation", "stalled", "callback"]

# Relative differences in the objective under this may be rounding alone.
ROUNDING = 1e-15


# Compiled loops keep the gradients of their iterates to themselves.
NO_GRADIENT = np.empty(0)


@dataclass(slots=True)
class Point:
    parameters: Floats
    value: float
    gradient: Floats


@dataclass(slots=True)
class Result:
    point: Point
    stop_reason: StopReason
    converged: bool = False
    # Under separation, a direction in which the loss falls for ever.
    separating: Floats | None = None


# Told of each iterate, the first included. Returns why to stop there, or None to go on.
Monitor = Callable[[Point], StopReason | None]


@dataclass(slots=True)
class History:
    """The plainest monitor, which keeps each value."""

    max_iter: int
    on_step: Callable[[], None] = lambda: None
    values: list[float] = field(default_factory=list)

    def __call__(self, point: Point) -> StopReason | None:
        self.values.append(point.value)
        self.on_step()
        return "max_iter" if len(self.values) > self.max_iter else None


class Objective:
    """The mean loss, plus ridge / 2 * parameter² for each parameter."""

    def __init__(self, data: Data, ridge: float | Floats) -> None:
        """`ridge` is one for all coefficients, or one for each parameter."""
        self.data, width = data, data.columns.width
        self.ridges = np.full(len(data.columns.scale), ridge)
        self.ridges[::width] = 0.0
        # Where only some columns have no ridge, these are they.
        self.free: Array | None = None
        if isinstance(ridge, float | int):
            self.penalised = self._has_ridge = ridge > 0
        else:
            free = np.flatnonzero(((self.ridges == 0) & (data.columns.scale > 0))[1:width])
            self._has_ridge = bool(self.ridges.any())
            self.penalised = self._has_ridge and not len(free)
            self.free = free if self._has_ridge else None

    def at(self, parameters: Floats) -> Point:
        """The objective and its gradient. The value is inf where either overflows."""
        value, gradient = self.data.loss_and_gradient(parameters)
        if self._has_ridge:
            value += add_ridge(self.ridges, parameters, gradient)
        if not self.data.fit_intercept:
            gradient[:: self.data.columns.width] = 0.0
        return Point(parameters, math.inf if math.isnan(value) else value, gradient)

    def at_null_or_better(self, point: Point) -> Point:
        """Far out the loss has no curvature to steer by, and the null model is the better start."""
        null, value = self.data.null_model()
        if value is not None and point.value <= value * (1 + 1e3 * ROUNDING):
            return point
        return min(point, self.at(null), key=lambda candidate: candidate.value)


def prior_ridges(data: Data, strength: float) -> Floats:
    """A ridge of that strength on each column's typical deviation, whatever its units."""
    scale = data.columns.scale
    return strength / np.where(scale > 0, scale, 1.0) ** 2
