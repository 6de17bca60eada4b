"""Rows that a sample misrepresents may cost passes, but never the optimum."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastlogreg as flr

from .cases import SHAPES, TALL, assert_optimal, draw_labels, make, on_route
from .oracle import Case


@pytest.mark.parametrize("l2", [0.0, 1.0])
@pytest.mark.parametrize("row", [0, 54_321, -1])
def test_one_positive_in_100_000(row, l2):
    X, y = make(100_000, 3)[0], np.zeros(100_000)
    y[row] = 1
    assert assert_optimal(Case(X, y, l2)).n_passes <= 30


def test_an_indicator_set_in_5_of_2_million_rows():
    X, y = make(2_000_000, 1)
    rows, flag = [3, 400_001, 900_017, 1_500_000, 1_999_999], np.zeros(len(y))
    flag[rows], y[rows] = 1, [1, 1, 0, 1, 1]
    case = Case(np.column_stack([X, flag]), y)
    model = assert_optimal(case)
    # Five rows weigh so little that the gap leaves their coefficient looser than the rest.
    assert model.coef[1] == pytest.approx(case.optimum.coef[1], abs=0.03)
    assert model.n_passes <= 25


@pytest.mark.parametrize("order", ["label", "column", "alternating"])
@pytest.mark.parametrize("route", TALL)
def test_sorted_rows(route, order):
    case = on_route(route, bias=-1.0)
    rows = np.argsort(case.X[:, 0] if order == "column" else case.y, kind="stable")
    if order == "alternating":
        rows = rows.reshape(2, -1).T.ravel()
    assert assert_optimal(Case(case.X[rows], case.y[rows])).n_passes <= 25


@pytest.mark.parametrize("route", TALL)
def test_rows_that_drift_with_time(route):
    X = on_route(route).X
    time = np.linspace(-1, 1, len(X))
    y = draw_labels(np.random.default_rng(1), 3 * time * X[:, 0] + X[:, 1] + 2 * time)
    X = X * np.exp(3 * time[:, None]) + 5 * time[:, None]
    assert_optimal(Case(np.column_stack([X, 1.7e9 + 1e7 * time]), y))


@pytest.mark.parametrize("size", [1e3, 1e6, 1e10])
@pytest.mark.parametrize("side", ["agreeing", "contradicting"])
@pytest.mark.parametrize("route", TALL)
def test_a_few_huge_outliers(route, side, size):
    case = on_route(route)
    slopes = case.optimum.coef
    X, y = case.X.copy(), case.y.copy()
    for column, row in enumerate([1, len(y) // 2, -1]):
        X[row, column] = size
        y[row] = (slopes[column] > 0) == (side == "agreeing")
    assert_optimal(Case(X, y))


@pytest.mark.parametrize("route", SHAPES)
def test_weights_over_12_orders_of_magnitude(route):
    case = on_route(route)
    weights = 10 ** np.random.default_rng(1).uniform(-6, 6, len(case.y))
    assert_optimal(replace(case, sample_weight=weights))


@pytest.mark.parametrize("route", TALL)
def test_a_few_rows_hold_nearly_all_the_weight(route):
    case = on_route(route)
    weights = np.full(len(case.y), 1e-6)
    weights[7 :: len(weights) // 40] = 1e6
    assert_optimal(replace(case, sample_weight=weights))


@pytest.mark.parametrize("factor", [1e-100, 1e100])
@pytest.mark.parametrize("route", SHAPES)
def test_the_unit_of_weight_is_irrelevant(route, factor):
    case = on_route(route)
    assert_optimal(replace(case, l2=case.l2 * factor, sample_weight=np.full(len(case.y), factor)))


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 0.5, 1: 4.0}], ids=str)
@pytest.mark.parametrize("route", SHAPES)
def test_integer_weights_equal_repeated_rows(route, class_weight):
    case = on_route(route, bias=-1.0)
    counts = np.random.default_rng(1).integers(0, 4, len(case.y))
    options = {"l2": 2.0, "class_weight": class_weight, "tol": 1e-14}
    weighted = flr.fit(case.X, case.y, sample_weight=counts, **options)
    repeated = flr.fit(case.X.repeat(counts, axis=0), case.y.repeat(counts), **options)
    assert_allclose(weighted.coef, repeated.coef, atol=1e-6)
    assert weighted.intercept == pytest.approx(repeated.intercept, abs=1e-6)
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-12)


@pytest.mark.parametrize("route", SHAPES)
def test_a_zero_weight_equals_a_dropped_row(route):
    case = on_route(route)
    kept = np.arange(len(case.y)) >= 0.6 * len(case.y)
    # Dropped rows are the majority and wild, and only they vary in the last column.
    case.X[~kept] *= 1e12
    case.X[kept, -1] = 3.0
    model = assert_optimal(replace(case, sample_weight=kept * 1.0))
    dropped = flr.fit(case.X[kept], case.y[kept], l2=case.l2)
    assert model.coef[-1] == 0
    assert_allclose(model.coef, dropped.coef, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"sample_weight": [1, 0, 1, 0]},
        {"sample_weight": [1, 0, 1, 0], "class_weight": "balanced"},
        {"class_weight": {"spam": 0}},
    ],
)
def test_a_class_without_weight_is_named(options):
    with pytest.raises(ValueError, match="'spam'"):
        flr.fit([[0], [1], [2], [3]], ["ham", "spam", "ham", "spam"], **options)
