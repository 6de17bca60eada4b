import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlogreg as flr
from fastlogreg import reference

CLUSTERS = np.array(
    [[1, 3, 1, 2, 3, 3, 10, 9, 12, 14, 13], [2, 2, 3, 3, 3, 4, 11, 10, 13, 14, 12]]
).T
CLUSTER_LABELS = [1] * 6 + [0] * 5


def parameters(model):
    return np.append(model.intercept, model.coef)


def descend_briefly(X, y, max_iter=6, **keywords):
    with pytest.warns(flr.ConvergenceWarning, match="max_iter"):
        return flr.gradient_descent(X, y, learning_rate=0.5, max_iter=max_iter, **keywords)


def test_small_steps_are_not_convergence():
    keywords = {"learning_rate": 1e-4, "tol": 1e-4, "max_iter": 10_000, "standardize": False}
    with pytest.warns(flr.ConvergenceWarning, match="smaller than tol.*gradient") as caught:
        model = flr.gradient_descent(CLUSTERS.tolist(), CLUSTER_LABELS, **keywords)
    assert [warning.filename for warning in caught] == [__file__]
    assert (model.n_iter, model.converged, model.stop_reason) == (575, False, "small_step")
    assert_allclose(parameters(model), [0.0087171901, -0.0576538275, -0.0500041689], 0, 1e-10)
    assert np.sum(model.predict(CLUSTERS) == CLUSTER_LABELS) == 5
    history = reference.gradient_descent(CLUSTERS, CLUSTER_LABELS, **keywords)[2]
    assert_allclose(model.history, history, rtol=1e-12)


def test_separated_rows_are_reported():
    with pytest.warns(flr.SeparationWarning):
        model = flr.gradient_descent(CLUSTERS, CLUSTER_LABELS)
    assert (model.converged, model.stop_reason) == (False, "separation")
    assert_array_equal(model.predict(CLUSTERS), CLUSTER_LABELS)


@pytest.mark.parametrize("steps", [0, 1, 6])
def test_history_is_the_start_and_then_each_step(make_rows, steps):
    X, y = make_rows()
    model = descend_briefly(X, y, steps)
    assert (model.n_iter, len(model.history), model.stop_reason) == (steps, steps + 1, "max_iter")
    assert_allclose(model.history[0], np.log(2))
    final = reference.loss_and_gradient(X, y, model.coef, model.intercept)[0]
    assert_allclose([model.history[-1], model.objective], final, rtol=1e-13)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"l2": 5.0},
        {"standardize": False},
        {"fit_intercept": False},
        {"class_weight": "balanced"},
        {"sample_weight": np.linspace(0, 1e-3, 500)},
        {"offset": np.linspace(-2, 2, 500)},
        {"learning_rate": 1.0},
    ],
    ids=lambda keywords: next(iter(keywords), "defaults"),
)
def test_reaches_the_answer_of_fit(make_rows, seed, dtype, keywords):
    X, y = make_rows(500, 1 + 4 * seed, seed)
    X = X.astype(dtype)
    model = flr.gradient_descent(X, y, **keywords)
    shared = {k: v for k, v in keywords.items() if k not in ("standardize", "learning_rate")}
    assert model.converged
    assert_allclose(parameters(model), parameters(flr.fit(X, y, tol=1e-14, **shared)), atol=1e-6)


@pytest.mark.parametrize("l2", [0.0, 1.0])
def test_defaults_cope_with_any_units(make_rows, l2):
    X, y = make_rows(500, 4)
    X = X * [1e-2, 1, 1e3, 1e6] + [0, 2000, 0, 1e9]
    model = flr.gradient_descent(X, y, l2=l2)
    assert model.converged
    assert_allclose(model.objective, flr.fit(X, y, l2=l2).objective, rtol=2e-10)


def test_standardized_steps_ignore_units(make_rows):
    X, y = make_rows()
    plain, rescaled = descend_briefly(X, y), descend_briefly(X * [1e-6, 1, 1e6] + [0, 1e4, 0], y)
    assert_allclose(rescaled.history, plain.history, rtol=1e-10)
    assert_allclose(rescaled.coef * [1e-6, 1, 1e6], plain.coef, rtol=1e-9)


def test_a_constant_column_changes_nothing(make_rows):
    X, y = make_rows()
    padded = descend_briefly(np.column_stack((X, np.full(len(X), 0.1))), y)
    assert_allclose(parameters(padded), [*parameters(descend_briefly(X, y)), 0], rtol=1e-12)


@pytest.mark.parametrize(("column", "shift"), [(1.0, 0.0), (None, 1000.0)], ids=["ones", "far"])
def test_unstandardized_steps_are_the_textbook_ones(make_rows, column, shift):
    X, y = make_rows()
    X = X + shift if column is None else np.column_stack((np.full(len(X), column), X))
    keywords = {"learning_rate": 0.1 / (1 + shift**2), "standardize": False, "max_iter": 5}
    with pytest.warns(flr.ConvergenceWarning):
        model = flr.gradient_descent(X, y, tol=0, **keywords)
    coef, intercept, history = reference.gradient_descent(X, y, tol=0, **keywords)
    assert_allclose(model.history, history, rtol=1e-10)
    assert_allclose(parameters(model), [intercept, *coef], rtol=1e-6)


def test_the_intercept_is_not_penalised(make_rows):
    X, y = make_rows()
    model = flr.gradient_descent(X, y, l2=1e4)
    assert_allclose(model.predict_proba(X)[:, 1].mean(), y.mean(), rtol=1e-6)


@pytest.mark.parametrize(
    "keywords",
    [
        {"learning_rate": 1e3},
        {"learning_rate": 1e3, "max_iter": 20},
        {"learning_rate": 10, "l2": 1e3},
        {"learning_rate": 1e308, "l2": 1},
        {"learning_rate": 1e308, "standardize": False},
    ],
    ids=str,
)
def test_a_rate_that_diverges_says_so(make_rows, keywords):
    X, y = make_rows()
    with pytest.raises(ValueError, match=r"learning_rate=.* diverges"):
        flr.gradient_descent(100 * X, y, **keywords)


def test_init_resumes_a_descent(make_rows):
    X, y = make_rows()
    resumed = descend_briefly(X, y, 3, init=descend_briefly(X, y, 3))
    assert_allclose(resumed.history, descend_briefly(X, y, 6).history[3:], rtol=1e-13)


def test_callback_sees_each_entry_and_can_stop(make_rows):
    X, y = make_rows()
    seen = []

    def callback(entry):
        seen.append(entry)
        return entry.iteration == 3

    model = flr.gradient_descent(X, y, learning_rate=0.5, callback=callback)
    assert (model.stop_reason, model.converged) == ("callback", False)
    assert [entry.iteration for entry in seen] == [0, 1, 2, 3]
    assert_array_equal([entry.objective for entry in seen], model.history)
    costs = [reference.loss_and_gradient(X, y, entry.coef, entry.intercept)[0] for entry in seen]
    assert_allclose(costs, model.history, rtol=1e-13)
