"""Separation is reported where no optimum exists, and only there."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import fastlogreg as flr

from .cases import SHAPES, TALL, assert_optimal, assert_separated, data_file, make, on_route
from .oracle import Case

STEPS = np.arange(4.0)[:, None]


def test_four_points():
    with pytest.warns(flr.SeparationWarning, match=r"column 0\b.*l2"):
        model = flr.fit(STEPS, [0, 0, 1, 1])
    assert (model.converged, model.stop_reason) == (False, "separation")
    assert model.n_iter <= 10
    assert_array_equal(model.predict(STEPS), [0, 0, 1, 1])


def test_the_warning_is_a_convergence_warning_that_points_at_the_caller():
    with pytest.warns(flr.ConvergenceWarning) as caught:
        flr.fit(STEPS, [0, 0, 1, 1])
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("l2", [1.0, 1e-6, 1e-12])
@pytest.mark.parametrize("route", ["tiny", "thinned", "many columns"])
def test_any_penalty_restores_an_optimum(route, l2):
    X = on_route(route).X
    assert_optimal(Case(X, X[:, 0] + X[:, 1] > 0, l2))


@pytest.mark.parametrize("route", SHAPES)
def test_complete_separation_stops_promptly_and_classifies_rightly(route):
    X = on_route(route).X
    y = X[:, 0] + X[:, 1] > 0.3
    model = assert_separated(Case(X, y))
    assert_array_equal(model.predict(X), y)
    assert model.n_passes <= 100


@pytest.mark.parametrize("tol", [None, 1e-2, 0.0])
@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("route", TALL)
def test_an_indicator_whose_five_rows_share_a_label(route, label, tol):
    case = on_route(route)
    flag = np.zeros(len(case.y))
    flag[np.flatnonzero(case.y == label)[-5:]] = 1
    X = np.insert(case.X, 2, flag, axis=1)
    with pytest.warns(flr.SeparationWarning, match=r"column 2\b"):
        model = flr.fit(X, case.y, tol=tol)
    assert (model.converged, model.stop_reason) == (False, "separation")
    assert_array_equal(model.predict(X[flag == 1]), label)
    assert model.n_passes <= 100
    if tol != 1e-2:
        # The other coefficients have a limit: the optimum without those rows.
        rest = Case(case.X[flag == 0], case.y[flag == 0]).optimum
        assert_allclose(np.delete(model.coef, 2), rest.coef, atol=1e-3)


@pytest.mark.parametrize("route", TALL)
def test_separation_by_the_difference_of_two_columns(route):
    case = on_route(route)
    twin = case.X[:, 0].copy()
    twin[np.flatnonzero(case.y)[:5]] += 1
    with pytest.warns(flr.SeparationWarning, match=r"columns 0, 1 of"):
        flr.fit(np.column_stack([twin, case.X]), case.y)


@pytest.mark.parametrize("route", TALL)
def test_an_indicator_whose_one_row_the_other_columns_already_saturate(route):
    case = on_route(route)
    slopes = case.optimum.coef
    X = np.column_stack([case.X, np.zeros(len(case.y))])
    X[7], case.y[7] = (*(40 * slopes / (slopes @ slopes)), 1), 1
    assert_separated(Case(X, case.y))


def test_ties_on_the_boundary():
    X = np.array([[0.0], [1], [1], [1], [2]])
    model = assert_separated(Case(X, np.array([0, 0, 1, 1, 1])))
    assert_allclose(model.predict_proba(X)[:, 1], [0, 2 / 3, 2 / 3, 2 / 3, 1], atol=1e-4)


def test_a_row_without_weight_does_not_prevent_separation():
    case = Case(np.arange(5.0)[:, None], np.array([0, 0, 1, 1, 0]))
    assert_separated(replace(case, sample_weight=np.array([1, 1, 1, 1, 0.0])))
    assert_optimal(replace(case, sample_weight=np.array([1, 1, 1, 1, 1e-9])))


def test_a_threshold_needs_an_intercept():
    assert_optimal(Case(STEPS + 1, np.array([0, 0, 1, 1]), fit_intercept=False))


def test_an_offset_that_classifies_every_row_is_not_separation():
    X, y = make(200, 3)
    assert_optimal(Case(X, y, offset=30 * (2 * y - 1)))


@pytest.mark.parametrize(
    ("route", "strength"), [("tiny", 10), ("thinned", 300), ("sampled", 1000), ("many columns", 15)]
)
def test_strong_overlapping_signal_raises_no_warning(route, strength):
    assert_optimal(on_route(route, strength=strength))


@pytest.mark.parametrize("n", [20, 2_000, 200_000])
def test_one_swapped_pair_is_enough_overlap(n):
    y = np.arange(n) >= n // 2
    y[[n // 2 - 1, n // 2]] = True, False
    assert_optimal(Case(np.arange(n, dtype=float)[:, None], y))


def test_endometrial():
    table = np.loadtxt(data_file("endometrial.csv"), delimiter=",", skiprows=1)
    X, y = table[:, :3], table[:, 3]
    with pytest.warns(flr.SeparationWarning, match=r"column 0\b"):
        model = flr.fit(X, y)
    assert (model.converged, model.stop_reason) == (False, "separation")
    assert model.n_iter <= 30
    rest = X[:, 0] == 0
    assert_allclose(model.coef[1:], Case(X[rest], y[rest]).optimum.coef[1:], rtol=1e-4)
    assert_array_equal(model.predict(X[~rest]), 1)


@pytest.fixture(scope="module")
def adult():
    """Every level one-hot and the numbers unscaled, and the levels whose rows share a label."""
    pd = pytest.importorskip("pandas")
    table = pd.read_csv(data_file("adult-train.csv.gz"), header=None, skipinitialspace=True)
    y = (table.pop(14) == ">50K").to_numpy()
    X = pd.get_dummies(table).to_numpy(float)
    return X, y, [at for at in range(X.shape[1]) if len(set(y[X[:, at] != 0])) == 1]


def test_adult_rare_levels(adult):
    X, y, pure = adult
    with pytest.warns(flr.SeparationWarning) as caught:
        model = flr.fit(X, y)
    assert (model.converged, model.stop_reason) == (False, "separation")
    assert model.n_passes <= 100
    rare = X[:, pure].any(axis=1)
    assert_array_equal(model.predict(X[rare]), y[rare])
    limit = Case(X[~rare], y[~rare]).optimum
    assert_allclose(model.predict_proba(X[~rare])[:, 1], expit(limit.margins), atol=1e-3)
    named = str(caught[0].message).replace(",", " ").split()
    assert {str(at) for at in pure} <= set(named)


def test_adult_has_an_optimum_without_those_levels_or_with_a_penalty(adult):
    X, y, pure = adult
    common = ~X[:, pure].any(axis=1)
    assert_optimal(Case(X[common], y[common]))
    assert assert_optimal(Case(X, y, l2=1.0)).n_passes <= 30
