"""Units, shifts, constants and collinearity change the route, never the optimum."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fastlogreg as flr

from .cases import SHAPES, TALL, assert_optimal, make, on_route
from .oracle import Case

# A gap of 1e-10 leaves a typical margin off by about its square root.
CLOSE = 1e-4

UNITS = {
    "timestamps": lambda X: np.column_stack([1.7e9 + 1e6 * X[:, 0], X[:, 1:]]),
    "times 1e-6": lambda X: X * 1e-6,
    "times 1e100": lambda X: X * 1e100,
    "times 1e-100": lambda X: X * 1e-100,
    "mixed": lambda X: X * np.logspace(-30, 30, X.shape[1]),
}


@pytest.mark.parametrize("units", UNITS)
@pytest.mark.parametrize("route", TALL)
def test_units_leave_unpenalised_probabilities_alone(route, units):
    plain = on_route(route)
    X = UNITS[units](plain.X)
    model = assert_optimal(replace(plain, X=X))
    assert_allclose(model.predict_proba(X)[:, 1], expit(plain.optimum.margins), atol=CLOSE)


@pytest.mark.parametrize("scale", [1e-100, 1e-6, 1e100])
@pytest.mark.parametrize("route", TALL)
def test_extreme_units_with_a_penalty(route, scale):
    case = on_route(route)
    assert_optimal(replace(case, X=case.X * scale, l2=1.0))


@pytest.mark.parametrize("shift", [30.0, -1e4, 1e9])
@pytest.mark.parametrize("route", SHAPES)
def test_a_shift_changes_only_the_intercept(route, shift):
    plain = replace(on_route(route), l2=1.0)
    X = plain.X.copy()
    X[:, 1] += shift
    model, best = assert_optimal(replace(plain, X=X)), plain.optimum
    assert_allclose(model.coef, best.coef, atol=CLOSE)
    assert model.intercept + shift * model.coef[1] == pytest.approx(best.intercept, abs=CLOSE)


@pytest.mark.parametrize(("mean", "spread"), [(0, 1), (50, 1), (1e4, 1), (1.7e9, 1e6)])
@pytest.mark.parametrize("route", SHAPES)
def test_float32_matches_a_float64_solve_of_the_stored_values(route, mean, spread):
    case = on_route(route)
    X = (mean + spread * case.X).astype(np.float32)
    case = replace(case, X=X, l2=case.l2 * spread**2)
    model = assert_optimal(case)
    assert model.coef.dtype == np.float64
    margins = case.margins(model.coef, model.intercept).astype(float)
    assert_allclose(model.decision_function(X), margins, atol=1e-8)
    assert_allclose(model.predict_proba(X)[:, 1], expit(case.optimum.margins), atol=10 * CLOSE)


@pytest.mark.parametrize("value", [0.0, 0.1, -1.7e9])
@pytest.mark.parametrize("route", SHAPES)
def test_a_constant_column_gets_zero(route, value):
    case = on_route(route)
    case.X[:, 1] = value
    assert assert_optimal(case).coef[1] == 0


@pytest.mark.parametrize("route", TALL)
def test_a_constant_column_stands_in_for_a_missing_intercept(route):
    case = on_route(route, bias=1.0)
    X = np.column_stack([case.X, np.full(len(case.X), 2.0)])
    model = assert_optimal(replace(case, X=X, fit_intercept=False))
    assert model.intercept == 0
    assert 2 * model.coef[-1] == pytest.approx(case.optimum.intercept, abs=CLOSE)


REDUNDANT = {
    "duplicate": lambda X: X[:, 0],
    "rounded combination": lambda X: 0.3 * X[:, 0] - 1.7 * X[:, 1] + 5,
    "last level": lambda X: 1 - X[:, -1],
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("extra", REDUNDANT)
@pytest.mark.parametrize("route", TALL)
def test_collinear_columns_give_optimal_probabilities_and_modest_coefficients(route, extra, dtype):
    case = on_route(route)
    case.X[:, -1] = case.X[:, -1] > 0.5
    case = replace(case, X=case.X.astype(dtype))
    X = np.column_stack([REDUNDANT[extra](case.X), case.X])
    model = flr.fit(X, case.y, tol=1e-10)
    assert model.converged
    assert_allclose(model.predict_proba(X)[:, 1], expit(case.optimum.margins), atol=CLOSE)
    assert np.abs(model.coef).max() < 20


@pytest.mark.parametrize("difference", [1e-2, 1e-4, 1e-6])
@pytest.mark.parametrize("route", TALL)
def test_signal_in_the_difference_of_two_close_columns(route, difference):
    case = on_route(route)
    case.X[:, 1] = case.X[:, 0] + difference * case.X[:, 1]
    assert_optimal(case)


@pytest.mark.parametrize("n", [10, 20_000, 200_000])
def test_one_feature(n):
    assert_optimal(Case(*make(n, 1, strength=0.3)))


@pytest.mark.parametrize("n", [10, 200_000])
def test_no_features(n):
    model = flr.fit(np.empty((n, 0)), np.arange(n) % 10 < 7)
    assert model.converged
    assert model.coef.shape == (0,)
    assert model.intercept == pytest.approx(np.log(7 / 3), rel=1e-12)
    assert_allclose(model.predict_proba(np.empty((1, 0))), [[0.3, 0.7]])


def test_no_parameters_at_all():
    model = flr.fit(np.empty((4, 0)), [0, 1, 1, 1], fit_intercept=False)
    assert (model.converged, model.intercept) == (True, 0)
    assert model.objective == pytest.approx(np.log(2))


def test_a_huge_penalty_spares_the_intercept():
    model = assert_optimal(Case(make(10, 3)[0], np.arange(10) < 7, l2=1e7))
    assert model.intercept == pytest.approx(np.log(7 / 3), abs=1e-6)
