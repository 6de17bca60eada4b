import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastlogreg as flr

each_method = pytest.mark.parametrize(
    "method", ["decision_function", "predict_proba", "predict_log_proba", "predict"]
)


@pytest.mark.parametrize("fit", [flr.fit, flr.gradient_descent])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_types_of_a_fitted_model(make_rows, fit, dtype):
    X, y = make_rows()
    model = fit((10 * X).astype(dtype), y)
    assert (model.coef.shape, model.coef.dtype) == ((3,), np.float64)
    assert type(model.intercept) is type(model.objective) is float
    assert model.converged is True
    assert model.history.shape == (model.n_iter + 1,)
    assert model.history[-1] == model.objective
    assert model.n_passes >= 1
    assert model.feature_names is None


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-1, 1], np.int8),
        np.array([2.0, 7.0]),
        np.array([2**62, 2**62 + 1]),
        np.array(["ham", "spam!"]),
        np.array(["ham", "spam!"], object),
        np.array(["ham", "spam!"], np.dtypes.StringDType()),
    ],
    ids=repr,
)
@pytest.mark.parametrize("flip", [0, 1])
def test_labels_come_back_as_given(make_rows, classes, flip):
    X, y = make_rows()
    codes = y.astype(int) ^ flip
    model = flr.fit(X, classes[codes])
    assert_array_equal(model.classes, classes, strict=True)
    assert_array_equal(model.predict(X), classes[flr.fit(X, codes).predict(X)], strict=True)


def test_a_margin_of_zero_gives_the_second_class(make_model):
    model = make_model([1], classes=["no", "yes"])
    assert model.predict([[-1e-300], [-0.0], [0.0], [1e-300]]).tolist() == ["no"] + ["yes"] * 3


def test_both_columns_keep_their_tails(make_model):
    model, tiny = make_model([1]), 4.248354255291589e-18
    with np.errstate(all="raise"):
        assert_allclose(model.predict_proba([[40], [-40]]), [[tiny, 1], [1, tiny]], rtol=1e-15)
        logarithms = model.predict_log_proba([[40], [-800], [1e308]])
    assert_allclose(logarithms, [[-40, -tiny], [0, -800], [-1e308, 0]], rtol=1e-15)


@each_method
def test_no_rows_give_no_predictions(make_model, method):
    result = getattr(make_model([1, 2]), method)(np.empty((0, 2)))
    assert result.shape == ((0, 2) if "proba" in method else (0,))


@each_method
def test_a_model_fitted_with_an_offset_requires_one(make_rows, method):
    X, y = make_rows()
    predict = getattr(flr.fit(X, y, offset=np.sin(X[:, 0])), method)
    with pytest.raises(ValueError, match="offset is required"):
        predict(X)
    assert_array_equal(predict(X, offset=0), predict(X, offset=np.zeros(len(X))))


@each_method
@pytest.mark.parametrize("n_classes", [2, 3, 37])
@pytest.mark.parametrize("n_features", [0, 1, 8, 29])
def test_one_row_is_predicted_as_among_others(make_model, method, n_classes, n_features):
    rng, shape = np.random.default_rng(0), (n_classes,) * (n_classes > 2)
    model = make_model(
        rng.normal(size=(*shape, n_features)), rng.normal(size=shape), range(n_classes)
    )
    X = rng.normal(size=(4, n_features)) * [[0], [1], [1], [300]]
    X[2, ::2], offset = 0, rng.normal(size=(4, *shape))
    for rows in X, X.astype("f4"), X.astype(int, order="F"), sparse.csr_array(X):
        together = getattr(model, method)(rows, offset=offset)
        alone = [getattr(model, method)(rows[[at]], offset=offset[[at]]) for at in range(4)]
        assert_allclose(np.concatenate(alone), together, rtol=1e-11, atol=1e-300, strict=True)
        if rows is X and n_classes == 2:
            assert_array_equal(np.concatenate(alone), together)


@pytest.mark.parametrize("coef", [[0, 1e300], [[0, 1e300]] * 3])
def test_one_bad_row_is_named(make_model, coef):
    model = make_model(coef, classes=range(len(coef)))
    stray = sparse.csr_array([[1.0, 1.0]])
    stray.indices[1] = -1
    for row, message in (
        ([[np.inf, 0]], "inf at row 0"),
        ([[0, 1e9]], "overflow"),
        (stray, "damaged"),
    ):
        with pytest.raises(ValueError, match=message):
            model.predict_proba(row)


@each_method
@pytest.mark.parametrize("n_classes", [2, 5])
def test_csc_is_not_converted(make_model, method, n_classes, monkeypatch):
    rng, shape = np.random.default_rng(0), (n_classes,) * (n_classes > 2)
    model = make_model(rng.normal(size=(*shape, 9)), rng.normal(size=shape), range(n_classes))
    X, offset = rng.poisson(0.3, (50, 9)) * 1.0, rng.normal(size=(50, *shape))
    predict, stored = getattr(model, method), sparse.csc_array(X)
    assert_allclose(predict(stored[:1]), predict(X[:1]))
    with monkeypatch.context() as patch:
        patch.setattr(sparse.csc_array, "tocsr", None)
        assert_allclose(predict(stored, offset=offset), predict(X, offset=offset), strict=True)
    stored.data[0] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row {stored.indices[0]}, column 0"):
        predict(stored)


@pytest.mark.parametrize(("coef", "n_classes"), [([1], 3), ([[1]] * 3, 2), ([[1]] * 3, 4)])
def test_classes_that_do_not_fit_coef_are_refused(make_model, coef, n_classes):
    with pytest.raises(ValueError, match=f"has {n_classes} classes, but coef"):
        make_model(coef, classes=range(n_classes)).predict_proba([[1], [2]])


def test_a_data_frame_is_read_like_its_array(make_rows):
    X, y = make_rows()
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = flr.fit(frame, pd.Series(y).map({0: "no", 1: "yes"}))
    assert_allclose(model.predict_proba(frame), flr.fit(X, y).predict_proba(X), rtol=1e-8)


def test_a_model_is_frozen_and_pickles_without_its_rows(make_rows):
    X, y = make_rows(5000)
    model = flr.fit(X, y)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.intercept = 0.0
    pickled = pickle.dumps(model)
    assert len(pickled) < 5000
    assert_array_equal(pickle.loads(pickled).predict_proba(X), model.predict_proba(X))
