"""Three or more classes, dense and sparse: the options, the edges, and scikit-learn's answer."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

import fastlogreg as flr
from fastlogreg import reference

each_storage = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])


def problem(classes, n_rows=240, n_features=4):
    rng = np.random.default_rng(classes)
    X = (rng.normal(size=(n_rows, n_features)) + 0.5) * (rng.random((n_rows, n_features)) < 0.7)
    margins = X @ rng.normal(size=(n_features, classes)) / np.sqrt(n_features)
    return X, (margins + rng.gumbel(size=margins.shape)).argmax(axis=1)


def joined(coef, intercept):
    return np.concatenate((np.asarray(intercept)[..., None], coef), axis=-1)


def test_the_reference_has_the_derivatives_of_its_loss():
    (X, y), rng = problem(3), np.random.default_rng(0)
    options = {"l2": 2.0, "sample_weight": rng.random(240), "offset": rng.normal(size=(240, 3))}
    theta, steps = rng.normal(size=(3, 5)), 1e-5 * np.eye(15).reshape(15, 3, 5)

    def evaluate(at):
        J, *gradients = reference.loss_and_gradient(X, y, at[:, 1:], at[:, 0], **options)
        return np.append(J, joined(*gradients))

    slopes = np.array([evaluate(theta + step) - evaluate(theta - step) for step in steps]) / 2e-5
    assert_allclose(evaluate(theta)[1:], slopes[:, 0], atol=1e-9)
    hessian = reference.hessian(X, theta[:, 1:], theta[:, 0], **options)
    assert_allclose(hessian, slopes[:, 1:], atol=1e-9)
    assert_allclose(reference.log_softmax(X), special.log_softmax(X, axis=1), atol=1e-14)


@pytest.mark.parametrize("method", ["fit", "gradient_descent"])
@pytest.mark.parametrize(
    ("store", "classes"), [(np.asarray, 3), (sparse.csr_array, 5), (sparse.csc_array, 2)]
)
def test_every_combination_of_options(method, store, classes):
    (X, y), rng = problem(classes), np.random.default_rng(0)
    outputs = (classes,) if classes > 2 else ()
    choices = {
        "l2": [0.0, 3.0],
        "sample_weight": [None, rng.integers(4, size=len(y))],
        "class_weight": [None, "balanced", {1: 2.5}],
        "offset": [None, rng.normal(size=(len(y), *outputs))],
        "fit_intercept": [True, False],
        "init": [None, (rng.normal(size=(*outputs, 4)), rng.normal(size=outputs))],
    }
    for values in itertools.product(*choices.values()):
        options, seen = dict(zip(choices, values, strict=True)), []
        model = getattr(flr, method)(store(X), y, callback=seen.append, **options)
        weights = np.ones(len(y)) if options["sample_weight"] is None else options["sample_weight"]
        if options["class_weight"] == "balanced":
            weights = weights * weights.sum() / (classes * np.bincount(y, weights)[y])
        elif options["class_weight"]:
            weights = weights * np.where(y == 1, 2.5, 1)
        plain = {"l2": options["l2"], "offset": options["offset"], "sample_weight": weights}
        best = reference.fit(X, y, fit_intercept=options["fit_intercept"], **plain)
        assert model.converged
        assert_allclose(joined(model.coef, model.intercept), joined(*best), atol=1e-4)
        assert_array_equal([each.objective for each in seen], model.history)
        for each in (seen[0], seen[-1], model):
            J = reference.loss_and_gradient(X, y, each.coef, each.intercept, **plain)[0]
            assert_allclose(each.objective, J, rtol=1e-12)


@each_storage
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("classes", [2, 3, 9])
def test_descent_takes_the_textbook_steps(classes, standardize, store):
    X, y = problem(classes)
    X[:, 0] += 9
    options = {"learning_rate": 0.02, "standardize": standardize, "max_iter": 20, "l2": 2.0}
    options["sample_weight"] = np.arange(len(y)) % 4
    with pytest.warns(flr.ConvergenceWarning, match="max_iter"):
        model = flr.gradient_descent(store(X), y, **options)
    coef, intercept, history = reference.gradient_descent(X, y, **options)
    assert_allclose(joined(model.coef, model.intercept), joined(coef, intercept), atol=1e-11)
    assert_allclose(model.history, history, rtol=1e-11)


@each_storage
@pytest.mark.parametrize("method", [flr.fit, flr.gradient_descent])
def test_a_callback_stops_the_fit(method, store):
    X, y = problem(4)
    model = method(store(X), y, callback=lambda record: record.iteration == 1)
    assert (model.n_iter, model.stop_reason, model.converged) == (1, "callback", False)


@each_storage
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("classes", "l2"), [(2, 1.0), (3, 0.1), (12, 5.0)])
def test_scikit_learn_agrees(classes, l2, fit_intercept, store):
    X, y = problem(classes, 600, 10)
    weights, options = 1 + np.arange(600) % 3, {"fit_intercept": fit_intercept}
    options["class_weight"] = {0: 2.0, 1: 0.5}
    peer = LogisticRegression(C=1 / l2, solver="newton-cholesky", tol=1e-12, **options)
    peer.fit(X, y, sample_weight=weights)
    model = flr.fit(store(X), y, l2=l2, sample_weight=weights, tol=1e-15, **options)
    assert_allclose(np.atleast_2d(model.coef), peer.coef_, atol=1e-6)
    assert_allclose(model.intercept, peer.intercept_, atol=1e-6)
    assert_allclose(model.predict_proba(store(X)), peer.predict_proba(X), atol=1e-6)


@each_storage
def test_iris_is_separated_by_setosa_alone(store):
    X, y = load_iris(return_X_y=True)
    with pytest.warns(flr.SeparationWarning, match="l2"):
        model = flr.fit(store(X), y)
    assert (model.converged, model.stop_reason) == (False, "separation")
    assert_array_equal(model.predict(X) == 0, y == 0)
    assert np.mean(model.predict(X) == y) >= 0.97


@pytest.mark.parametrize("names", [["a", "b", "c"], [-7, 0, 10**12], [-1.0, 2.0, 5.0]], ids=str)
def test_labels_come_back_as_given(names):
    (X, y), names = problem(3), np.array(names)
    model = flr.fit(X, names[y], class_weight={names[2].item(): 3})
    assert_array_equal(model.classes, names, strict=True)
    assert_array_equal(model.predict(X), names[flr.fit(X, y, class_weight={2: 3}).predict(X)])


@each_storage
@pytest.mark.parametrize("size", [50, 800, 1e5, 1e300])
def test_huge_margins(make_model, size, store):
    X, coef = np.array([[size], [-size], [0]]), np.array([[1.0], [0.0], [-1.0]])
    model, expected = make_model(coef, np.zeros(3), range(3)), reference.log_softmax(X @ coef.T)
    assert_allclose(model.predict_log_proba(store(X)), expected, rtol=1e-13)
    assert_allclose(model.predict_proba(store(X)), np.exp(expected), rtol=1e-13)
    assert_array_equal(model.predict(store(X)), [0, 2, 0])
    assert_allclose(flr.loss_and_gradient(store(X[:1]), [2], coef)[0], 2 * size)
    assert_allclose(flr.log_loss([0], logits=X[:1] @ coef.T), np.exp(-size), rtol=1e-13)


def test_non_finite_logits_give_the_limits():
    assert flr.log_loss([0], logits=[[np.inf, 0, -np.inf]]) == 0
    assert flr.log_loss([1], logits=[[np.inf, 0, 0]]) == np.inf
    assert flr.log_loss([2], logits=[[0, 0, -np.inf]]) == np.inf
    assert flr.log_loss([0], logits=[[0, 0, -np.inf]]) == pytest.approx(np.log(2))
    for at in range(3):
        assert np.isnan(flr.log_loss([0], logits=[np.roll([np.nan, 0, 0], at)]))


def test_two_rows_of_coef_are_the_binary_loss():
    X, y = problem(2)
    J, by_coef, _ = flr.loss_and_gradient(X, y, [np.zeros(4), X[0]], [0, 0.5])
    binary = flr.loss_and_gradient(X, y, X[0], 0.5)
    assert_allclose([J, *by_coef[1]], [binary[0], *binary[1]], rtol=1e-12)


@pytest.mark.parametrize("label", [-1, 3, 0.5, np.nan])
def test_a_label_that_is_no_class_index(label):
    y, message = [0, label], r"^y must be a class index from 0 to 2, .* at row 1"
    with pytest.raises(ValueError, match=message):
        flr.log_loss(y, logits=np.zeros((2, 3)))
    with pytest.raises(ValueError, match=message):
        flr.loss_and_gradient(np.ones((2, 1)), y, np.zeros((3, 1)))


@each_storage
def test_offsets_of_any_storage_and_a_scalar(store):
    X, y = problem(3)
    offset = np.random.default_rng(0).integers(-2, 3, (len(y), 3))
    model = flr.fit(store(X), y, offset=offset.astype(float))
    for same in (offset, np.asfortranarray(offset, float), offset.astype("f4"), offset.tolist()):
        assert_allclose(flr.fit(store(X), y, offset=same).coef, model.coef, atol=1e-12)
        assert_allclose(model.decision_function(0 * X, offset=same), model.intercept + offset)
    assert_allclose(flr.fit(store(X), y, offset=7).coef, flr.fit(X, y).coef, atol=1e-5)
    with pytest.raises(ValueError, match=r"^offset is required"):
        model.predict(store(X))


@pytest.mark.parametrize("method", [flr.fit, flr.gradient_descent])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": np.zeros(6)}, r"^offset must have a value for each row and class"),
        ({"offset": np.diag([0, np.inf, 0]).repeat(2, 0)}, r"^offset must be finite.* row 2"),
        ({"init": (np.zeros(1), 0.0)}, r"^init's coef .* \(3, 1\)"),
        ({"init": (np.zeros((3, 1)), np.zeros(2))}, r"^init's intercept has shape"),
        ({"sample_weight": [1, 1, 0] * 2}, r"^sample_weight leaves class 'c'"),
        ({"sample_weight": [1, 1, 1, -1, 1, 1]}, r"^sample_weight .* row 3"),
        ({"class_weight": {"b": 0}}, r"^class_weight leaves class 'b'"),
    ],
)
def test_bad_options_are_named(method, options, message):
    with pytest.raises(ValueError, match=message):
        method(np.arange(6.0)[:, None], list("abcabc"), **options)


def test_more_classes_than_fit_in_a_byte():
    X, y = problem(2, 900, 2)[0], np.arange(900) % 300
    model = flr.fit(X, y, l2=1.0)
    _, *gradients = reference.loss_and_gradient(X, y, model.coef, model.intercept, l2=1.0)
    assert_allclose(joined(*gradients), 0, atol=1e-5)
