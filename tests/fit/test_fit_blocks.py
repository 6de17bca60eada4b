"""Fits that start without a whole factor: round, near-square and many-class ones."""

import numpy as np
import pytest
from scipy import sparse

import fastlogreg as flr
from fastlogreg._data.binary import BinaryData
from fastlogreg._data.low_rank import condensed

from .cases import assert_optimal, assert_separated, correlated, draw_classes, make
from .oracle import Case, SoftmaxCase


@pytest.fixture
def hessian_rows(monkeypatch):
    """The rows of each Hessian that a fit builds."""
    counts, build = [], BinaryData.hessian

    def counting(*args):
        hessian = build(*args)
        counts.append(hessian.n_rows)
        return hessian

    monkeypatch.setattr(BinaryData, "hessian", counting)
    return counts


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_uncorrelated_columns_need_no_factor(hessian_rows, fit_intercept):
    X, y = make(6000, 260, correlation=0)
    case = Case(X * np.geomspace(1, 100, 260), y, l2=1.0, fit_intercept=fit_intercept)
    assert assert_optimal(case).n_passes <= 25
    assert hessian_rows == []


def test_uncorrelated_sparse_columns_need_no_factor(hessian_rows):
    X, y = make(8000, 400, correlation=0)
    X *= np.random.default_rng(1).random(X.shape) < 0.05
    assert assert_optimal(Case(X, y, l2=1.0), X=sparse.csr_array(X)).n_passes <= 25
    assert hessian_rows == []


def test_without_a_penalty_they_need_a_small_one_for_the_proof(hessian_rows):
    # The signal saturates some rows, which must not start a search for separation.
    assert_optimal(Case(*make(6000, 260, correlation=0, strength=3.0)))
    assert 0 < sum(hessian_rows) < 2000


def test_correlated_columns_start_with_a_factor(hessian_rows):
    assert assert_optimal(Case(*make(6000, 260), l2=1.0)).n_passes <= 20
    assert hessian_rows


def test_separation_is_found_among_uncorrelated_columns():
    X, y = make(6000, 260, correlation=0)
    X[:, 0] = np.where(X[:, 0] > 0.5, y * X[:, 0], 0)
    assert_separated(Case(X, y))


def test_columns_that_only_look_round_still_converge():
    X, y = make(3000, 260, correlation=0)
    X[:, :40] = X[:, -40:] + X[:, :40] * np.geomspace(1e-4, 0.1, 40)
    assert assert_optimal(Case(X, y, l2=1e-3)).n_passes <= 60


@pytest.mark.parametrize("rank", [5, 40])
def test_condensed_rows_keep_the_strong_directions_and_add_nothing(rank):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 5)) @ rng.normal(size=(5, 90))
    rows += 1e-3 * rng.normal(size=rows.shape) * (rank == 5)
    kept = condensed(rows, rank, None)
    lost = np.linalg.eigvalsh(rows.T @ rows - kept.T @ kept) / np.sum(rows**2)
    assert kept.shape == (rank, 90)
    assert -1e-8 < lost.min() <= lost.max() < 1e-5


@pytest.mark.parametrize("bias", [0.0, 3.0])
def test_many_classes_take_a_factor_each(bias):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 60)) * np.arange(1, 61) ** -0.7 @ rng.normal(size=(60, 60))
    y = draw_classes(rng, X, 12, bias=np.linspace(0, bias, 12))
    assert assert_optimal(SoftmaxCase(X, y, l2=1.0)).n_passes <= 70


def test_a_negligible_penalty_is_proved_without_a_thousand_products():
    rng = np.random.default_rng(0)
    X = correlated(rng, 1200, 70, 0.999)
    y = draw_classes(rng, X, 9)
    assert assert_optimal(SoftmaxCase(X * np.geomspace(1, 1e6, 70), y, l2=1e-3)).n_passes <= 120


@pytest.mark.parametrize("l2", [0.0, 1e-3])
def test_gradient_descent_is_judged_by_an_exact_factor(l2):
    X, y = make(4000, 260, correlation=0)
    near = flr.fit(X, y, l2=l2, tol=1e-14)
    start = near.coef * (1 + 3e-6), near.intercept
    assert flr.gradient_descent(X, y, l2=l2, init=start, max_iter=0).converged
