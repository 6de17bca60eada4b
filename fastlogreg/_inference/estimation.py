"""`infer`: the fit, polished, with its covariance and its likelihoods."""

import math
from collections.abc import Callable, Iterable
from typing import Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from .._alignment import require_aligned
from .._data.binary import BinaryData
from .._data.information import from_standard, to_standard
from .._data.protocol import Data, gain_range
from .._data.tally import Tally, tally_sums
from .._options import as_flag
from .._problem import Problem
from .._progress import Progress
from .._run import Callback, Init, Run, as_callback
from .._solvers.inference.descent import NotConvergedError
from .._solvers.inference.firth import Firth
from .._solvers.inference.likelihood import Expansion, Likelihood
from .._solvers.inference.profile import Profile
from .._solvers.inference.sandwich import sandwich_root
from .._solvers.inference.small_likelihood import FOR_NEWTON, small_likelihood
from .._solvers.inference.whitening import Whitening
from .._solvers.objective import Point, Result, StopReason
from .._solvers.smooth.costs import can_factor
from .._solvers.smooth.route import solve
from .._solvers.smooth.separation import sparsest
from .._storages import Given, require_in_memory
from .._types import Array, Floats, MatrixLike, Names
from .._warnings import separating_columns
from .checks import as_clusters, as_names, require_counts, require_options, require_shape
from .result import CovarianceType, Inference

# The gap from which two Newton steps reach rounding.
_NEWTON_TOL = 1e-10
# A Newton step that moves no margin this far proves an optimum. A runaway's moves by about one.
_SETTLED_MOVE, _ROUNDING_MOVE = 0.25, 1e-6
# Leaving out aliased columns may raise the loss by this share, as float32 values are rounded.
_SAME_LOSS = 1e-4
# A new row obeys a collinearity to within this many typical deviations, or roundings.
_OBEYED, _OBEYED_ROUNDINGS = 1e-6, 100
# A sandwich error under this share of the classical one is rounding: the scores cancel in it.
_NO_SPREAD = 1e-6

_WHY = {
    "max_iter": "it reached max_iter. Raise max_iter",
    "callback": "its callback stopped it",
    "stalled": "rounding hides the optimum. Columns may be nearly collinear, or nearly separate y",
}


def _not_converged(reason: StopReason) -> NotConvergedError:
    return NotConvergedError(f"The fit has not converged, so it has no errors: {_WHY[reason]}.")


def _separated(data: Data, direction: Floats, names: Names | None) -> ValueError:
    if data.n_rows > data.n_features:
        direction = sparsest(data, direction)
    return ValueError(
        "The classes are separated, in all rows or in some, by "
        f"{separating_columns(direction, data.features.scale, names)}. Maximum likelihood has no "
        "finite estimates there. Pass firth=True for finite ones. Among indicators, the cause may "
        "be a rare level, even the one left out: merge it with another."
    )


def _reporter(run: Run) -> Callable[[Point], None]:
    """Tells the run of each iterate in standard units, and raises if that says to stop."""
    stop: StopReason | None = None

    def on_step(point: Point) -> None:
        nonlocal stop
        # Only a step past the last one allowed shows that max_iter was too few.
        if stop:
            raise _not_converged(stop)
        if run.callback:
            parameters = from_standard(run.problem.data.features, point.parameters)
            point = Point(parameters, point.value, point.gradient)
        stop = run.monitor(point)

    return on_step


def _converged(found: tuple[Expansion, Floats] | None) -> tuple[Expansion, Floats]:
    if not found:
        raise _not_converged("stalled")
    return found


def _maximum_likelihood(
    run: Run, likelihood: Likelihood, start: Floats | None, names: Names | None
) -> tuple[Expansion, Floats]:
    problem, data, on_step = run.problem, run.problem.data, _reporter(run)
    if small := small_likelihood(likelihood, FOR_NEWTON):
        first = to_standard(data.features, data.null_model()[0] if start is None else start)
        if found := small.descend(first, likelihood.exact, on_step):
            return found
    # In memory, a second Hessian costs more than the passes that spare it. Elsewhere, reads count.
    tol = likelihood.polished / 4 if problem.in_memory and can_factor(data) else _NEWTON_TOL
    result = solve(data, problem.ridge, start, tol, run.monitor)
    if result.separating is not None:
        raise _separated(data, result.separating, names)
    if not result.converged and result.stop_reason != "stalled":
        raise _not_converged(result.stop_reason)
    last, step = _converged(likelihood.minimize(result.point.parameters, on_step))
    if not (result.converged and can_factor(data)):
        least, greatest = gain_range(data, direction := from_standard(data.features, -step))
        if greatest > _SETTLED_MOVE and least > -_ROUNDING_MOVE:
            raise _separated(data, direction, names)
        risen = last.value > result.point.value * (1 + _SAME_LOSS)
        if risen or max(greatest, -least) > _SETTLED_MOVE:
            raise _not_converged("stalled")
    return last, step


def _in_caller_units(data: Data, directions: Floats, scale: Floats) -> Floats:
    """The columns of a matrix in standard units."""
    plain = directions * scale[:, None]
    plain[0] -= np.einsum("i,ij->j", data.features.center + data.shift, plain)
    return plain


def _lengths(root: Floats) -> Floats:
    """Of its rows. Squares of errors in extreme units would overflow, or vanish."""
    return np.hypot.reduce(root, axis=1, initial=0.0)


def _collinearities(data: Data, inverse: Whitening) -> Floats:
    """For each aliased column, a direction along which the fit's rows have margins under 1."""
    columns, null = data.features, inverse.null[not data.fit_intercept :]
    if not len(null):
        return null.T
    constant = 1 / np.maximum(np.abs(columns.center + data.shift), 1.0)
    slack = np.einsum("kj,j->k", np.abs(null), _OBEYED + _OBEYED_ROUNDINGS * columns.noise)
    return _in_caller_units(data, null.T / slack, np.where(columns.scale, columns.scale, constant))


def _infer(
    run: Run,
    names: Names | None,
    init: Init,
    firth: bool,
    kind: CovarianceType,
    clusters: Array | None,
) -> Inference:
    problem = run.problem
    data, total, robust = problem.data, problem.data.total_weight, kind != "classical"
    require_counts(tally := Tally(*data.sum_parts(tally_sums).tolist()), robust)
    likelihood = (Firth if firth else Likelihood)(data, problem.in_memory)
    start = run.start(init)
    if isinstance(likelihood, Firth):
        last, step = _converged(likelihood.minimize(start, _reporter(run)))
    else:
        last, step = _maximum_likelihood(run, likelihood, start, names)
    optimum, inverse = last.parameters - step, last.inverse

    root = _in_caller_units(data, inverse.root / math.sqrt(total), data.features.scale)
    errors = _lengths(root)
    if robust:
        rounding = _NO_SPREAD * errors * math.sqrt(total / likelihood.count)
        root = sandwich_root(likelihood, optimum, inverse, tally.rows, clusters)
        errors = _lengths(root := _in_caller_units(data, root, data.features.scale))
        errors[errors < rounding] = np.nan
    null_loss = likelihood.null_loss()
    gain = likelihood.null_value(null_loss) - last.value

    point = Point(from_standard(data.features, optimum), last.value, last.gradient)
    names = ("intercept", *(names or (f"x{at}" for at in range(data.n_features))))
    shown = slice(not data.fit_intercept, None)
    return Inference(
        model=run.model(Result(point, "converged", converged=True)),
        names=names[shown],
        aliased=inverse.dropped[shown].copy(),
        firth=firth,
        covariance_type=kind,
        n_clusters=None if clusters is None else int(clusters.max()) + 1,
        n_observations=total,
        _tally=tally,
        _loss=total * last.loss,
        _null_loss=total * null_loss,
        _gain=total * gain,
        _errors=errors,
        _root=root,
        _collinearities=_collinearities(data, inverse),
        _profile=None if robust else Profile(likelihood, last, optimum),
        _n_threads=data.n_threads,
    )


def infer(
    X: MatrixLike,
    y: ArrayLike | None = None,
    *,
    firth: bool = False,
    covariance: Literal["classical", "robust"] = "classical",
    clusters: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    fit_intercept: bool = True,
    feature_names: Iterable[object] | None = None,
    max_iter: int = 2000,
    init: Init = None,
    callback: Callback = None,
    progress: bool | None = None,
    n_threads: int | None = None,
) -> Inference:
    """Fit two classes with no penalty, and return the estimates with their errors and tests.

    Args:
        X: Rows by features: dense, sparse, a data frame, `Batches` or a Dask collection.
        y: Two classes, or proportions with `sample_weight` as their trials.
        firth: Maximise Firth's penalised likelihood, whose estimates are finite under separation.
        covariance: "classical" inverts the Hessian. "robust" is the HC0 sandwich.
        clusters: A label for each row. The errors are then the clustered sandwich, whatever
            `covariance` is, times G / (G - 1) * (N - 1) / (N - K) for G clusters, N rows and K
            estimates.
        sample_weight: Counts, for classical errors. A sandwich reads each row as one sampled unit.
        feature_names: The columns' names in the table. The default is a data frame's, or x0, x1...

    The other arguments are those of `fit`.

    Raises:
        ValueError: The classes are separated, and `firth` is False.
        RuntimeError: The optimum was not reached.
    """
    require_options(covariance, firth := as_flag("firth", firth), clusters is not None)
    require_in_memory(X, "infer", streams=True)
    if clusters is not None:
        require_in_memory(X, "clusters")
    require_aligned(X=X, y=y, clusters=clusters)
    given, callback = Given(X, y, sample_weight, None, offset), as_callback(callback)
    kind: CovarianceType = covariance if clusters is None else "clustered"
    with Progress(progress, "infer") as bar:
        problem = Problem(given, 0.0, fit_intercept, max_iter, n_threads)
        run, data, names = Run(problem, bar.advance, callback), problem.data, problem.feature_names
        require_shape(data, problem.classes)
        if feature_names is not None:
            names = as_names(feature_names, data.n_features)
        groups = None
        if clusters is not None:
            groups = as_clusters(clusters, cast("BinaryData", data)._weighted())
        # A trial step may overflow; the line search then shortens it.
        with np.errstate(all="ignore"):
            return _infer(run, names, init, firth, kind, groups)
