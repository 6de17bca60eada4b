"""Each shape's route reaches the optimum, in few passes and little memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlogreg as flr

from .cases import SHAPES, assert_optimal, assert_separated, fit, make, on_route
from .oracle import Case

# About twice what is needed, so that tuning fits under them and a lost preconditioner does not.
MOST_PASSES = {
    "tiny": 16,
    "thinned": 16,
    "sampled": 12,
    "many columns": 25,
    "wide": 60,
    "square": 150,
}


def unscaled(X, orders=3):
    rng = np.random.default_rng(1)
    return (X + rng.normal(0, 10, X.shape[1])) * 10 ** rng.uniform(-orders, orders, X.shape[1])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("route", SHAPES)
def test_few_passes(route, order, dtype):
    case = on_route(route)
    case = replace(case, X=case.X.astype(dtype, order), l2=1.0)
    assert 1 <= assert_optimal(case).n_passes <= MOST_PASSES[route]


@pytest.mark.parametrize("route", ["thinned", "sampled", "many columns"])
def test_few_passes_on_raw_sorted_weighted_rows(route):
    case = on_route(route, correlation=0.99, bias=-2.0)
    rows, weights = np.argsort(case.y), np.random.default_rng(2).uniform(0.5, 2, len(case.y))
    case = Case(unscaled(case.X)[rows], case.y[rows], sample_weight=weights)
    assert assert_optimal(case).n_passes <= 1.5 * MOST_PASSES[route]


def test_a_sampled_start_with_many_columns():
    X, y = make(40_000, 100, correlation=0.9)
    assert assert_optimal(Case(X.astype(np.float32), y, l2=1.0)).n_passes <= 16


@pytest.mark.parametrize("route", SHAPES)
def test_same_bits_on_any_thread_count_and_inputs_untouched(route):
    case = on_route(route)
    case = replace(case, sample_weight=np.linspace(1, 2, len(case.y)), offset=case.X[:, 0] / 3)
    inputs = case.X, case.y, case.sample_weight, case.offset
    copies = [each.copy() for each in inputs]
    one, three = fit(case, n_threads=1), fit(case, n_threads=3)
    assert_array_equal(one.coef, three.coef)
    assert_array_equal(one.history, three.history)
    for given, copy in zip(inputs, copies, strict=True):
        assert_array_equal(given, copy)


WIDE = [(2, 300), (20, 100), (50, 400), (340, 360), (360, 340)]


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("l2", [1e-4, 1.0, 1e4])
@pytest.mark.parametrize("shape", WIDE, ids=str)
def test_wide_penalised(shape, l2, fit_intercept):
    X, y = make(*shape, correlation=0.9)
    y[:2] = 0, 1
    assert_optimal(Case(X + 1, y, l2, fit_intercept=fit_intercept))


@pytest.mark.parametrize("orders", [1, 3, 6])
@pytest.mark.parametrize("shape", WIDE[1:], ids=str)
def test_wide_unscaled(shape, orders):
    X, y = make(*shape)
    assert assert_optimal(Case(unscaled(X, orders), y, l2=1.0), max_iter=500).n_passes <= 500


@pytest.mark.parametrize("shape", WIDE[1:], ids=str)
def test_wide_with_one_timestamp_column(shape):
    X, y = make(*shape)
    X[:, 0] = 1.7e9 + 1e6 * X[:, 0]
    assert assert_optimal(Case(X, y, l2=1.0)).n_passes <= 500


@pytest.mark.parametrize("shape", WIDE[1:], ids=str)
def test_wide_unpenalised_is_separated(shape):
    X, y = make(*shape)
    X, weights = unscaled(X), np.arange(len(y)) % 4.0
    assert_array_equal(assert_separated(Case(X, y)).predict(X), y)
    model = assert_separated(Case(X, y, sample_weight=weights))
    assert_array_equal(model.predict(X)[weights > 0], y[weights > 0])


@pytest.mark.parametrize("shape", WIDE[1:], ids=str)
def test_wide_unpenalised_with_one_contradiction_is_still_separated(shape):
    X, y = make(*shape)
    X[1], y[:2] = X[0], (0, 1)
    assert_array_equal(assert_separated(Case(X, y)).predict(X[2:]), y[2:])


@pytest.mark.parametrize("shape", WIDE, ids=str)
def test_wide_unpenalised_proportions_are_interpolated(shape):
    X = unscaled(make(min(shape), max(shape))[0])
    y = np.linspace(0.1, 0.9, len(X))
    model = flr.fit(X, y)
    assert model.converged
    assert_allclose(model.predict_proba(X)[:, 1], y, atol=1e-4)


@pytest.mark.parametrize("n", [100, 390])
def test_wide_unpenalised_with_low_rank_has_an_optimum(n):
    X, y = make(n, 5)
    wide = X @ np.random.default_rng(1).normal(size=(5, 400))
    model = flr.fit(wide, y)
    assert model.converged
    assert_allclose(model.decision_function(wide), Case(X, y).optimum.margins, atol=1e-3)


def peak_bytes(X, y, **options):
    """The peak of a second fit: the first may compile."""
    flr.fit(X, y, l2=1.0, **options)
    tracemalloc.start()
    try:
        assert flr.fit(X, y, l2=1.0, **options).converged
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def large(n, d, dtype=np.float64, order="C"):
    rng = np.random.default_rng(0)
    X = np.empty((n, d), dtype, order)
    for start in range(0, n, step := 1 + 2**20 // d):
        X[start : start + step] = rng.integers(-9, 10, X[start : start + step].shape, np.int8)
    return X, X[:, 0] + 5 * rng.logistic(size=n) > 0


@pytest.mark.parametrize("storage", ["C", "F", "float32", "int16", "strided"])
def test_a_large_table_is_not_copied(storage):
    dtype = storage if storage in ("float32", "int16") else np.float64
    X, y = large(600_000, 40, dtype, "F" if storage == "F" else "C")
    assert peak_bytes(X[:, ::2] if storage == "strided" else X, y) < 64e6


def test_memory_does_not_hold_a_vector_over_the_rows():
    # One float64 for each row is already over the allowance.
    X, y = large(9_000_000, 2, np.float32)
    weights = np.ones(len(y), np.float32)
    assert peak_bytes(X, y, sample_weight=weights, class_weight="balanced", offset=weights) < 64e6


def test_memory_with_many_columns_is_a_few_square_arrays():
    assert peak_bytes(*large(20_000, 600)) < 64e6 + 4 * 8 * 600**2


@pytest.mark.parametrize("shape", [(100, 20_000), (600, 20_000)], ids=str)
def test_nothing_square_for_very_wide_data(shape):
    assert peak_bytes(*large(*shape)) < 64e6
