"""`fit_cv`, against folds that are cut out and fitted one by one."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from penalised_cases import correlated, draw_labels
from scipy import sparse
from sklearn import metrics
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

import fastlogreg as flr
from fastlogreg._data.table import NOTHING
from fastlogreg._folds import _stratified

STRENGTHS = np.array([20.0, 4.0, 0.5])


def rows(n_rows=240, n_columns=6, classes=2):
    rng = np.random.default_rng(2)
    X = correlated(rng, n_rows, n_columns) * np.arange(1, n_columns + 1)
    return X, draw_labels(rng, X, classes)


def thirds(n_rows):
    return list(GroupKFold(3).split(np.zeros(n_rows), groups=np.arange(n_rows) % 3))


def score(name, model, X, y, weights, offset):
    chances = model.predict_proba(X, offset=offset)
    if name == "accuracy":
        return metrics.accuracy_score(y, chances.argmax(axis=1), sample_weight=weights)
    if name == "log_loss":
        return metrics.log_loss(y, chances, sample_weight=weights, labels=model.classes)
    each = [
        metrics.roc_auc_score(y == k, p, sample_weight=weights) for k, p in enumerate(chances.T)
    ]
    return np.mean(each)


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("scoring", ["log_loss", "accuracy", "auc"])
def test_each_fold_is_a_fit_on_its_training_rows_alone(store, classes, scoring):
    (X, y), rng = rows(classes=classes), np.random.default_rng(0)
    weights, offset = rng.lognormal(size=240), rng.normal(size=(240, 3)[: classes - 1])
    options = {"scale_penalty": True, "class_weight": "balanced"}
    found = flr.fit_cv(
        store(X),
        y,
        l1_ratio=0.5,
        strengths=STRENGTHS,
        folds=thirds(240),
        scoring=scoring,
        sample_weight=weights,
        offset=offset,
        tol=1e-12,
        **options,
    )
    expected, sizes = np.empty((3, 3)), []
    for fold, (train, test) in enumerate(thirds(240)):
        totals = np.bincount(y[train], weights[train])
        held = weights[test] * (totals.sum() / classes / totals)[y[test]]
        sizes.append(held.sum())
        for at, half in enumerate(STRENGTHS * totals.sum() / weights.sum() / 2):
            given = {"sample_weight": weights[train], "offset": offset[train]}
            model = flr.fit(X[train], y[train], l1=half, l2=half, **given, **options)
            expected[fold, at] = score(scoring, model, X[test], y[test], held, offset[test])
    np.testing.assert_allclose(found.fold_scores, expected, atol=1e-5)
    np.testing.assert_allclose(found.scores, np.average(expected, 0, sizes), atol=1e-5)
    best = (np.argmin if scoring == "log_loss" else np.argmax)(found.scores)
    assert found.strength == STRENGTHS[best]
    half = found.strength / 2
    refit = flr.fit(X, y, l1=half, l2=half, sample_weight=weights, offset=offset, **options)
    np.testing.assert_allclose(found.model.coef, refit.coef, atol=1e-8)


def test_one_standard_error_takes_the_greatest_strength_in_reach():
    X, y = rows()
    best, sparser = flr.fit_cv(X, y), flr.fit_cv(X, y, choose="one_standard_error")
    at = best.scores.argmin()
    assert f"log_loss={best.scores[at]:.4g}, {np.count_nonzero(best.model.coef)} of 6" in repr(best)
    assert best.standard_errors[at] == pytest.approx(best.fold_scores[:, at].std(ddof=1) / 5**0.5)
    in_reach = best.scores <= best.scores[at] + best.standard_errors[at]
    assert sparser.strength == best.path.strengths[in_reach].max() > best.strength


def test_folds_are_seeded_and_stratified():
    X, y = rows()
    first, again, other = (flr.fit_cv(X, y, strengths=3, seed=seed).scores for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    labels = np.repeat([0.0, 1.0, 2.0], [101, 7, 33])
    numbers = _stratified(5, labels, NOTHING, 0)
    assert np.ptp(np.bincount(numbers)) <= 1
    assert all(np.ptp(np.bincount(numbers[labels == k], minlength=5)) <= 1 for k in range(3))


def test_the_ways_to_give_folds_agree():
    X, y = rows()
    groups = np.arange(240) % 3
    masks = [(groups != k, groups == k) for k in range(3)]
    expected = flr.fit_cv(X, y, strengths=STRENGTHS, folds=thirds(240)).scores
    for folds in (iter(masks), groups, list(groups), pd.Series(list("abc") * 80)):
        np.testing.assert_allclose(
            flr.fit_cv(X, y, strengths=STRENGTHS, folds=folds).scores, expected
        )
    in_time = [TimeSeriesSplit(3), TimeSeriesSplit(3).split(X)]
    np.testing.assert_array_equal(*(flr.fit_cv(X, y, strengths=3, folds=f).scores for f in in_time))


def test_rows_without_weight_count_for_nothing():
    X, y = rows()
    weights = np.arange(240) < 200
    found = flr.fit_cv(X, y, strengths=5, sample_weight=weights)
    np.testing.assert_allclose(found.scores, flr.fit_cv(X[:200], y[:200], strengths=5).scores, 1e-4)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_class_missing_from_a_fold_is_left_out_of_its_score(class_weight, l1_ratio):
    X, y = rows(classes=3)
    y[3], (train, test) = 3, next(pair for pair in thirds(240) if 3 in pair[1])
    options = {"l1_ratio": l1_ratio, "class_weight": class_weight, "tol": 1e-10}
    found = flr.fit_cv(X, y, strengths=STRENGTHS * 240, folds=[(train, test)], **options)
    kept = np.arange(240) != 3
    shifted = [[side[side != 3] - (side[side != 3] > 3) for side in (train, test)]]
    without = flr.fit_cv(X[kept], y[kept], strengths=STRENGTHS * 239, folds=shifted, **options)
    np.testing.assert_allclose(found.scores, without.scores, rtol=1e-4)
    assert len(found.model.classes) == 4


@pytest.mark.parametrize(("scoring", "positives", "scored"), [("log_loss", 1, 4), ("auc", 2, 2)])
def test_folds_with_no_score_are_passed_over(scoring, positives, scored):
    X, _ = rows()
    found = flr.fit_cv(X, np.arange(240) < positives, strengths=3, min_ratio=0.1, scoring=scoring)
    assert np.isfinite(found.scores).all()
    assert np.isfinite(found.fold_scores).all(axis=1).sum() == scored


def test_proportions_score_as_their_trials_would():
    (X, _), successes = rows(), np.arange(240) % 5
    for scoring in "log_loss", "accuracy", "auc":
        options = {"strengths": STRENGTHS, "scoring": scoring, "tol": 1e-12}
        found = flr.fit_cv(X, successes / 4, sample_weight=4, folds=np.arange(240) % 3, **options)
        y = (np.arange(4) < successes[:, None]).ravel()
        trials = flr.fit_cv(X.repeat(4, axis=0), y, folds=(np.arange(240) % 3).repeat(4), **options)
        np.testing.assert_allclose(found.scores, trials.scores, atol=1e-6)


def test_no_fold_copies_x():
    X, y = rows(40_000, 200)
    flr.fit_cv(X[:5000], y[:5000], l1_ratio=0, strengths=2, folds=2)
    tracemalloc.start()
    flr.fit_cv(X, y, l1_ratio=0, strengths=3, folds=2, n_threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.3 * X.nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be at least 2"),
        ({"folds": 2.5}, "folds must be an integer"),
        ({"folds": 241}, "only 240 rows have weight"),
        ({"folds": None}, "folds must be a count"),
        ({"folds": []}, "folds has 0 values"),
        ({"folds": np.zeros(240)}, "at least two folds"),
        ({"folds": [None, 1] * 120}, "folds has a missing value"),
        ({"folds": [([0, 1], [])]}, "no test rows"),
        ({"folds": [([0, 1], [240])]}, "test row 240"),
        ({"folds": [([0, -1], [2])]}, "training row -1"),
        ({"folds": [([0.0, 1.0], [2])]}, "must be row numbers"),
        ({"folds": [([0], [1])]}, "No fold can be scored"),
        ({"folds": [(np.arange(240) % 2, [2])]}, "look like a mask"),
        ({"folds": thirds(240)[:1], "choose": "one_standard_error"}, "needs two folds"),
        ({"seed": "x"}, "seed is not valid"),
        ({"scoring": "f1"}, "scoring must be one of"),
        ({"choose": "1se"}, "choose must be one of"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        flr.fit_cv(*rows(), strengths=2, **options)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("fault", ["small units", "one large column", "an outlier"])
def test_the_default_strengths_reach_a_good_model_on_raw_columns(l1_ratio, fault):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 10))
    y = 2 * X[:, 0] - X[:, 1] + rng.logistic(size=300) > 0
    clean = flr.fit_cv(X, y, l1_ratio=l1_ratio, strengths=40).model
    raw = X * (1e-5 if fault == "small units" else 1.0)
    raw[:, 5] *= 1e4 if fault == "one large column" else 1.0
    # Always trained on: held out, it would rule the score.
    raw[0, 3], rest = 1e9 if fault == "an outlier" else raw[0, 3], np.arange(1, 300)
    folds = [(np.append(0, rest[rest % 3 != k]), rest[rest % 3 == k]) for k in range(3)]
    model = flr.fit_cv(raw, y, l1_ratio=l1_ratio, strengths=40, folds=folds).model
    assert (model.predict(raw) == clean.predict(X)).mean() > 0.9


def test_default_strengths_are_stretched_while_the_score_improves():
    X = np.random.default_rng(0).normal(size=(200, 250)) * (np.arange(250) < 2)
    y = X[:, 0] > 0
    X[:, 0] += 2 * np.sign(X[:, 0])
    short, found = flr.fit_cv(X, y, strengths=20, min_ratio=1e-2), flr.fit_cv(X, y, strengths=20)
    assert found.path.strengths[0] == short.path.strengths[0]
    assert found.scores.min() < short.scores.min() / 10


@pytest.mark.parametrize("unit", [1e4, 1e9])
def test_a_ridge_search_finds_the_same_model_in_any_units(unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 80))
    y = X[:, 0] + rng.logistic(size=120) > 0
    plain, large = (flr.fit_cv(each, y, l1_ratio=0, strengths=40) for each in (X, X * unit))
    assert large.scores.min() == pytest.approx(plain.scores.min(), rel=2e-3)
    assert large.strength / unit**2 == pytest.approx(plain.strength, rel=0.5)
