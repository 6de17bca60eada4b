"""`fit_cv`: choose a strength by cross-validation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from ._data.in_memory import InMemoryData
from ._folds import Fold, Folds, Splitter
from ._model import Model
from ._outcomes import ClassWeight
from ._path import PathTracer, RegularizationPath
from ._penalties import PenaltyShape, solve_penalised
from ._problem import Bounds, Problem
from ._progress import Progress
from ._run import Run
from ._scores import SCORES, held_out_scores
from ._storages import Given, require_in_memory
from ._types import Floats, MatrixLike
from ._warnings import one_of_each, restated

_CHOICES = ("best", "one_standard_error")
# Default strengths are stretched while their last tenth gains this share of the score.
_REAL_GAIN, _MAX_EXTENSIONS = 2e-3, 3


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossValidation:
    """The chosen `strength`, and the `model` that all rows give at it.

    `scores` and `standard_errors` have an entry for each of `path.strengths`, and `fold_scores` a
    row of them for each fold, NaN if that fold has no score. `path` is fitted on all rows.
    """

    model: Model
    strength: float
    scoring: str
    scores: Floats
    standard_errors: Floats
    fold_scores: Floats
    path: RegularizationPath

    def __repr__(self) -> str:
        score, coef = self.scores[self.path.strengths == self.strength][0], self.model.coef
        used = np.count_nonzero(coef.reshape(len(coef) if coef.ndim == 2 else 1, -1).any(axis=0))
        return (
            f"CrossValidation(strength={self.strength:.4g}, {self.scoring}={score:.4g}, "
            f"{used} of {coef.shape[-1]} features)"
        )


def fold_paths(
    splitter: Splitter,
    tracer: PathTracer,
    shape: PenaltyShape,
    progress: Progress,
    *,
    init: Model | None = None,
    scale_strengths: bool = True,
) -> Iterator[tuple[Fold, RegularizationPath]]:
    """Each fold with its path, over strengths that `tracer` was given or has already settled."""
    for fold in splitter:
        factor = fold.share if scale_strengths else 1.0
        yield fold, tracer.trace(fold.problem, shape, progress, factor=factor, init=init)


def _summarise(fold_scores: Floats, weights: Floats, scoring: str) -> tuple[Floats, Floats]:
    """The mean over folds, each weighed by its held-out rows, and that mean's standard error."""
    scored = ~np.isnan(fold_scores).any(axis=1)
    if not scored.any():
        raise ValueError(
            f"No fold can be scored by {scoring}: each lacks a class in its training or test rows. "
            "Pass fewer folds, or other ones."
        )
    scores, shares = fold_scores[scored], (weights[scored] / weights[scored].sum())[:, None]
    mean = (shares * scores).sum(axis=0)
    return mean, np.sqrt(
        (shares * (scores - mean) ** 2).sum(axis=0) / (len(scores) - 1 or math.nan)
    )


def _improving(losses: Floats) -> bool:
    """Whether the best is the last, and the end of the path still gained."""
    gain = losses[(len(losses) - 1) * 9 // 10] - losses[-1]
    return bool(losses[-1] == losses.min() and gain > _REAL_GAIN * abs(losses[-1]))


def _search(
    problem: Problem,
    splitter: Splitter,
    tracer: PathTracer,
    shape: PenaltyShape,
    scoring: str,
    bar: Progress,
    warned: list[Any],
) -> tuple[RegularizationPath, Floats, Floats, Floats]:
    """The path on all rows, each fold's scores, their means and those means' errors."""
    data, (score, sign), attempts = cast("InMemoryData", problem.data), SCORES[scoring], 0
    while True:
        attempts += 1
        bar.total = attempts * tracer.count * (1 + splitter.count)
        path = tracer.trace(problem, shape, bar)
        rows, weights, strongest = [], [], path.models[int(np.argmax(path.strengths))]
        for fold, fitted in fold_paths(splitter, tracer, shape, bar, init=strongest):
            rows.append(held_out_scores(data, fitted, fold.test, fold.test_weights, score))
            weights.append(fold.test_weights.sum())
            # A path can be large, so each goes before the next is made.
            del fold, fitted
        scores, errors = _summarise(np.array(rows), np.array(weights), scoring)
        if attempts > _MAX_EXTENSIONS or not (_improving(sign * scores) and tracer.extend()):
            return path, np.array(rows), scores, errors
        del path, strongest, warned[:]


def fit_cv(
    X: MatrixLike,
    y: ArrayLike,
    *,
    l1_ratio: float = 1.0,
    strengths: int | ArrayLike = 100,
    min_ratio: float | None = None,
    folds: Folds = 5,
    seed: Any = 0,
    scoring: Literal["log_loss", "accuracy", "auc"] = "log_loss",
    choose: Literal["best", "one_standard_error"] = "best",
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
) -> CrossValidation:
    """Score `fit_path` on held-out rows, choose a strength, and refit at it on all rows.

    Each fold scales the strengths by its share of the weight, and takes the scales of
    `scale_penalty` and "balanced" class weights from its own training rows.

    Args:
        folds: A count of stratified folds; or each row's fold, such as its group; or pairs of
            training and test rows, as numbers or masks; or a scikit-learn splitter.
        seed: Shuffles the rows for a count of folds.
        scoring: Weighted like the training rows. "auc" takes each of many classes against the rest.
        choose: "one_standard_error" takes the greatest strength that scores within one standard
            error of the best.

    The other arguments are `fit_path`'s.
    """
    require_in_memory(X, "fit_cv")
    for name, value, valid in (("scoring", scoring, SCORES), ("choose", choose, _CHOICES)):
        if not (isinstance(value, str) and value in valid):
            raise ValueError(f"{name} must be one of {list(valid)}, not {value!r}.")
    sign = SCORES[scoring][1]
    tracer = PathTracer(l1_ratio, strengths, min_ratio, tol, starts_strong=True)
    given = Given(X, y, sample_weight, class_weight, offset)
    with restated(one_of_each) as warned, Progress(progress, "fit_cv", "fit") as bar:
        problem = Problem(given, 0.0, fit_intercept, max_iter, n_threads)
        shape = PenaltyShape(problem, penalty_factor, scale_penalty, bounds)
        splitter = Splitter(problem, given, folds, seed)
        path, fold_scores, scores, errors = _search(
            problem, splitter, tracer, shape, scoring, bar, warned
        )
        best, cautious = int(np.argmin(sign * scores)), choose == "one_standard_error"
        if cautious and np.isnan(errors[best]):
            raise ValueError("choose='one_standard_error' needs two folds that can be scored.")
        reach = sign * scores[best] + (errors[best] if cautious else 0.0)
        chosen = int(np.argmax(np.where(sign * scores <= reach, path.strengths, -1.0)))

        # The path's own point is looser than `fit` leaves it.
        strength = float(path.strengths[chosen])
        mean = strength / problem.data.total_weight
        with np.errstate(all="ignore"):
            penalty = shape.penalty(problem).at(
                mean * tracer.l1_ratio, mean * (1 - tracer.l1_ratio)
            )
            tol = problem.default_tol if tol is None else min(tol, problem.default_tol)
            run = Run(problem, bar.refresh, levels_classes=penalty.is_smooth)
            result = solve_penalised(run, penalty, path.models[chosen], tol)
        model = run.model(result)
    return CrossValidation(
        model=model,
        strength=strength,
        scoring=scoring,
        scores=scores,
        standard_errors=errors,
        fold_scores=fold_scores,
        path=path,
    )
