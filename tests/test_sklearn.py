import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import fastlogreg as flr
from fastlogreg import LogisticRegression, LogisticRegressionCV

# scikit-learn, solved tightly enough to compare coefficients. Its saga needs weights up to 1.
TIGHT = {"solver": "newton-cg", "random_state": 0, "tol": 1e-10, "max_iter": 10_000}
both_kinds = pytest.mark.parametrize("kind", [LogisticRegression, LogisticRegressionCV])
both_counts = pytest.mark.parametrize("n_classes", [2, 3])


@pytest.fixture(scope="module")
def make_classes(make_rows):
    def make(n_classes=2):
        X, y = make_rows(120, 4)
        indices = y.astype(int) + (n_classes > 2) * (np.arange(120) % 3 == 0)
        return X - X.mean(axis=0), np.array(["a", "b", "c"])[indices]

    return make


def quietly(call, *arguments, **keywords):
    """Without scikit-learn's notices of coming changes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return call(*arguments, **keywords)


def fitted_attributes(estimator):
    return {name: value for name, value in vars(estimator).items() if name.endswith("_")}


def assert_same_fit(ours, theirs, tolerance=1e-5):
    def compare(name, found, expected):
        if isinstance(expected, dict):
            assert list(found) == list(expected)
            for label in expected:
                compare(name, found[label], expected[label])
            return
        assert type(found) is type(expected), name
        found, expected = np.asarray(found), np.asarray(expected)
        assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind), name
        if found.dtype.kind == "f":
            assert_allclose(found, expected, atol=tolerance, err_msg=name)
        elif name != "n_iter_":
            assert_array_equal(found, expected, name)

    assert fitted_attributes(ours).keys() == fitted_attributes(theirs).keys()
    for name, expected in fitted_attributes(theirs).items():
        compare(name, getattr(ours, name), expected)


@estimator_checks.parametrize_with_checks([LogisticRegression(), LogisticRegressionCV(cv=3)])
def test_the_conventions(estimator, check):
    check(estimator)


@both_kinds
def test_the_rule_for_column_names(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind())


@both_kinds
def test_the_parameters_are_its_own(kind):
    def described(each):
        return [(p.name, p.kind, p.default) for p in inspect.signature(each).parameters.values()]

    assert described(kind) == described(getattr(linear_model, kind.__name__))


@both_counts
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": np.inf},
        {"penalty": None},
        {"penalty": "l2", "C": 0.1, "fit_intercept": False},
        {"penalty": "l1", "C": 0.3, "solver": "saga"},
        {"penalty": "elasticnet", "l1_ratio": 0.5, "solver": "saga"},
        {"l1_ratio": 0.9, "C": 0.3, "solver": "saga"},
        {"class_weight": "balanced"},
        {"class_weight": {"a": 2, "b": 0.5, "c": 1, "absent": 3}},
    ],
    ids=repr,
)
def test_the_answer_is_its_own(make_classes, n_classes, options):
    X, y = make_classes(n_classes)
    X, weights = pd.DataFrame(X, columns=list("wxyz")), (np.arange(120) % 3 + 1) / 3
    ours = LogisticRegression(**TIGHT | options).fit(X, y, weights)
    theirs = quietly(linear_model.LogisticRegression(**TIGHT | options).fit, X, y, weights)
    assert_same_fit(ours, theirs)
    converted = ours.to_sklearn()
    assert type(converted) is linear_model.LogisticRegression
    assert_same_fit(ours, converted, 0)
    assert_same_fit(ours, clone(converted).fit(X, y, weights))
    for method in "decision_function", "predict_proba", "predict_log_proba":
        assert_allclose(getattr(ours, method)(X), getattr(converted, method)(X), atol=1e-12)
    assert_array_equal(ours.predict(X), converted.predict(X), strict=True)


@pytest.mark.parametrize(
    "options",
    [
        *({"solver": name} for name in ("newton-cg", "newton-cholesky", "sag", "saga")),
        {"solver": "liblinear", "dual": True, "intercept_scaling": 9, "random_state": 1},
        {"tol": 0.5},
        {"max_iter": 0},
        {"n_jobs": -1},
        {"n_jobs": 1},
    ],
    ids=repr,
)
def test_no_route_or_loose_limit_changes_the_optimum(make_classes, options):
    X, y = make_classes(3)
    assert_array_equal(LogisticRegression(**options).fit(X, y).coef_, flr.fit(X, y, l2=1).coef)


@pytest.mark.parametrize("tol", [1e-7, 0])
def test_a_tight_tol_is_met_as_a_gradient(make_rows, tol):
    X, y = make_rows(3000, 80)
    estimator = LogisticRegression(tol=tol).fit(X, y)
    gradient = flr.loss_and_gradient(X, y, estimator.coef_[0], estimator.intercept_[0], l2=1)[1]
    assert np.abs(gradient).max() <= max(tol, 1e-8)


@pytest.mark.parametrize(
    "options",
    [
        {"C": 0},
        {"C": np.nan},
        {"C": "1"},
        {"l1_ratio": 2},
        {"l1_ratio": None, "penalty": "elasticnet"},
        {"penalty": "none"},
        {"solver": "adam"},
        {"tol": -1},
        {"max_iter": 1.5},
        {"n_jobs": 0},
        {"warm_start": "yes"},
        {"class_weight": "auto"},
        {"class_weight": {"a": -1}},
        {"class_weight": {"a": 1, "typo": 2}},
        {"class_weight": {"a": 0, "b": 0}},
        {"Cs": []},
        {"Cs": [1, -1]},
        {"l1_ratios": 0.5},
        {"l1_ratios": None, "penalty": "elasticnet"},
        {"scoring": "luck"},
        {"scoring": ["accuracy"]},
        {"refit": 1},
    ],
    ids=repr,
)
def test_a_bad_option_is_named_and_nothing_is_fitted(make_classes, options):
    name = next(iter(options))
    kind = LogisticRegression if name in LogisticRegression().get_params() else LogisticRegressionCV
    estimator = kind(**options)
    with pytest.raises((TypeError, ValueError), match=name):
        estimator.fit(*make_classes())
    with pytest.raises(NotFittedError):
        estimator.to_sklearn()


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression("l2", l1_ratio=0.5),
        LogisticRegression(None, C=2),
        LogisticRegressionCV(penalty="l2", l1_ratios=[0.5], Cs=2),
    ],
    ids=repr,
)
def test_an_overruled_option_is_named(make_classes, estimator):
    with pytest.warns(UserWarning, match="overrules"):
        estimator.fit(*make_classes())


@pytest.mark.parametrize("category", [ConvergenceWarning, flr.SeparationWarning])
def test_either_librarys_filter_catches_a_warning(category):
    with pytest.warns(category, match=r"Set C < inf for a finite optimum\.$") as caught:
        LogisticRegression(C=np.inf).fit([[0], [1]], [0, 1])
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("y", [[0, 0.5, 1], [0.5, 2.5, 0.5]])
def test_continuous_labels_are_refused(y):
    with pytest.raises(ValueError, match="continuous"):
        LogisticRegression().fit(np.eye(3), y)


def test_predictions_follow_the_attributes_and_a_tie_goes_to_the_first():
    estimator = LogisticRegression()
    estimator.coef_, estimator.intercept_, estimator.classes_ = np.eye(1), np.zeros(1), [5, 7]
    assert estimator.predict([[-1], [-0.0], [0], [1e-300]]).tolist() == [5, 5, 5, 7]
    assert estimator.predict([[0]]).tolist() == [5]


@both_counts
def test_a_warm_start_begins_at_the_last_fit(make_classes, n_classes):
    X, y = make_classes(n_classes)
    estimator = LogisticRegression(warm_start=True).fit(X, y)
    cold = estimator.n_iter_[0]
    assert estimator.fit(X, y).n_iter_[0] < cold
    estimator.set_params(C=0.1).sparsify().fit(X, y)
    assert_same_fit(estimator, LogisticRegression(C=0.1).fit(X, y), 1e-4)


@both_counts
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_class_may_have_no_weight(make_classes, n_classes, fit_intercept):
    X, y = make_classes(n_classes)
    theirs = linear_model.LogisticRegression(fit_intercept=fit_intercept, **TIGHT)
    expected = quietly(theirs.fit, X, y, y != "b").predict_proba(X)
    for options, weights in ({}, y != "b"), ({"class_weight": {"b": 0}}, None):
        ours = LogisticRegression(fit_intercept=fit_intercept, **options).fit(X, y, weights)
        assert_allclose(ours.predict_proba(X), expected, atol=1e-5)


@both_kinds
@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_frames(make_classes, kind, frame_of):
    X, y = make_classes()
    columns = {"dose": X[:, 0], "smoker": X[:, 1] > 0}
    estimator = kind().fit(frame_of(columns), y)
    assert estimator.feature_names_in_.tolist() == ["dose", "smoker"]
    assert_array_equal(estimator.coef_, kind().fit(np.array([*columns.values()]).T, y).coef_)
    with pytest.raises(ValueError, match="same order"):
        estimator.predict(frame_of(dict(reversed(columns.items()))))
    with pytest.raises(ValueError, match=r"NaN at row 0, column 0 \('dose'"):
        estimator.fit(frame_of(columns | {"dose": X[:, 0] * np.nan}), y)


def test_an_index_in_another_order_is_refused(make_classes):
    X, y = make_classes()
    with pytest.raises(ValueError, match="another order"):
        LogisticRegression().fit(pd.DataFrame(X), pd.Series(y)[::-1])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: make_pipeline(StandardScaler(), inner),
        lambda inner: make_pipeline(SelectFromModel(inner), inner),
        lambda inner: RFE(inner, n_features_to_select=2),
        lambda inner: GridSearchCV(inner, {"C": [0.01, 1]}, cv=2, n_jobs=2),
        lambda inner: CalibratedClassifierCV(inner, cv=2),
        lambda inner: BaggingClassifier(inner, 3, random_state=0),
        OneVsRestClassifier,
    ],
    ids=["pipeline", "selection", "elimination", "search", "calibration", "bagging", "one-vs-rest"],
)
def test_it_drops_into_other_estimators(make_classes, wrap):
    X, y = make_classes(3)
    ours = pickle.loads(pickle.dumps(clone(wrap(LogisticRegression())).fit(X, y)))
    theirs = wrap(linear_model.LogisticRegression(**TIGHT)).fit(X, y)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)


@both_counts
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_legacy_attributes": False, "scoring": "neg_log_loss", "class_weight": "balanced"},
        {"refit": False, "fit_intercept": False, "scoring": "balanced_accuracy"},
        {"penalty": "l1", "solver": "saga", "scoring": "roc_auc_ovr"},
        {"l1_ratios": np.array([0.8, 0.1]), "solver": "saga", "scoring": "neg_log_loss"},
        {
            "l1_ratios": np.array([0.8, 0.1]),
            "solver": "saga",
            "refit": False,
            "use_legacy_attributes": False,
        },
    ],
    ids=" ".join,
)
def test_cross_validation_is_its_own(make_classes, n_classes, options):
    X, y = make_classes(n_classes)
    options, weights = (
        TIGHT | {"Cs": [1, 0.2, 0.5], "cv": 3} | options,
        (np.arange(120) % 4 + 1) / 4,
    )
    ours = LogisticRegressionCV(**options).fit(X, y, weights)
    theirs = quietly(linear_model.LogisticRegressionCV(**options).fit, X, y, weights)
    assert_same_fit(ours, theirs)
    assert ours.score(X, y, weights) == pytest.approx(theirs.score(X, y, sample_weight=weights))
    converted = ours.to_sklearn()
    assert type(converted) is linear_model.LogisticRegressionCV
    assert_allclose(converted.predict_proba(X), ours.predict_proba(X))


@pytest.mark.parametrize("scoring", ["neg_log_loss", "neg_brier_score"])
def test_a_fold_may_lack_a_class(make_classes, scoring):
    X, y = make_classes()
    y[:2] = "c"
    folds = [(np.arange(60), np.arange(60, 120)), (np.arange(60, 120), np.arange(60))]
    estimator = LogisticRegressionCV(Cs=[0.1, 1], cv=folds, scoring=scoring)
    assert np.isfinite(estimator.fit(sparse.csc_array(X), y).scores_["a"]).all()


def test_a_score_of_nan_never_wins(make_classes):
    scores = iter([np.nan] * 3 + [np.nan, -2, -1])
    estimator = LogisticRegressionCV(Cs=[1, 2, 4], cv=2, scoring=lambda *_: next(scores))
    assert estimator.fit(*make_classes()).C_ == [4]


def test_metadata_is_routed(make_classes):
    X, y = make_classes()
    params = {"sample_weight": np.arange(120) % 4, "groups": np.arange(120) % 5}
    with pytest.raises(ValueError, match=r"groups.*enable_metadata_routing"):
        LogisticRegressionCV().fit(X, y, **params)

    def routed(library):
        scorer = get_scorer("neg_log_loss").set_score_request(sample_weight=True)
        plain = library.LogisticRegression(**TIGHT).set_fit_request(sample_weight=True)
        scores = cross_validate(plain, X, y, cv=GroupKFold(3), scoring=scorer, params=params)
        tuned = library.LogisticRegressionCV(Cs=3, cv=GroupKFold(3), scoring=scorer, **TIGHT)
        tuned.fit(X, y, **params)
        score = tuned.score(X, y, sample_weight=params["sample_weight"])
        return np.hstack((scores["test_score"], tuned.scores_["b"].ravel(), score))

    with sklearn.config_context(enable_metadata_routing=True):
        assert_allclose(routed(flr), quietly(routed, linear_model), rtol=1e-6)


def test_the_core_works_without_it_and_the_extra_is_named(python_in_tmp):
    script = """import sys
sys.modules["sklearn"] = None
import fastlogreg as flr
print(flr.fit([[0], [1]], [0, 1], l2=1).converged)
flr.LogisticRegression"""
    result = python_in_tmp("-c", script, status=1)
    assert result.stdout == "True\n"
    assert "fastlogreg[sklearn]" in result.stderr


def test_whole_number_keys_weigh_classes_that_are_text(make_rows):
    X, y = make_rows()
    estimator = flr.LogisticRegression(class_weight={0: 3, 1: 1})
    expected = estimator.fit(X, y).coef_
    np.testing.assert_array_equal(estimator.fit(X, y.astype(int).astype(str)).coef_, expected)


def test_a_warm_start_of_another_shape_is_named(make_rows):
    X, y = make_rows()
    with pytest.raises(ValueError, match=r"warm_start needs a coef_ of shape \(1, 2\)"):
        flr.LogisticRegression(warm_start=True).fit(X, y).fit(X[:, :2], y)


def test_the_own_area_under_the_curve_is_scikit_learns(make_rows):
    X, y = make_rows()
    X, weights = np.sign(X - X.mean(axis=0)), np.arange(len(y)) % 3
    own, theirs = (
        LogisticRegressionCV(Cs=3, scoring=scoring).fit(X, y, weights).scores_[1]
        for scoring in ("roc_auc", get_scorer("roc_auc"))
    )
    np.testing.assert_allclose(own, theirs, rtol=1e-12)
