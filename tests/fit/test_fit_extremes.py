"""Values far outside the ordinary: no-data markers, gaps in timestamps, weights near the limits."""

import decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastlogreg as flr


def signal(n_rows=2000, classes=2):
    """One column, and labels that rise with it. Row 0 has the lowest."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=n_rows)
    y = (z[:, None] * np.arange(classes) + rng.gumbel(size=(n_rows, classes))).argmax(axis=1)
    y[0] = 0
    return z, y


def others(kind, n_rows):
    rng = np.random.default_rng(1)
    if kind == "wide":
        return sparse.random_array((n_rows, 2500), density=0.002, random_state=rng).toarray()
    return np.eye(3)[rng.integers(0, 3, n_rows), : 3 * (kind == "one-hot")]


@pytest.mark.parametrize("marker", [1e13, 1e15, 3.4e38, 1e100])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kind", "l2", "n_rows"),
    [("none", 0, 2000), ("none", 1, 60_000), ("one-hot", 0, 2000), ("wide", 1, 2000)],
)
@pytest.mark.parametrize("side", ["right", "wrong"])
def test_one_huge_outlier(marker, storage, kind, l2, n_rows, side):
    """On the right side it is as good as absent. On the wrong one it holds its coefficient at 0."""
    if kind == "wide" and storage is np.asarray and marker > 1e15:
        pytest.skip("each of the steps on trust factors the row space again, which is slow")
    z, y = signal(n_rows)
    X = np.column_stack((z, others(kind, n_rows)))
    expected = flr.fit(X[1:, int(side == "wrong") :], y[1:], l2=l2).objective
    X[0, 0] = -marker if side == "right" else marker
    model = flr.fit(storage(X), y, l2=l2)
    assert model.converged
    assert model.objective * n_rows == pytest.approx(expected * (n_rows - 1), rel=1e-9)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("spread", [1, 100, 1e4])
def test_a_sparse_timestamp_with_a_gap(classes, spread):
    z, y = signal(classes=classes)
    X = np.column_stack((1.7e9 + spread * z, others("one-hot", len(z))))
    X[0, 0] = 0
    model = flr.fit(sparse.csr_array(X), y)
    assert model.converged
    assert model.objective == pytest.approx(flr.fit(X, y).objective, rel=1e-9)


def test_repeated_truths_are_one_truth():
    rng = np.random.default_rng(0)
    X = sparse.csr_array((np.ones(600, bool), rng.integers(0, 3, 600), np.arange(201) * 3))
    y = rng.random(200) < 0.5
    model, dense = flr.fit(X, y, l2=1), X.toarray()
    assert model.coef == pytest.approx(flr.fit(dense, y, l2=1).coef)
    assert model.decision_function(X) == pytest.approx(model.decision_function(dense))


@pytest.mark.parametrize("max_iter", [4, 5])
def test_polishing_keeps_to_max_iter(max_iter):
    z, y = signal(200)
    model = flr.fit(z[:, None], y, max_iter=max_iter, tol=1e-3, init=([0.0], 0.0))
    assert model.converged
    assert model.n_iter <= max_iter


def test_a_null_in_a_frame_is_located():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": pd.array([1, None, 3], "Int64")})
    with pytest.raises(ValueError, match="NaN at row 1, column 1"):
        flr.fit(frame, [0, 1, 0], l2=1)


def test_decimal_proportions_are_proportions():
    X, y = [[0], [1], [2]], ["0.2", "0.5", "0.8"]
    model = flr.fit(X, list(map(decimal.Decimal, y)))
    assert model.coef == pytest.approx([np.log(4)])


def test_a_missing_string_is_no_class():
    y = np.array(["a", np.nan, "b"], np.dtypes.StringDType(na_object=np.nan))
    with pytest.raises(ValueError, match=r"missing label .* at row 1"):
        flr.fit([[0], [1], [2]], y, l2=1)


def test_weights_and_penalties_at_the_limits():
    z, y = signal(200)
    with pytest.raises(ValueError, match="sample_weight is too small"):
        flr.fit(z[:, None], y, sample_weight=1e-320)
    model = flr.fit(z[:, None], y, l2=1e300, sample_weight=1e-20)
    assert model.converged
    assert model.intercept == pytest.approx(np.log(y.mean() / (1 - y.mean())))
