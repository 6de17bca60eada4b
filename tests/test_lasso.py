"""`fit` with l1, penalty_factor, scale_penalty and bounds."""

import numpy as np
import pandas as pd
import pytest
from optimality import Judge
from penalised_cases import correlated, draw_labels, problem
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import fastlogreg as flr
from fastlogreg._solvers.lasso import proximal, segments


def rows(n_rows=400, n_columns=8, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = correlated(rng, n_rows, n_columns)
    return X, draw_labels(rng, X, classes)


def assert_optimal(X, y, limit=1e-5, **options):
    model, judge = flr.fit(X, y, **options), Judge(X, y, **options)
    assert model.converged
    assert judge.violation(model.coef, model.intercept) < limit
    assert model.objective == pytest.approx(judge.objective(model.coef, model.intercept), rel=1e-9)
    return model


@pytest.fixture(params=["small", "matrix", "columns"])
def _each_model(request, monkeypatch):
    if request.param != "small":
        monkeypatch.setattr(segments, "_SMALL_HESSIAN", 0)
    if request.param == "columns":
        monkeypatch.setattr(proximal, "prefers_matrix", lambda *_, **__: False)


@pytest.mark.usefixtures("_each_model")
@pytest.mark.parametrize("seed", range(60))
def test_crossed_options_meet_the_optimality_conditions(seed):
    X, y, options = problem(seed)
    assert_optimal(X, y, 1e-4 if X.dtype == np.float32 else 1e-5, **options)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
def test_it_matches_a_tight_saga(classes, l1_ratio):
    X, y = rows(200, 10, classes)
    peer = LogisticRegression(
        C=1 / 6, l1_ratio=l1_ratio, solver="saga", tol=1e-12, max_iter=100_000, random_state=0
    ).fit(X, y)
    model = flr.fit(X, y, l1=6 * l1_ratio, l2=6 * (1 - l1_ratio))
    np.testing.assert_allclose(model.coef, peer.coef_.squeeze(), atol=1e-7)
    np.testing.assert_allclose(model.intercept, peer.intercept_.squeeze(), atol=1e-7)
    assert np.array_equal(model.coef == 0, peer.coef_.squeeze() == 0)
    assert (model.coef == 0).any()


def test_a_large_fit_starts_from_a_sample_and_has_the_same_bits_on_any_threads():
    X, y = rows(60_000, 40)
    model = assert_optimal(X, y, l1=100.0)
    assert model.history[0] < 1.01 * model.objective
    assert np.array_equal(flr.fit(X, y, l1=100.0, n_threads=1).coef, model.coef)


@pytest.mark.parametrize("classes", [2, 3])
def test_thousands_of_sparse_coefficients(classes):
    rng = np.random.default_rng(0)
    X = sparse.random_array((1500, 5000), density=0.004, random_state=rng, format="csr")
    y = rng.integers(classes, size=1500)
    assert np.count_nonzero(assert_optimal(X, y, l1=0.2).coef) > 800


@pytest.mark.usefixtures("_each_model")
@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
def test_shifts_and_units_change_neither_the_answer_nor_the_work(store):
    X, y = rows()
    plain, units = flr.fit(X, y, l1=5.0, l2=1.0, scale_penalty=True), 10.0 ** np.arange(-4, 4)
    raw = flr.fit(store((X + 1e6) * units), y, l1=5.0, l2=1.0, scale_penalty=True)
    np.testing.assert_allclose(raw.coef * units, plain.coef, atol=1e-4)
    assert raw.n_iter <= plain.n_iter + 3


@pytest.mark.parametrize("l2", [0.0, 0.005])
def test_columns_as_smooth_as_spectra(l2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 1500)).cumsum(axis=1).cumsum(axis=1)
    y = X[:, 700] / X[:, 700].std() - X[:, 900] / X[:, 900].std() + rng.logistic(size=150) / 20 > 0
    assert_optimal(X, y * 1, 1e-6, l1=0.01, l2=l2, scale_penalty=True)


def test_sparse_columns_with_near_twins():
    rng = np.random.default_rng(0)
    first = sparse.random_array((3000, 1500), density=0.004, random_state=rng, format="csr")
    second = first.copy()
    second.data *= 1 + rng.normal(size=first.nnz) / 100
    X = sparse.hstack((first, second), "csr")
    y = first @ rng.normal(size=1500) + rng.logistic(size=3000) > 0
    best = flr.fit(X, y, l1=1.0, tol=1e-15).objective
    assert flr.fit(X, y, l1=1.0).objective < best * (1 + 1e-10)
    assert flr.fit_path(X, y, strengths=[2, 1.5, 1]).models[2].objective < best * (1 + 1e-7)


@pytest.mark.usefixtures("_each_model")
def test_a_sparse_timestamp_with_gaps():
    X, y = rows()
    X[:, 0] = np.where(np.arange(len(X)) % 97, 1.7e9 + 1e4 * X[:, 0], 0.0)
    assert_optimal(sparse.csr_array(X), y, l1=2.0)


@pytest.mark.usefixtures("_each_model")
@pytest.mark.parametrize("size", [1e6, 1e12, 1e38])
@pytest.mark.parametrize("side", [1, -1])
def test_an_outlier_does_not_hold_its_column_back(size, side):
    X, y = rows()
    clean = flr.fit(X[1:], y[1:], l1=2.0)
    column = np.argmax(np.abs(clean.coef))
    X[0, column] = size * side * np.sign(clean.coef[column]) * (2 * y[0] - 1)
    bounds = np.where(np.arange(8) == column, [[0.0], [0.0]], [[-np.inf], [np.inf]])
    # On its own side the row costs nothing. On the other it holds the coefficient near zero.
    expected = clean if side == 1 else flr.fit(X[1:], y[1:], l1=2.0, bounds=tuple(bounds))
    for model in flr.fit(X, y, l1=2.0), flr.fit_path(X, y, strengths=[4.0, 2.0]).models[1]:
        assert model.converged
        np.testing.assert_allclose(model.coef, expected.coef, atol=3e-3)


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
def test_scale_penalty_is_the_penalty_on_standardised_columns(store, classes):
    X, y = rows(classes=classes)
    X, weights = X * np.arange(1, 9) + 3, 1.0 + np.arange(len(X)) % 3
    deviations = np.repeat(X, weights.astype(int), axis=0).std(axis=0)
    options = {"l1": 9.0, "l2": 4.0, "sample_weight": weights}
    model = flr.fit(store(X), y, scale_penalty=True, **options)
    np.testing.assert_allclose(
        model.coef * deviations, flr.fit(X / deviations, y, **options).coef, atol=1e-9
    )


@pytest.mark.parametrize("shape", [(400, 8), (60, 3000)])
@pytest.mark.parametrize("l1", [0.0, 3.0])
def test_a_zero_factor_leaves_a_column_free(shape, l1):
    X, y = rows(*shape)
    factors = np.linspace(0.5, 2, shape[1]) * (np.arange(shape[1]) > 0)
    assert assert_optimal(X, y, l1=l1, l2=1.0, penalty_factor=factors).coef[0] != 0


def test_bounds_hold_exactly_and_may_exclude_zero():
    X, y = rows()
    free = flr.fit(X, y)
    lower, upper = free.coef - 1, free.coef + 1
    lower[0], upper[1] = free.coef[0] + 0.3, free.coef[1] - 0.3
    lower[2] = upper[2] = 0.7
    model = assert_optimal(X, y, 1e-12, bounds=(lower, upper))
    assert model.coef[:3].tolist() == [lower[0], upper[1], 0.7]
    loose = flr.fit(X, y, bounds=([None] * 8, 100))
    np.testing.assert_allclose(loose.coef, free.coef, atol=1e-9)


def with_rare_indicator():
    X, y = rows(2000)
    rare = np.zeros(len(X))
    rare[np.flatnonzero(y == 1)[:5]] = 1.0
    return np.column_stack((rare, X)), y


@pytest.mark.parametrize(
    "options",
    [
        {"l1": 2.0, "penalty_factor": np.arange(9) > 0},
        {"l2": 2.0, "penalty_factor": np.arange(9) > 0},
        {"bounds": (0, None)},
    ],
)
def test_a_free_column_that_separates_is_named(options):
    with pytest.warns(flr.SeparationWarning, match="by column 0 of X"):
        model = flr.fit(*with_rare_indicator(), **options)
    assert (model.converged, model.stop_reason) == (False, "separation")


@pytest.mark.parametrize(
    "options",
    [
        {"l1": 1e-3, "penalty_factor": np.arange(9) != 1},
        {"l2": 1e-6, "penalty_factor": np.arange(9) != 1},
        {"bounds": (None, 0)},
        {"bounds": (None, 30)},
    ],
)
def test_a_penalty_or_a_bound_on_that_column_is_enough(options):
    assert_optimal(*with_rare_indicator(), **options)


def test_complete_separation_by_a_free_column():
    X, _ = rows()
    with pytest.warns(flr.SeparationWarning, match="column 0"):
        model = flr.fit(X, X[:, 0] > 0, l1=1.0, penalty_factor=np.arange(8) > 0)
    assert np.array_equal(model.predict(X), X[:, 0] > 0)


@pytest.mark.parametrize("l1", [1e-12, 1e300])
def test_extreme_strengths(l1):
    X, y = rows()
    expected = flr.fit(X, y).coef * (l1 < 1)
    np.testing.assert_allclose(flr.fit(X, y, l1=l1).coef, expected, atol=1e-9)


@pytest.mark.parametrize("shape", [(400, 8), (50, 600)])
def test_history_callback_init_and_max_iter(shape):
    (X, y), seen = rows(*shape), []
    model, judge = flr.fit(X, y, l1=1.0, callback=seen.append), Judge(X, y, l1=1.0)
    values = [judge.objective(each.coef, each.intercept) for each in seen]
    np.testing.assert_allclose(model.history, values, rtol=1e-12)
    assert (np.diff(model.history) <= 1e-15).all()
    assert flr.fit(X, y, l1=1.0, init=model).n_iter <= 1
    stopped = flr.fit(X, y, l1=1.0, callback=lambda step: step.iteration == 1)
    assert (stopped.n_iter, stopped.stop_reason, stopped.converged) == (1, "callback", False)
    with pytest.warns(flr.ConvergenceWarning, match="max_iter"):
        assert flr.fit(X, y, l1=1.0, max_iter=2).n_iter == 2
    far = flr.fit(X, y, l1=1.0, bounds=(-5, 5), init=(np.full(shape[1], 1e6), 0.0))
    assert far.objective == pytest.approx(model.objective, rel=1e-9)


def test_init_is_matched_by_name():
    X, y = rows()
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    model = flr.fit(frame, y, l1=1.0)
    again = flr.fit(frame.iloc[:, ::-1], y, l1=1.0, init=model)
    assert again.history[0] == pytest.approx(model.objective)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1": -1}, "l1 must be at least 0"),
        ({"l1": np.nan}, "l1 must be finite"),
        ({"penalty_factor": [1, 2]}, "penalty_factor must be a number or have one for each"),
        ({"penalty_factor": [1] * 7 + [-1]}, "not negative, but is -1.0 at column 7"),
        ({"penalty_factor": np.inf}, "penalty_factor must be finite"),
        ({"scale_penalty": "yes"}, "scale_penalty must be True or False"),
        ({"bounds": 0}, "bounds must be a pair"),
        ({"bounds": [(0, 1)] * 8}, "bounds must be a pair"),
        ({"bounds": [(0, 1)] * 2}, "could be a pair for each column"),
        ({"bounds": (1, 0)}, "at most the upper"),
        ({"bounds": (np.nan, 0)}, "bounds' lower must be finite"),
        ({"bounds": (np.inf, None)}, "bounds' lower must be finite"),
        ({"progress": 1}, "progress must be True or False"),
        ({"l1": 1, "device": "cuda"}, "l1 needs X in this process's memory"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        flr.fit(*rows(), **options)


@pytest.mark.parametrize("shape", [(400, 8), (50, 600)])
def test_a_bad_value_is_found_in_any_column(shape):
    X, y = rows(*shape)
    X[33, 5] = np.nan
    for call in (lambda: flr.fit(X, y, l1=1e9), lambda: flr.fit_path(X, y)):
        with pytest.raises(ValueError, match="NaN at row 33, column 5"):
            call()
