"""`fit`: the optimum, by the fastest route."""

import numpy as np
from numpy.typing import ArrayLike

from ._model import Model
from ._options import as_flag, as_number
from ._outcomes import ClassWeight
from ._problem import Bounds, Problem
from ._progress import Progress
from ._run import Callback, Init, Run, as_callback
from ._solvers.smooth.route import solve
from ._storages import Given, require_in_memory
from ._types import MatrixLike


def fit(
    X: MatrixLike,
    y: ArrayLike | None = None,
    *,
    l2: float = 0.0,
    l1: float = 0.0,
    penalty_factor: ArrayLike | None = None,
    scale_penalty: bool = False,
    bounds: Bounds = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    tol: float | None = None,
    max_iter: int = 2000,
    init: Init = None,
    callback: Callback = None,
    progress: bool | None = None,
    n_threads: int | None = None,
    device: str | None = None,
) -> Model:
    """Minimise J = (sum of weight * loss + l2 / 2 * |coef|² + l1 * |coef|₁) / sum of weights.

    Args:
        X: Rows by features, dense or sparse, in any units. It is never changed.
        y: Any two or more values, or proportions in [0, 1] with `sample_weight` as their trials.
        l2: The ridge penalty, which is scikit-learn's 1 / C. Penalties spare the intercept.
        l1: The lasso penalty, which gives exact zeros.
        penalty_factor: Multiplies each column's penalties; 0 leaves it free.
        scale_penalty: Penalise as if each column had a standard deviation of 1.
        bounds: (lower, upper) on the coefficients: each None, a number, or one for each column.
        sample_weight: A weight of 3 means the row three times.
        class_weight: "balanced", or a mapping from class to a factor on its rows' weights.
        offset: A known part of each row's margin; with three or more classes, of each class's.
        fit_intercept: If False, the intercept is 0.
        tol: The bound on (J - J*) / J*. The default is 1e-10, and 1e-8 for float32 data.
        max_iter: The most steps on all rows.
        init: A `Model` or (coef, intercept) to start from.
        callback: Gets an `Iteration` for each entry of the history; True stops the fit.
        progress: None shows a bar after two seconds, in a terminal or a notebook alone.
        n_threads: The most threads to use. The result is the same, bit for bit, for any.
        device: "cuda" uploads X to the GPU. None fits it where it lies.

    Warns:
        SeparationWarning: No optimum exists.
        ConvergenceWarning: The optimum was not reached.
    """
    tol = None if tol is None else as_number("tol", tol, least=0)
    l1, scale_penalty = as_number("l1", l1, least=0), as_flag("scale_penalty", scale_penalty)
    shaping = {
        "penalty_factor": penalty_factor is not None,
        "scale_penalty": scale_penalty,
        "bounds": bounds is not None,
        "l1": l1 > 0,
    }
    for name in filter(shaping.get, shaping):
        require_in_memory(X, name, device, streams=name == "l1")
    given, callback = Given(X, y, sample_weight, class_weight, offset), as_callback(callback)
    with Progress(progress, "fit") as bar:
        problem = Problem(given, l2, fit_intercept, max_iter, n_threads, device)
        data, tol = problem.data, problem.default_tol if tol is None else tol
        # A trial step may overflow; the line search then shortens it.
        with np.errstate(all="ignore"):
            if any(shaping.values()):
                from ._penalties import PenaltyShape, solve_penalised

                unit = PenaltyShape(problem, penalty_factor, scale_penalty, bounds).penalty(problem)
                penalty = unit.at(l1 / data.total_weight, problem.ridge)
                run = Run(problem, bar.advance, callback, levels_classes=penalty.is_smooth)
                result = solve_penalised(run, penalty, init, tol)
            else:
                run = Run(problem, bar.advance, callback)
                result = solve(data, problem.ridge, run.start(init), tol, run.monitor)
    return run.model(result)
