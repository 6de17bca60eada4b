"""All that a solver knows of the data.

Vectors over parameters hold the intercept first, then the coefficients: once for two classes, and
once for each of more. Losses, gradients and curvatures are weighted means over the rows, and carry
no penalty.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from .._kernels.vectors import move_intercepts
from .._types import Array, Floats

T = TypeVar("T")

# A dual point may move a probability this share of the way to 0 or 1. Separation needs all of it.
_MAX_MOVE = 0.5


def dual_bound(divergence: float, move: float) -> float:
    """The loss's part of a bound on the gap, from the `dual_moves` of a Newton step, or inf.

    Moving the probability of each row in the Hessian by its share of the step cancels the whole
    gradient. If all stay inside (0, 1), they are a dual point: an optimum exists, and the gap is
    at most their divergence from the model's own. docs/method.md has the argument.
    """
    return divergence / (2 * (1 - move)) if move <= _MAX_MOVE and divergence >= 0 else math.inf


@dataclass(slots=True)
class Columns:
    """A rough, robust description of each parameter's column. It steers the route alone."""

    center: Floats  # a typical value; zero without an intercept
    scale: Floats  # one over a typical deviation; zero for a column that cannot affect the fit
    noise: Floats  # the rounding error of a stored value, as a share of that deviation
    width: int  # the parameters of one class
    probe: Floats | None = None  # the few rows of a dense X that all this was read from

    def level(self, step: Floats) -> Floats:
        """Take out of a step, in place, what three or more classes have in common."""
        if len(step) > self.width:
            by_class = step.reshape(-1, self.width)
            by_class -= np.add.reduce(by_class) / len(by_class)
        return step

    def uncenter(self, target: Floats, start: Floats) -> None:
        """Mend, in place, the intercepts of a point that was reached in centred columns."""
        move_intercepts(self.center, self.width, -1.0, start, target, target)

    def repeated(self, times: int) -> "Columns":
        if times == 1:
            return self
        center, scale, noise = np.tile((self.center, self.scale, self.noise), times)
        return Columns(center, scale, noise, self.width)


@dataclass(slots=True)
class Moments:
    """The columns' means and variances under some weighting of the rows, whose mean is `mass`."""

    mass: float
    mean: Floats
    variance: Floats


@dataclass(slots=True)
class Hessian:
    """An estimate of the Hessian from some of the rows, in centred and scaled columns."""

    matrix: Floats  # the upper triangle, padded with zeros
    precision: float
    n_rows: int
    # (parameters, step, total weight) -> the loss's part of a bound on the gap, or inf, where
    # `step` solves this matrix's Newton system for the gradient over that total weight.
    dual_gap: Callable[[Floats, Floats, float], float]


@dataclass(slots=True)
class LocalCurvature:
    """The exact Hessian at one point, as an operator."""

    product: Callable[[Floats], Floats]
    solve_intercepts: Callable[[Floats], Floats]  # with the intercepts' own block


@dataclass(slots=True)
class RowSpace:
    """The same problem on one column for each row, and the way back from its parameters."""

    data: "Data"
    ridge: float
    expand: Callable[[Floats], Floats]


class Data(Protocol):
    n_rows: int
    n_features: int
    n_outputs: int  # the margins of a row: one for two classes, else one for each
    n_entries: int  # the stored values of X
    sparse: bool
    n_threads: int | None
    fit_intercept: bool
    total_weight: float
    # Solvers see X less this, so their intercepts differ from the caller's by shift @ coef.
    shift: Floats
    features: Columns  # `columns` of one output

    @property
    def columns(self) -> Columns: ...

    @property
    def rows_read(self) -> int:
        """Rows swept so far, in samples too, apart from those read to build preconditioners."""

    def sum_parts(self, function: Callable[[Any], T], add: Callable[[T, T], T] = operator.add) -> T:
        """Add up, in order, `function` of each part of the rows that is in memory at one time.

        A part is a `Part` in the same columns and shift, with its own `total_weight`. The
        functions may run in another process.
        """

    def map_parts(self, function: Callable[[Any], "Part"]) -> "Data":
        """The same rows with other outcomes: `function` of each part takes that part's place."""

    def count_passes(self, passes: int) -> None: ...

    def pass_cycles(self) -> float:
        """The rough cost of `loss_and_gradient`."""

    def hessian_row_cycles(self, single: bool) -> float:
        """The rough cost of each row in `hessian`."""

    def loss_and_gradient(self, parameters: Floats) -> tuple[float, Floats]: ...

    def null_model(self) -> tuple[Floats, float | None]:
        """A start with no coefficients, and its loss where that is known without a pass."""

    def moments(self) -> Moments:
        """The columns' moments under the rows' weights."""

    def hessian(self, parameters: Floats, n_rows: int, scale: Floats, single: bool) -> Hessian:
        """From about `n_rows` rows, favouring those that are long in columns times `scale`."""

    def marginals(self, parameters: Floats) -> "Sequence[tuple[TwoClassData, Floats]]":
        """For each output, a two-class problem and a point at which it has that block's Hessian."""

    def curvature(self, parameters: Floats) -> LocalCurvature: ...

    def sample(self, least_rows: int) -> "Data | None":
        """A small share of the rows, if that is worth `least_rows` balanced, unweighted ones."""

    def row_space(self, ridges: Floats) -> RowSpace: ...


class Part(Data, Protocol):
    """Rows that are in memory together, so that a vector over them can be held."""

    def map_gains(
        self, function: Callable[[Floats, int], T], parameters: Floats, *, offsets: bool = False
    ) -> list[T]:
        """`function(gains, first contest)` on each run of rows, in order.

        A contest sets a row's label against a rival class, and its gain is the label's lead in
        margin. Two classes make one contest a row, and more make one for each class. A proportion
        gains -|margin|, and a row without weight zero.
        """

    def gain_gradients(self, contests: Array, parameters: Floats) -> Floats:
        """The gradient of each of those contests' gain."""

    def restricted(self, kept: Array) -> "Part":
        """The marked contests alone, with weight one for each weighted row, and no offsets."""


class SelectableData(Data, Protocol):
    """Data in memory, whose columns can be copied."""

    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        """X, labels, weights and offsets (empty if absent), for a problem small enough to copy."""

    def select(self, features: Array) -> "SelectableData":
        """The same rows with those columns alone, which are given in rising order."""

    def by_column(self) -> tuple[tuple[Any, ...], Floats]:
        """The `columns` of `_kernels.coordinates`, and how far they are centred beyond `shift`."""

    def row_curvatures(self, parameters: Floats) -> tuple[Floats, Floats]:
        """The `weights` and `chances` of `_kernels.coordinates`."""


def places_of(features: Array, width: int, outputs: int) -> Array:
    """Where the intercepts and those features lie among the parameters."""
    return (np.concatenate(((0,), features + 1)) + width * np.arange(outputs)[:, None]).ravel()


class TwoClassData(SelectableData, Protocol):
    def residuals(self, points: Floats) -> Floats:
        """The mean loss's slope in each row's margin, with a column for each point."""

    def column_slopes(self, residuals: Floats) -> Floats:
        """The same in each centred column's coefficient, with a row for each point. X is dense."""

    def sketch(self, parameters: Floats, n_rows: int, center: Floats, scale: Floats) -> Floats:
        """About `n_rows` rows B for which B.T @ B estimates the Hessian in those column units."""

    def curvature_moments(self, parameters: Floats) -> Moments:
        """The columns' moments under the rows' curvatures."""


def gain_range(data: Data, parameters: Floats, *, offsets: bool = False) -> tuple[float, float]:
    """The least and the greatest gain of any row."""

    def extremes(part: Part) -> Floats:
        runs = part.map_gains(lambda at, _: (-at.min(), at.max()), parameters, offsets=offsets)
        return np.max(runs, axis=0)

    loss, gain = data.sum_parts(extremes, lambda *pair: np.maximum(*pair)).tolist()  # noqa: PLW0108
    return -loss, gain


def largest_margin(data: Data, parameters: Floats) -> float:
    least, greatest = gain_range(data, parameters)
    return max(-least, greatest)
