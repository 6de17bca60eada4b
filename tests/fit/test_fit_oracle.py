"""The oracle is itself checked, against closed forms and 50-digit arithmetic."""

import mpmath
import numpy as np
import pytest

from .cases import make
from .oracle import Case


def test_two_groups_have_their_own_log_odds():
    X, y = np.repeat([[0.0], [1.0]], 4, axis=0), np.array([1, 0, 0, 0, 1, 1, 1, 0])
    best = Case(X, y).optimum
    assert (best.intercept, *best.coef) == pytest.approx((-np.log(3), np.log(9)), rel=1e-12)


def test_optimum_is_the_root_of_an_exact_gradient():
    X, y = make(30, 1)
    weights, offset = np.linspace(1, 3, 30), np.linspace(-1, 1, 30)
    best = Case(X + 1000, y, 0.5, weights, offset).optimum
    rows = np.column_stack([X + 1000, y, weights, offset]).tolist()

    def gradient(intercept, coef):
        slopes = [(w * (mpmath.sigmoid(intercept + coef * x + o) - t), x) for x, t, w, o in rows]
        return sum(slope for slope, _ in slopes), mpmath.fdot(slopes) + coef / 2

    with mpmath.workdps(50):
        root = mpmath.findroot(gradient, (best.intercept, float(best.coef[0])), verify=True)
    assert (best.intercept, *best.coef) == pytest.approx(list(map(float, root)), rel=1e-11)


@pytest.mark.parametrize(
    ("x", "y", "separated"),
    [
        ([0, 1, 2, 3], [0, 0, 1, 1], True),
        ([0, 1, 1, 2], [0, 0, 1, 1], True),
        ([0, 1, 2, 3], [0, 1, 0, 1], False),
        ([0, 1, 2, 3], [0, 0.5, 1, 1], True),
        ([0, 1, 2, 3], [0, 0.5, 0.5, 1], False),
    ],
)
def test_linear_programme(x, y, separated):
    assert Case(np.array(x, float)[:, None], np.array(y)).separated is separated
