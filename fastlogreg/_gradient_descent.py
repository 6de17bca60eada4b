"""`gradient_descent`: the textbook method, on the fused kernel."""

import numpy as np
from numpy.typing import ArrayLike

from ._data.protocol import Data
from ._model import Model
from ._options import as_flag, as_number
from ._outcomes import ClassWeight
from ._problem import Problem
from ._progress import Progress
from ._run import Callback, Init, Run, as_callback
from ._solvers.gradient_descent import descend
from ._solvers.objective import Objective
from ._storages import Given
from ._types import Floats, MatrixLike


def _standard_units(data: Data, ridge: float) -> tuple[Floats, Floats]:
    """Each column's mean, and one over its sample standard deviation; zero for a constant.

    A `ridge` shortens the steps in columns where it outweighs the data's curvature, at most 1 / 4.
    """
    moments, count = data.moments(), data.total_weight
    # Weights are counts, unless they add up to too little to be that.
    variance = moments.variance * (count / (count - 1) if count >= 2 else 1.0)
    scale = np.where(variance > 0, 1 / np.sqrt(variance + 4 * ridge), 0.0)
    scale[0] = 1.0
    return moments.mean, scale


def gradient_descent(
    X: MatrixLike,
    y: ArrayLike | None = None,
    *,
    learning_rate: float | None = None,
    standardize: bool = True,
    tol: float = 1e-10,
    max_iter: int = 10_000,
    l2: float = 0.0,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    init: Init = None,
    callback: Callback = None,
    progress: bool | None = None,
    n_threads: int | None = None,
    device: str | None = None,
) -> Model:
    """Minimise `fit`'s objective by θ ← θ - learning_rate * ∇J, from zero or from `init`.

    Args:
        learning_rate: None picks each step's own. A rate that diverges raises ValueError.
        standardize: Descend on columns centred and divided by their sample standard deviation.
            The optimum, and the units of the result, stay the same.
        tol: Stop when a step's sum of |Δθ|, in the units of the descent, is less than this.
        max_iter: The most steps.

    The other arguments are `fit`'s. `converged` is judged at `fit`'s default tolerance.
    """
    if learning_rate is not None:
        learning_rate = as_number("learning_rate", learning_rate)
        if learning_rate <= 0:
            raise ValueError(f"learning_rate must be positive, but is {learning_rate}.")
    standardize, tol = as_flag("standardize", standardize), as_number("tol", tol, least=0)
    given = Given(X, y, sample_weight, class_weight, offset)
    bar, callback = Progress(progress, "gradient_descent"), as_callback(callback)
    problem = Problem(given, l2, fit_intercept, max_iter, n_threads, device)
    run = Run(problem, bar.advance, callback)
    data, start = problem.data, run.start(init, fold_constants=standardize)
    with bar, np.errstate(all="ignore"):
        if standardize:
            center, scale = _standard_units(data, 0.0 if learning_rate else problem.ridge)
        else:
            center, scale = -data.shift, np.ones_like(data.shift)
        center, scale = np.tile((center, scale), data.n_outputs)
        result = descend(
            Objective(data, problem.ridge),
            np.zeros_like(scale) if start is None else start,
            center,
            scale,
            learning_rate,
            tol,
            problem.default_tol,
            run.monitor,
        )
    return run.model(result)
