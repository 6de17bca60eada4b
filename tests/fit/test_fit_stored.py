"""The guarantees of a dense two-class fit, for many classes and for sparse rows, on each route."""

import functools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogreg as flr

from .cases import (
    assert_optimal,
    assert_separated,
    assert_within_tol,
    case_of,
    correlated,
    draw_classes,
    fit,
    fit_recording,
    random_stored_case,
)

# Rows, columns, classes, and the share of entries that are stored (None for a dense X).
ROUTES = {
    "small": (300, 4, 3, None),
    "thinned": (20_000, 6, 4, None),
    "sampled": (200_000, 3, 3, None),
    "wide": (40, 270, 3, None),
    "unfactored": (500, 70, 30, None),
    "sparse small": (300, 6, 2, 0.4),
    "sparse thinned": (20_000, 30, 2, 0.1),
    "sparse long": (200_000, 4, 2, 0.5),
    "sparse wide": (60, 400, 2, 0.1),
    "sparse softmax": (400, 5, 4, 0.5),
    "sparse softmax thinned": (20_000, 8, 3, 0.3),
    "sparse softmax unfactored": (300, 700, 3, 0.03),
}
# The others have an optimum only with a penalty.
TALL = [name for name, (n, d, classes, _) in ROUTES.items() if n > 10 * d * classes]
each_route = pytest.mark.parametrize("route", ROUTES)
each_tall_route = pytest.mark.parametrize("route", TALL)


@functools.cache
def on_route(route):
    n, d, classes, share = ROUTES[route]
    rng = np.random.default_rng(0)
    X = correlated(rng, n, d)
    if share:
        # The first column is stored in every row.
        X[:, 1:] *= rng.random((n, d - 1)) < share
    X.flags.writeable = False
    return case_of(X, draw_classes(rng, X, classes, 1.0), l2=0.0 if route in TALL else 1.0)


def stored(route, X):
    return sparse.csr_array(X) if ROUTES[route][3] else X


def optimal(route, case, **options):
    return assert_optimal(case, X=stored(route, case.X), **options)


@functools.cache
def plain_model(route):
    return optimal(route, on_route(route))


def assert_same_chances(route, model, X):
    expected = plain_model(route).predict_proba(on_route(route).X)
    assert_allclose(model.predict_proba(stored(route, X)), expected, atol=2e-4)


@each_route
def test_an_ordinary_problem(route):
    case, model, classes = on_route(route), plain_model(route), ROUTES[route][2]
    J = flr.loss_and_gradient(case.X, case.y, model.coef, model.intercept, l2=case.l2)[0]
    assert_allclose([model.objective, model.history[-1]], J, rtol=1e-12)
    assert model.n_passes <= (40 if route in TALL else 400)
    if classes > 2:
        assert (model.coef.shape, model.intercept.shape) == ((classes, case.X.shape[1]), (classes,))
        assert_allclose([*model.coef.sum(axis=0), model.intercept.sum()], 0, atol=1e-12)


@each_route
def test_weights_offsets_and_float32_on_sorted_rows_with_no_intercept(route):
    case, rng, classes = on_route(route), np.random.default_rng(1), ROUTES[route][2]
    rows = np.argsort(case.y)
    offset = rng.normal(size=(len(rows), classes) if classes > 2 else len(rows))
    X, weights = case.X[rows].astype(np.float32), rng.lognormal(size=len(rows))
    optimal(route, case_of(X, case.y[rows], case.l2, weights, offset, False))


@each_tall_route
@pytest.mark.parametrize("factor", [1e-6, 1e100])
def test_units_change_no_probability(route, factor):
    X = on_route(route).X * factor
    model = flr.fit(stored(route, X), on_route(route).y)
    assert model.converged
    assert_same_chances(route, model, X)


@each_route
def test_a_timestamp_column(route):
    case = on_route(route)
    X = np.column_stack((1.7e9 + 1e6 * case.X[:, 0], case.X[:, 1:]))
    assert optimal(route, replace(case, X=X)).n_passes <= 20 + 3 * plain_model(route).n_passes


@each_route
def test_a_shift_changes_only_the_intercept_and_a_constant_column_gets_zero(route):
    case = on_route(route)
    X = np.column_stack((case.X[:, 0] + 1e8, case.X[:, 1:], np.full(len(case.y), 3.7), 0 * case.y))
    model = flr.fit(stored(route, X), case.y, l2=case.l2)
    assert model.converged
    assert_array_equal(model.coef[..., -2:], 0)
    assert_same_chances(route, model, X)


@each_tall_route
def test_collinear_columns_get_modest_coefficients(route):
    case = on_route(route)
    X = np.column_stack((case.X, case.X[:, 1], case.X[:, 0] - 2 * case.X[:, 2]))
    model = flr.fit(stored(route, X), case.y)
    assert model.converged
    assert np.abs(model.coef).max() < 10
    assert_same_chances(route, model, X)


@each_route
def test_a_rare_class_and_weights_of_all_sizes(route):
    case, rng = on_route(route), np.random.default_rng(2)
    y = np.maximum(case.y, 1)
    y[[0, len(y) // 2]] = 0
    optimal(route, case_of(case.X, y, 1.0, 10 ** rng.uniform(-6, 6, len(y))))


@each_route
def test_integer_weights_are_repeated_rows(route):
    case = on_route(route)
    counts = np.where(np.arange(len(case.y)) < 30, 1, np.arange(len(case.y)) % 3)
    options = {"l2": case.l2, "class_weight": "balanced"}
    weighted = flr.fit(stored(route, case.X), case.y, sample_weight=counts, **options)
    repeated = flr.fit(stored(route, case.X.repeat(counts, 0)), case.y.repeat(counts), **options)
    assert_allclose(weighted.objective, repeated.objective, rtol=2e-10)
    assert_allclose(weighted.predict_proba(case.X), repeated.predict_proba(case.X), atol=2e-4)


@each_route
def test_a_good_start_ends_at_once_and_a_bad_one_still_converges(route):
    case, best = on_route(route), plain_model(route)
    X = stored(route, case.X)
    assert fit(case, X=X, init=best).n_iter <= 2
    model = fit(case, X=X, init=(5 - 40 * best.coef, 30 - best.intercept))
    assert model.converged
    assert_allclose(model.objective, best.objective, rtol=2e-10)


@each_route
def test_complete_separation(route):
    case, classes = on_route(route), ROUTES[route][2]
    y = case.X[:, 0].argsort().argsort() * classes // len(case.y)
    X = np.column_stack((case.X[:, 0] + 0.1 * y, case.X[:, 1:]))
    model = assert_separated(case_of(X, y), X=stored(route, X))
    assert_array_equal(model.predict(X), y)
    assert model.n_iter < 300


@each_route
def test_one_class_apart_from_the_rest(route):
    case = on_route(route)
    X = case.X.copy()
    X[:, 0] = np.abs(X[:, 0]) * np.where(case.y == 0, -1, 1) + (case.y > 0)
    model = assert_separated(case_of(X, case.y), X=stored(route, X))
    assert_array_equal(model.predict(X) == 0, case.y == 0)


@each_tall_route
@pytest.mark.parametrize("lacks", ["all classes but one", "one class", "no class"])
def test_a_rare_indicator(route, lacks):
    case, classes = on_route(route), ROUTES[route][2]
    present = range({"all classes but one": 1, "one class": classes - 1}.get(lacks, classes))
    flag = np.zeros(len(case.y))
    for label in present:
        flag[np.flatnonzero(case.y == label)[-3:]] = 1
    case = replace(case, X=np.column_stack((case.X, flag)))
    if lacks == "no class":
        optimal(route, case)
    else:
        with pytest.warns(flr.SeparationWarning, match=f"by column {case.X.shape[1] - 1} of X"):
            model = fit(case, X=stored(route, case.X))
        assert (model.converged, model.stop_reason) == (False, "separation")


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_unpenalised_and_too_large_to_factor_with_an_optimum(store, classes):
    # Each row comes with every label, so nothing is separated, and the answer is its shares.
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(80, 2100)) * (rng.random((80, 2100)) < 0.02)
    shares = rng.dirichlet(np.full(classes, 5), 80)
    X, y = store(rows.repeat(classes, axis=0)), np.tile(np.arange(classes), 80)
    model = flr.fit(X, y, sample_weight=shares.ravel())
    assert model.converged
    assert_allclose(model.predict_proba(rows), shares, atol=1e-4)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("n_features", "l2"), [(0, 0.0), (1, 1e12)])
def test_intercepts_alone_are_the_log_shares(store, n_features, l2):
    y = np.repeat([0, 1, 2], [7, 2, 1])
    model = flr.fit(store(np.arange(10.0)[:, None][:, :n_features]), y, l2=l2)
    assert_allclose(model.intercept, np.log([7, 2, 1]) - np.log(14) / 3, atol=1e-9)


@pytest.mark.parametrize("seed", range(250))
def test_optimum_or_separation(seed):
    case, options = random_stored_case(seed)
    (assert_separated if case.separated else assert_optimal)(case, **options)


@pytest.mark.parametrize("seed", [237, 784, 785])
def test_many_classes_with_weights_over_twelve_orders(seed):
    case, options = random_stored_case(seed, classes=(3, 9))
    (assert_separated if case.separated else assert_optimal)(case, **options)


@pytest.mark.parametrize("seed", range(40))
def test_a_fit_cut_short_claims_nothing_false(seed):
    case, options = random_stored_case(seed)
    for max_iter in (0, 2, 4, 8):
        model, warned = fit_recording(case, max_iter=max_iter, **options)
        assert len(warned) == (not model.converged)
        if model.converged:
            assert not case.separated
            assert_within_tol(case, model, options["tol"])
        elif warned[0] is flr.SeparationWarning:
            assert case.separated


@pytest.mark.parametrize("seed", [1031, 1100])
def test_a_slow_diagonal_gives_way_to_factors_before_the_steps_run_out(seed):
    """Nearly separable, in raw units, and with a factor that costs a thousand passes."""
    case, options = random_stored_case(seed, (12, 120), (260, 400), (3, 5))
    assert_optimal(case if case.l2 else replace(case, l2=10.0), **options)
