"""Generated problems, and the checks that the tests share."""

import os
import warnings
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

import fastlogreg as flr

from .oracle import Case, SoftmaxCase


def correlated(rng, n, d, correlation=0.5):
    """Columns of unit variance that share a few factors."""
    loadings = rng.normal(size=(3, d))
    loadings /= np.linalg.norm(loadings, axis=0)
    shared = rng.normal(size=(n, 3)) @ loadings
    return np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=(n, d))


def draw_labels(rng, margins):
    return (rng.random(len(margins)) < expit(margins)).astype(float)


def signal(rng, X, strength=1.5):
    margins = X @ rng.normal(size=X.shape[1])
    return strength * margins / (margins.std() or 1.0)


def make(n, d, *, seed=0, strength=1.5, bias=0.0, correlation=0.5):
    rng = np.random.default_rng(seed)
    X = correlated(rng, n, d, correlation)
    return X, draw_labels(rng, signal(rng, X, strength) + bias)


def random_case(seed, rows=(4, 400), columns=(1, 12)):
    """A problem with a random mix of the usual troubles, and a `tol` for it."""
    rng = np.random.default_rng(seed)
    n, d = (round(np.exp(rng.uniform(*np.log(limits)))) for limits in (rows, columns))

    def sometimes(chance):
        return rng.random() < chance

    X = correlated(rng, n, d, rng.choice([0, 0.5, 0.9, 0.999, 0.99999]))
    if sometimes(0.25):
        skewed = rng.random(d) < 0.4
        X[:, skewed] = np.exp(2 * X[:, skewed])
    if sometimes(0.35):
        flags = rng.random(d) < 0.4
        X[:, flags] = rng.random((n, flags.sum())) < (2 / n) ** rng.uniform(0.2, 1, flags.sum())
    margins = signal(rng, X, rng.choice([0, 1, 2, 6])) + rng.choice([0, 0, 2, -2, -np.log(n / 4)])
    offset = rng.normal(rng.choice([0, -4]), rng.choice([0.3, 3]), n) if sometimes(0.25) else None
    if offset is not None and sometimes(0.7):
        margins += offset - offset.mean()
    y = draw_labels(rng, margins)
    weights = [
        None,
        None,
        None,
        rng.integers(0, 4, n).astype(float),
        rng.lognormal(size=n),
        10 ** rng.uniform(-6, 6, n),
    ][rng.integers(6)]
    if sometimes(0.1):
        weights = rng.integers(1, 8, n)
        y = rng.binomial(weights, expit(margins)) / weights
    y[:2] = 0, 1
    if weights is not None:
        weights[:2] = np.where(weights[:2] > 0, weights[:2], 1)
    if sometimes(0.1):
        X[rng.integers(n, size=2), rng.integers(d, size=2)] *= 1e4
    fit_intercept = not sometimes(0.2)
    dtype = np.float32 if sometimes(0.25) else np.float64
    if sometimes(0.5):
        # A shift with no intercept, or in float32, soon leaves columns collinear within rounding.
        farthest = 7 if fit_intercept and dtype is np.float64 else 2
        X += rng.choice([-1, 0, 1], d) * 10 ** rng.uniform(0, farthest, d)
    if sometimes(0.6):
        X *= 10 ** (rng.uniform(-1, 1, d) * rng.choice([1, 3, 6]))
    if d > 1 and sometimes(0.15):
        X[:, rng.integers(1, d)] = -2 * X[:, 0] if sometimes(0.6) else 3.7
    keys = [rng.random(n), y, margins, X[:, 0]][rng.integers(4)]
    order = np.argsort(keys, kind="stable")
    X, y, weights, offset = (a if a is None else a[order] for a in (X, y, weights, offset))
    layout = rng.choice(["C", "F", "strided"], p=[0.5, 0.35, 0.15])
    X = X.astype(dtype).repeat(2, 1)[:, ::2] if layout == "strided" else X.astype(dtype, layout)
    l2 = 0.0 if sometimes(0.5) else 10 ** rng.uniform(-4, 3)
    tol = [None, None, None, 1e-2, 1e-4, 1e-7, 1e-13, 0.0][rng.integers(8)]
    return Case(X, y, l2, weights, offset, fit_intercept), tol


def draw_classes(rng, X, classes, strength=1.5, bias=0.0):
    """Labels from a softmax model, with at least one row of each class."""
    margins = np.column_stack([signal(rng, X, strength) for _ in range(classes)]) + bias
    y = (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)
    y[:classes] = np.arange(classes)
    return y


def case_of(X, y, *fields, **named):
    return (SoftmaxCase if y.max() > 1 else Case)(X, y, *fields, **named)


def random_stored_case(seed, rows=(12, 400), columns=(1, 12), classes=(3, 7)):
    """`random_case` with more classes, sparse storage or both: the case, and `fit`'s options."""
    case, tol = random_case(seed, rows, columns)
    rng, X, weights = np.random.default_rng([seed, 1]), case.X, case.sample_weight
    n, d = X.shape
    if stored_sparse := rng.random() < 0.6:
        shares = rng.choice([1, 0.5, 0.1], d, p=rng.dirichlet([1, 1, 1]))
        case = replace(case, X=(X := X * (rng.random(X.shape) < shares)))
    if not stored_sparse or rng.random() < 0.5:
        count = min(n, rng.integers(*classes))
        standard = (X - X.mean(axis=0, dtype=float)) / (X.std(axis=0, dtype=float) + 1e-300)
        bias = rng.normal(size=count) * rng.choice([0, 1, 3])
        y = draw_classes(
            rng, standard * (np.ptp(X, axis=0) > 0), count, rng.choice([0, 1, 4]), bias
        )
        if weights is not None:
            weights = np.where((np.arange(n) < count) & (weights == 0), 1, weights)
        offset = None if case.offset is None else case.offset[:, None] * rng.random(count)
        order = np.argsort(y if rng.random() < 0.3 else np.arange(n), kind="stable")
        X, y, weights, offset = (a if a is None else a[order] for a in (X, y, weights, offset))
        case = SoftmaxCase(X, y, case.l2, weights, offset, case.fit_intercept)
    return case, {"tol": tol, "X": sparse.csr_array(X) if stored_sparse else X}


def keywords(case):
    return {each.name: getattr(case, each.name) for each in fields(case)}


def fit(case, **options):
    """`options` may hold an X that stores the case's values in another way."""
    return flr.fit(**keywords(case) | options)


def fit_recording(case, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fit(case, **options)
    return model, [each.category for each in caught]


def assert_within_tol(case, model, tol=None):
    if tol is None:
        tol = 1e-8 if case.X.dtype == np.float32 else 1e-10
    gap, rounding = case.gap_and_rounding(model.coef, model.intercept)
    assert gap <= tol + rounding, f"gap over tol: {gap:.2e} > {tol:g}"
    assert gap >= -1e-13 - rounding, f"the oracle was beaten: {gap:.2e}"


def assert_optimal(case, **options):
    """Fit, require the optimum with no warning, and return the model."""
    model, warned = fit_recording(case, **options)
    outcome = model.converged, model.stop_reason, warned
    assert outcome == (True, "converged", []), f"missed an optimum: {outcome}"
    assert_within_tol(case, model, options.get("tol"))
    return model


def assert_separated(case, **options):
    model, warned = fit_recording(case, **options)
    outcome = model.converged, model.stop_reason, warned
    expected = False, "separation", [flr.SeparationWarning]
    assert outcome == expected, f"missed separation: {outcome}"
    assert np.isfinite(np.append(model.coef, model.intercept)).all()
    return model


def data_file(name):
    folder = os.environ.get("FASTLOGREG_DATA")
    if not folder or not (path := Path(folder, name)).exists():
        pytest.skip(f"needs {name} in the folder that FASTLOGREG_DATA names")
    return path


# A shape for each way that the solver goes. Those past "many columns" need a penalty.
SHAPES = {
    "tiny": (200, 4),  # exact Newton
    "thinned": (20_000, 8),  # a Hessian from some of the rows
    "sampled": (200_000, 4),  # a start from a sample
    "many columns": (4_000, 110),  # a float32 Gram matrix
    "wide": (50, 400),  # the row space
    "square": (340, 360),  # the diagonal
}
TALL = ["tiny", "thinned", "sampled", "many columns"]


def on_route(route, **options):
    """An ordinary problem of that shape, with a penalty only if it needs one."""
    return Case(*make(*SHAPES[route], **options), l2=0.0 if route in TALL else 1.0)
