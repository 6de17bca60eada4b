"""Cross storages, functions and options: each case is right, or is refused by name.

Each storage meets each function and each penalty, with seeded draws of the other options.
FASTLOGREG_TEST_HUGE=1 takes every case.
"""

import inspect
import itertools
import os
import random
from dataclasses import dataclass, replace
from functools import cached_property

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from optimality import Judge
from scipy import sparse

import fastlogreg as flr
from fastlogreg import reference

N_ROWS, NAMES, HALVES = 180, list("abcd"), (slice(0, 70), slice(70, None))
DRAWS = None if os.environ.get("FASTLOGREG_TEST_HUGE") else 3

STORAGES = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "CSR": sparse.csr_array,
    "CSC": sparse.csc_matrix,
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES).astype({"a": "Float64", "d": int}),
    "Polars": lambda X: pl.DataFrame(X, NAMES, orient="row").cast({"d": pl.Int8}),
    "Batches": None,
    "Dask": lambda X: da.from_array(X, chunks=(100, -1)),
}
FACTORS, BOUNDS = np.array([0.0, 3.0, 1.0, 0.5]), ([None, -0.2, 0.02, None], [0.1, None, 9, None])
PENALTIES = {
    "none": {},
    "l2": {"l2": 9.0},
    "l1": {"l1": 5.0},
    "elastic net": {"l1": 3.0, "l2": 9.0},
    "l2 with factors": {"l2": 9.0, "penalty_factor": FACTORS},
    "l1 with factors": {"l1": 5.0, "penalty_factor": FACTORS},
    "scaled l2": {"l2": 9.0, "scale_penalty": True},
    "scaled elastic net": {"l1": 3.0, "l2": 9.0, "scale_penalty": True},
    "bounds": {"bounds": BOUNDS},
    "all": {
        "l1": 3.0,
        "l2": 9.0,
        "penalty_factor": FACTORS,
        "scale_penalty": True,
        "bounds": BOUNDS,
    },
}
SHAPING = ("penalty_factor", "scale_penalty", "bounds")


@dataclass(frozen=True)
class Case:
    storage: str
    penalty: str
    labels: str
    sample_weight: bool
    class_weight: str | None
    offset: bool
    fit_intercept: bool

    @cached_property
    def rows(self):
        """X, which float32 holds exactly, with encoded labels, weights and offsets."""
        rng, classes = np.random.default_rng(0), 2 + (self.labels == "three")
        X = rng.normal(size=(N_ROWS, 4)) + rng.normal(size=(N_ROWS, 1)) / 2
        X = np.round(64 * X * (rng.random(X.shape) < 0.7)) / 64
        X[:, 3] = rng.integers(2, size=N_ROWS)
        margins = X @ [[-0.6, 0.5, 0], [0.5, -0.5, 0.2], [0.2, -0.2, 0], [0, 0.7, 0]] + [0.6, 0, 0]
        y = np.argmax((margins + rng.gumbel(size=margins.shape))[:, :classes], axis=1)
        weights = rng.integers(4, size=N_ROWS) * 2.0
        if self.labels == "proportions":
            y = np.where(rng.random(N_ROWS) < 0.3, 0.5, y)
        offset = rng.normal(size=(N_ROWS, 3)[: classes - 1]) / 2
        return X * [1, 0.5, 8, 1] + [0, 0, 3, 0], y, weights, offset

    @cached_property
    def options(self):
        """Those that differ from `fit`'s defaults."""
        _, _, weights, offset = self.rows
        given = {
            "sample_weight": weights if self.sample_weight else None,
            "class_weight": {"q": 2.5} if self.class_weight == "mapping" else self.class_weight,
            "offset": offset if self.offset else None,
            "fit_intercept": None if self.fit_intercept else False,
        }
        return PENALTIES[self.penalty] | {k: v for k, v in given.items() if v is not None}

    @property
    def classes(self):
        return {"two": ["p", "q"], "three": ["p", "q", "r"], "proportions": [0, 1]}[self.labels]

    def stored(self, *, encoded=False):
        """X, y and the options, as a user of this storage holds them."""
        X, y, *_ = self.rows
        y = y if encoded or self.labels == "proportions" else np.take(self.classes, y)
        options = dict(self.options)
        if self.storage == "Batches":
            columns = (X, y, options.pop("sample_weight")) if self.sample_weight else (X, y)
            batches = [tuple(each[half] for each in columns) for half in HALVES]
            return flr.Batches(lambda: batches), None, options
        column = {"pandas": pd.Series, "Polars": pl.Series, "Dask": da.from_array}.get(self.storage)
        for name in ("sample_weight", "offset"):
            if column and np.ndim(options.get(name)) == 1:
                options[name] = column(options[name])
        return STORAGES[self.storage](X), column(y) if column else y, options

    def weights(self, training=True):
        """Each row's, with the class weights that the `training` rows give."""
        y, weights = self.rows[1].astype(int), self.options.get("sample_weight", np.ones(N_ROWS))
        if self.class_weight == "balanced":
            totals = np.bincount(y, weights * training)
            return weights * (totals.mean() / totals)[y]
        return weights * np.where(y == 1, 2.5, 1) if self.class_weight else weights

    def judge(self, **changed):
        options = self.options | {"sample_weight": self.weights()} | changed
        options.pop("class_weight", None)
        if "bounds" in options:
            lower, upper = np.array(BOUNDS, float)
            options["bounds"] = np.fmax(lower, -np.inf), np.fmin(upper, np.inf)
        return Judge(*self.rows[:2], **options)

    def margins(self, coef, intercept):
        return self.rows[0] @ coef.T + intercept + self.options.get("offset", 0)


def assert_optimal(case, model, tol=1e-8, **changed):
    """A relative gap of `tol` leaves slopes under its square root."""
    judge = case.judge(**changed)
    assert model.converged
    assert model.classes.tolist() == case.classes
    assert model.feature_names == (tuple(NAMES) if case.storage in ("pandas", "Polars") else None)
    assert model.requires_offset == case.offset
    assert judge.violation(model.coef, model.intercept) < tol**0.5
    assert model.objective == pytest.approx(
        judge.objective(model.coef, model.intercept), rel=max(tol, 1e-12)
    )


def as_strength(options):
    """Takes l1 and l2 out of the options."""
    l1, l2 = options.pop("l1", 0.0), options.pop("l2", 0.0)
    return l1 + l2, l1 / (l1 + l2 or 1)


def check_fit(case, function=flr.fit):
    X, y, options = case.stored()
    assert_optimal(case, function(X, y, **options))


def check_gradient_descent(case):
    check_fit(case, flr.gradient_descent)


def check_fit_path(case):
    X, y, options = case.stored()
    strength, ratio = as_strength(options)
    path = flr.fit_path(X, y, strengths=[strength, 3 * strength], l1_ratio=ratio, **options)
    for each, model in zip(path.strengths, path.models, strict=True):
        assert_optimal(case, model, 1e-7, l1=each * ratio, l2=each * (1 - ratio))


def check_fit_cv(case):
    X, y, options = case.stored()
    (strength, ratio), folds = as_strength(options), np.arange(N_ROWS) % 2
    search = flr.fit_cv(X, y, strengths=[strength], l1_ratio=ratio, folds=folds, **options)
    assert_optimal(case, search.model)
    for fold, (score,) in enumerate(search.fold_scores):
        weights = case.weights(folds != fold)
        training = weights * (folds != fold)
        share = strength * training.sum() / case.weights().sum()
        own = {"sample_weight": training, "l1": share * ratio, "l2": share * (1 - ratio)}
        model = flr.fit(*case.rows[:2], **case.options | own | {"class_weight": None})
        logits, test = case.margins(model.coef, model.intercept), weights * (folds == fold)
        expected = reference.log_loss(case.rows[1], logits=logits, sample_weight=test)
        assert score == pytest.approx(expected, rel=1e-3)


def check_infer(case):
    X, y, options = case.stored()
    table = flr.infer(X, y, **options)
    assert_optimal(case, table.model, 1e-18)
    weights, fitted = case.weights(), slice(0 if case.fit_intercept else 1, None)
    given = {"sample_weight": weights, "offset": case.options.get("offset")}
    hessian = reference.hessian(case.rows[0], table.model.coef, table.model.intercept, **given)
    covariance = np.linalg.inv(hessian[fitted, fitted] * weights.sum())
    np.testing.assert_allclose(table.std_errors, np.sqrt(covariance.diagonal()), rtol=1e-7)


def check_loss_and_gradient(case):
    X, y, options = case.stored(encoded=True)
    coef = np.sin(np.arange(12.0)).reshape(3, 4) / 4
    point = (coef, coef[:, 1]) if case.labels == "three" else (coef[0], 0.3)
    found = flr.loss_and_gradient(X, y, *point, **options)
    expected = reference.loss_and_gradient(*case.rows[:2], *point, **case.options)
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, atol=1e-13)


def check_prediction(case):
    X, y, options = replace(case, storage="C").stored()
    model, (X, _, options) = flr.fit(X, y, **options), case.stored()
    margins, offset = case.margins(model.coef, model.intercept), options.get("offset")
    by_class = margins if margins.ndim == 2 else np.column_stack((0 * margins, margins))
    logs = reference.log_softmax(by_class)
    np.testing.assert_allclose(model.decision_function(X, offset=offset), margins, atol=1e-12)
    np.testing.assert_allclose(model.predict_log_proba(X, offset=offset), logs, atol=1e-12)
    np.testing.assert_allclose(model.predict_proba(X, offset=offset), np.exp(logs), atol=1e-12)
    np.testing.assert_equal(
        np.array(model.predict(X, offset=offset)), model.classes[logs.argmax(1)]
    )


def check_estimator(case, *, validated=False):
    X, y, options = case.stored()
    (strength, ratio), weights = as_strength(options), options.pop("sample_weight", None)
    C = 1 / strength if strength else np.inf
    if validated:
        estimator = flr.LogisticRegressionCV(Cs=[C], l1_ratios=[ratio], cv=2, **options)
    else:
        estimator = flr.LogisticRegression(C=C, l1_ratio=ratio, **options)
    estimator.fit(X, y, sample_weight=weights)
    fitted = estimator.coef_.squeeze(), estimator.intercept_.squeeze()
    assert estimator.classes_.tolist() == case.classes
    assert case.judge().violation(*fitted) < 1e-4
    np.testing.assert_allclose(estimator.decision_function(X), case.margins(*fitted), atol=1e-12)


def check_validated_estimator(case):
    check_estimator(case, validated=True)


def keywords(function, *others):
    return {*inspect.signature(function).parameters, *others}


# Each function's check, and the options that it has. Python itself refuses the others by name.
ESTIMATOR = {"l1", "l2", "sample_weight", "class_weight", "fit_intercept"}
FUNCTIONS = {
    "fit": (check_fit, keywords(flr.fit)),
    "gradient_descent": (check_gradient_descent, keywords(flr.gradient_descent)),
    "fit_path": (check_fit_path, keywords(flr.fit_path, "l1", "l2")),
    "fit_cv": (check_fit_cv, keywords(flr.fit_cv, "l1", "l2")),
    "infer": (check_infer, keywords(flr.infer)),
    "loss_and_gradient": (check_loss_and_gradient, keywords(flr.loss_and_gradient)),
    "prediction": (check_prediction, {"l1", "offset", "fit_intercept"}),
    "LogisticRegression": (check_estimator, ESTIMATOR),
    "LogisticRegressionCV": (check_validated_estimator, ESTIMATOR),
}


def refusals(function, case):
    """Words of which the error must hold one. With none, the case must work."""
    words, proportions = [], case.labels == "proportions"
    if case.storage in ("Batches", "Dask"):
        words += [name for name in SHAPING if name in case.options]
        words += [function] * function.startswith(("fit_", "Logistic"))
    words += ["offset"] * (case.storage == "Batches" and case.offset)
    words += ["class_weight"] * (proportions and bool(case.class_weight))
    words += ["continuous"] * (proportions and function.startswith("Logistic"))
    if function == "infer":
        words += ["two classes"] * (case.labels == "three")
        words += ["sample_weight"] * (proportions and not case.sample_weight)
    return words


def cases(function, storage):
    draw, flags = random.Random(f"{function} {storage}"), (False, True)
    axes = ("two", "three", "proportions"), flags, (None, "balanced", "mapping"), flags, flags
    for penalty in PENALTIES:
        every = (Case(storage, penalty, *each) for each in itertools.product(*axes))
        possible = [case for case in every if case.options.keys() <= FUNCTIONS[function][1]]
        draw.shuffle(possible)
        yield from [case for case in possible if refusals(function, case)][:DRAWS]
        yield from [case for case in possible if not refusals(function, case)][:DRAWS]


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_case_is_right_or_refused_by_name(function, storage):
    check = FUNCTIONS[function][0]
    for case in cases(function, storage):
        print(case)  # a failure shows the last
        if words := refusals(function, case):
            with pytest.raises((TypeError, ValueError), match="|".join(words)):
                check(case)
        else:
            check(case)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_an_ignored_option_would_show(penalty):
    case = Case("C", penalty, "two", True, "mapping", True, False)
    X, y, options = case.stored()
    for name in options:
        model = flr.fit(X, y, **{key: value for key, value in options.items() if key != name})
        with pytest.raises(AssertionError):
            assert case.judge().violation(model.coef, model.intercept) < 1e-3
