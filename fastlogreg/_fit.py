"""`fit`: the optimum, by the fastest route."""

import numpy as np
from numpy.typing import ArrayLike

from ._inputs import as_number
from ._labels import ClassWeight
from ._model import Model
from ._problem import Callback, Init, Problem
from ._solvers.route import solve
from ._storages import Given
from ._types import MatrixLike


def fit(
    X: MatrixLike,
    y: ArrayLike | None = None,
    *,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    tol: float | None = None,
    max_iter: int = 2000,
    init: Init = None,
    callback: Callback = None,
    n_threads: int | None = None,
    device: str | None = None,
) -> Model:
    """Minimise J = (sum of weight * loss + l2 / 2 * |coef|²) / sum of weights.

    Args:
        X: Rows by features, dense or sparse, in any units. It is never changed.
        y: Any two or more values, or proportions in [0, 1] with `sample_weight` as their trials.
        l2: The penalty, which is scikit-learn's 1 / C. It spares the intercept.
        sample_weight: A weight of 3 means the row three times.
        class_weight: "balanced", or a mapping from class to a factor on its rows' weights.
        offset: A known part of each row's margin; with three or more classes, of each class's.
        fit_intercept: If False, the intercept is 0.
        tol: The bound on (J - J*) / J*. The default is 1e-10, and 1e-8 for float32 data.
        max_iter: The most steps on all rows.
        init: A `Model` or (coef, intercept) to start from.
        callback: Gets an `Iteration` for each entry of the history; True stops the fit.
        n_threads: The most threads to use. The result is the same, bit for bit, for any.
        device: "cuda" uploads X to the GPU. None fits it where it lies.

    Warns:
        SeparationWarning: No optimum exists.
        ConvergenceWarning: The optimum was not reached.
    """
    tol = None if tol is None else as_number("tol", tol, least=0)
    given = Given(X, y, sample_weight, class_weight, offset)
    problem = Problem(given, l2, fit_intercept, max_iter, callback, n_threads, device)
    # A trial step may overflow; the line search then shortens it.
    with np.errstate(all="ignore"):
        result = solve(
            problem.data,
            problem.ridge,
            problem.start(init),
            problem.default_tol if tol is None else tol,
            problem.monitor,
        )
    return problem.model(result)
