from itertools import pairwise

import numpy as np
from fit import cases
from fit.oracle import Case

import fastlogreg as flr


def cuts(n_rows, count, seed=0):
    """Uneven edges, with one empty batch at least."""
    inner = np.random.default_rng(seed).integers(0, n_rows + 1, count - 2)
    return np.sort([0, *inner, inner[0], n_rows])


class Counted:
    """A `make_iterator` that counts its calls."""

    def __init__(self, X, y, weights=None, count=9, seed=0):
        columns = (X, y) if weights is None else (X, y, weights)
        edges = pairwise(cuts(len(y), count, seed))
        self.batches = [tuple(each[first:last] for each in columns) for first, last in edges]
        self.calls = 0

    def __call__(self):
        self.calls += 1
        return iter(self.batches)


def batches(*columns, **options):
    return flr.Batches(Counted(*columns, **options))


def assert_same(model, expected, tol=1e-10):
    assert model.converged
    assert model.classes.tolist() == expected.classes.tolist()
    assert model.feature_names == expected.feature_names
    assert abs(model.objective / expected.objective - 1) <= 2 * tol
    size = 30 * tol**0.5 * np.abs(expected.coef).max()
    np.testing.assert_allclose(model.coef, expected.coef, atol=size)


def make_case(*shape, **options):
    return Case(*cases.make(*shape, **options))
