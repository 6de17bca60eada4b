"""`fit_path`: the optimum at each of many strengths."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ._data.protocol import Data
from ._inputs import as_real
from ._model import Model
from ._options import as_count, as_number, as_ratio
from ._outcomes import ClassWeight
from ._path_models import PathModels
from ._penalties import PenaltyShape
from ._problem import Bounds, Problem
from ._progress import Progress
from ._run import Run
from ._solvers.lasso.path import first_point, follow_path, top_of_path
from ._solvers.lasso.penalty import Penalty
from ._solvers.lasso.stretch import Limits, Stretch
from ._solvers.objective import Point
from ._storages import Given, require_in_memory
from ._types import Floats, MatrixLike
from ._warnings import one_of_each, restated

PATH_TOL = 1e-7
# A ridge zeroes nothing, so its path starts where a lasso of this share would.
_LEAST_L1_RATIO = 1e-3
# As in glmnet: with more rows than columns, and otherwise.
_TALL_RATIO, _WIDE_RATIO = 1e-4, 1e-2
# Columns whose spreads differ by less than this count as having one scale.
_ONE_SCALE = 10.0
# The usual column is at this quantile of the spreads. In its own spreads, a column without outliers
# has a slope under the next figure, and a curvature over the last.
_USUAL, _STEEPEST, _LEAST_CURVATURE = 0.25, 0.5, 0.1
# In squared spreads, a ridge under the first figure hardly shrinks a column, and the second all but
# zeroes it.
_WEAK_RIDGE, _STRONG_RIDGE = 0.25, 100.0
_LEAST_RATIO, _EXTENSION = 1e-200, 1e-2


@dataclass(frozen=True, eq=False, kw_only=True)
class RegularizationPath:
    """A model for each strength s, with l1 = s * l1_ratio and l2 = s * (1 - l1_ratio).

    `coefs` and `intercepts` stack those of the `models`. Unused features take no memory until
    `coefs` is read.
    """

    strengths: Floats
    l1_ratio: float
    intercepts: Floats
    models: PathModels

    @cached_property
    def coefs(self) -> Floats:
        return self.models.coefs(slice(None))

    def __repr__(self) -> str:
        first, last = self.strengths[[0, -1]]
        return (
            f"RegularizationPath({len(self.strengths)} strengths from {first:.4g} to {last:.4g}, "
            f"l1_ratio={self.l1_ratio:g})"
        )


def _quantile(values: Floats, share: float) -> float:
    """NumPy's own takes as long as ten points of a small path."""
    return float(np.interp(share * (len(values) - 1), np.arange(len(values)), np.sort(values)))


class PathTracer:
    """The checked options of a path, which the folds of a validation share."""

    def __init__(
        self,
        l1_ratio: float,
        strengths: int | ArrayLike,
        min_ratio: float | None,
        tol: float | None,
        *,
        starts_strong: bool = False,
    ) -> None:
        """With `starts_strong`, a default ridge path begins high enough for any units."""
        self._starts_strong = starts_strong and min_ratio is None
        self.l1_ratio = as_ratio("l1_ratio", l1_ratio)
        self._tol = PATH_TOL if tol is None else as_number("tol", tol, least=0)
        self._min_ratio = None if min_ratio is None else as_number("min_ratio", min_ratio)
        if self._min_ratio is not None and not 0 < self._min_ratio <= 1:
            raise ValueError(f"min_ratio must be over 0 and at most 1, but is {min_ratio}.")
        self.strengths: Floats | None = None
        self.count: int
        self._chooses = False
        if isinstance(strengths, int | np.integer):
            self.count = as_count("strengths", strengths, least=1)
            self._chooses = min_ratio is None
            return
        self.strengths = given = as_real("strengths", strengths).astype(np.float64)
        if given.ndim != 1 or not len(given):
            raise ValueError(
                f"strengths must be a count or a list of them, but its shape is {given.shape}."
            )
        if not (valid := (given >= 0) & (given < np.inf)).all():
            raise ValueError(f"strengths must be finite and not negative, not {given[~valid][0]}.")
        if min_ratio is not None:
            raise ValueError("min_ratio needs a count of strengths, but they are given.")
        self.count = len(given)

    def _default_range(self, data: Data, unit: Penalty, leaving: Floats) -> tuple[float, float]:
        """The first and last strengths over the total weight. The usual column ends nearly free."""
        ratio = _TALL_RATIO if data.n_rows > data.n_features else _WIDE_RATIO
        top, scale = leaving.max(), data.features.scale[1:]
        lassos, ridges = (each[1 : unit.width] for each in (unit.lassos, unit.ridges))
        counted = (lassos > 0) & (scale > 0)
        # A column in large units, or with an outlier, sets a top that says nothing of the others.
        steepest = min(_STEEPEST, (leaving * lassos * scale).max())
        usual = steepest * _quantile(1 / (scale * lassos)[counted], _USUAL)
        bottom = ratio * (usual if top > _ONE_SCALE * usual else top)
        top /= max(self.l1_ratio, _LEAST_L1_RATIO)
        if self.l1_ratio == 1:
            return top, bottom
        # A ridge acts against the curvature, which goes as the square of the units.
        squares = 1 / (scale * scale * ridges)[counted]
        small, large = _quantile(squares, _USUAL), _quantile(squares, 1 - _USUAL)
        if self._starts_strong and self.l1_ratio < _LEAST_L1_RATIO and top < _WEAK_RIDGE * large:
            top = _STRONG_RIDGE * large
        return top, min(bottom, ratio * _LEAST_CURVATURE * small / (1 - self.l1_ratio))

    def _descend_from_top(self, problem: Problem, unit: Penalty) -> Point:
        data = problem.data
        start, leaving = top_of_path(data, unit, problem.max_iter)
        # Where no column would ever leave zero, any strengths give the same model.
        top, bottom = (
            self._default_range(data, unit, leaving) if leaving.any() else (1.0, _WIDE_RATIO)
        )
        ratio = max(bottom / top, _LEAST_RATIO)
        ratios = (self._min_ratio or ratio) ** np.linspace(0, 1, self.count)
        self.strengths = top * data.total_weight * ratios
        return start

    def extend(self) -> bool:
        """Reach further with as many strengths, if they were left to the default."""
        if not self._chooses or self.strengths is None:
            return False
        self.strengths = self.strengths * np.geomspace(1.0, _EXTENSION, self.count)
        return True

    def trace(
        self,
        problem: Problem,
        shape: PenaltyShape,
        progress: Progress,
        *,
        factor: float = 1.0,
        init: Model | None = None,
    ) -> RegularizationPath:
        """The path at `factor` times the strengths, which the first call settles."""
        data = problem.data
        with np.errstate(all="ignore"):
            unit, start = shape.penalty(problem), None
            if self.strengths is None:
                start = self._descend_from_top(problem, unit)
            assert self.strengths is not None
            strengths = self.strengths * factor
            order = np.argsort(-strengths, kind="stable")
            penalties = [
                unit.at(each * self.l1_ratio, each * (1 - self.l1_ratio))
                for each in (strengths[order] / data.total_weight).tolist()
            ]
            run = Run(problem, progress.refresh, levels_classes=penalties[0].is_smooth)
            start = start or first_point(data, penalties[0], run.start(init))
            limits = Limits(self._tol, problem.max_iter, progress.refresh)

            def stretches() -> Iterator[Stretch]:
                for stretch in follow_path(data, penalties, start, limits):
                    yield stretch
                    progress.advance(len(stretch))

            models = PathModels(run, stretches(), order)
        return RegularizationPath(
            strengths=strengths, l1_ratio=self.l1_ratio, intercepts=models.intercepts, models=models
        )


def fit_path(
    X: MatrixLike,
    y: ArrayLike,
    *,
    l1_ratio: float = 1.0,
    strengths: int | ArrayLike = 100,
    min_ratio: float | None = None,
    penalty_factor: ArrayLike | None = None,
    scale_penalty: bool = False,
    bounds: Bounds = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    tol: float | None = None,
    max_iter: int = 2000,
    progress: bool | None = None,
    n_threads: int | None = None,
) -> RegularizationPath:
    """`fit` at each strength s, with l1 = s * l1_ratio and l2 = s * (1 - l1_ratio).

    Args:
        l1_ratio: 1 is the lasso, and 0 the ridge.
        strengths: The strengths, in any order, or a count of them. A count descends geometrically
            from the least strength that zeroes every penalised coefficient; for that top alone,
            an `l1_ratio` under 1e-3 counts as 1e-3.
        min_ratio: The last of those over the first. For a lasso on columns of one scale the default
            is 1e-4, or 1e-2 without more rows than columns. Mixed units and a ridge go further.
        tol: The bound on each point's (J - J*) / J*. The default is 1e-7.
        max_iter: The most steps for each point.

    The other arguments are `fit`'s.
    """
    require_in_memory(X, "fit_path")
    tracer = PathTracer(l1_ratio, strengths, min_ratio, tol)
    given = Given(X, y, sample_weight, class_weight, offset)
    with restated(one_of_each), Progress(progress, "fit_path", "fit") as bar:
        bar.total = tracer.count
        problem = Problem(given, 0.0, fit_intercept, max_iter, n_threads)
        path = tracer.trace(
            problem, PenaltyShape(problem, penalty_factor, scale_penalty, bounds), bar
        )
    return path
